"""Updates of one heat-bath sweep and some overrelaxation sweeps."""

from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers.protocol import State, Statistics, Transition

USUAL_OVERRELAX = 4

_MOST_UPDATES_A_CALL = 20  # which bounds the list of kernel calls


class HeatBath(Transition):
    """Makes `updates` updates, each of a heat-bath sweep and `overrelax` overrelaxation sweeps."""

    name = "heat bath"
    settles = True

    def __init__(self, sweeps: Sweeps, overrelax: int = USUAL_OVERRELAX, updates: int = 1) -> None:
        self._sweeps, self._overrelax, self._updates = sweeps, overrelax, updates
        self.statistics, self.sweeps = {}, updates * (1 + overrelax)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        x, chains = state.x, self._sweeps.lattice.nchains(state.x)
        for done in range(0, self._updates, _MOST_UPDATES_A_CALL):
            kinds = [True, *[False] * self._overrelax] * min(
                self._updates - done, _MOST_UPDATES_A_CALL
            )
            x = self._sweeps.run(x, beta, kinds, noise.at(done).key_field("heatbath", chains))
        return state._replace(x=x), {}
