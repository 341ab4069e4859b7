"""The first links of new chains."""

from collections.abc import Callable

from l2hmc.countdown import counted_down
from l2hmc.distributed.signals import abandonable
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.samplers.protocol import State, Transition

SETTLING_STEPS = 30


def is_far_from_equilibrium(start: str) -> bool:
    return start in ("hot", "cold")


def thermalised(x: Array, transition: Transition, steps: int, beta: float, noise: Noise) -> Array:
    """The links after these steps of a transition that carries no `extra` state."""
    with abandonable():
        for index in counted_down("thermalising the start", steps):
            x = transition.step(State(x, {}), beta, noise.at(index))[0].x
    return x


class Starts:
    """The start of this `name`, followed by some `updates` of the `heat_bath`, if there is one."""

    def __init__(
        self, name: str, settling: Transition, heat_bath: Transition | None = None, updates: int = 0
    ) -> None:
        self._name, self._settling = name, settling
        self._heat_bath, self._updates = heat_bath, updates
        # Whether the Metropolis step of a trajectory would accept nothing from `links`.
        self.need_settling = is_far_from_equilibrium(name) and not heat_bath
        # It is shown new links before and after their settling, and may refuse them.
        self.check: Callable[[Array, Noise], None] = lambda x, noise: None

    def links(self, beta: float, nchains: int, noise: Noise) -> Array:
        x = noise.links(self._name, beta, nchains)
        if self._heat_bath:
            x = thermalised(x, self._heat_bath, self._updates, beta, noise.at("thermalise"))
        self.check(x, noise.at("check"))
        return x

    def settled(self, beta: float, nchains: int, noise: Noise) -> Array:
        """`links`, brought close to equilibrium by short trajectories if they need that."""
        x, steps = self.links(beta, nchains, noise), SETTLING_STEPS * self.need_settling
        x = thermalised(x, self._settling, steps, beta, noise.at("settle"))
        self.check(x, noise.at("check"))
        return x
