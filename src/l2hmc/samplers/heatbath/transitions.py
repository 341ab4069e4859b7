"""Updates of one heat-bath sweep and some overrelaxation sweeps, for each group."""

from collections.abc import Callable
from functools import partial

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.lattice.action import Action
from l2hmc.lattice.su3.action import LoopAction, WeightedLoopAction
from l2hmc.lattice.su3.sweeps import SU3Sweeps
from l2hmc.lattice.u1.action import U1Action
from l2hmc.lattice.u1.sweeps import U1Sweeps
from l2hmc.ops import Array
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import State, Statistics, Transition

USUAL_OVERRELAX = 4

# (x, beta, noise, overrelaxation sweeps in an update, updates) -> x
Updates = Callable[[Array, float, Noise, int, int], Array]

_MOST_UPDATES_A_CALL = 20  # which bounds the list of kernel calls


def _su3_updates(
    sweeps: SU3Sweeps,
    weights: Array | None,
    x: Array,
    beta: float,
    noise: Noise,
    overrelax: int,
    updates: int,
) -> Array:
    generators = noise.per_chain("heatbath", noise.lattice.nchains(x))
    for done in range(0, updates, _MOST_UPDATES_A_CALL):
        kinds = [True, *[False] * overrelax] * min(updates - done, _MOST_UPDATES_A_CALL)
        keys = np.stack([rng.integers(2**32, size=2) for rng in generators])
        x = sweeps.run(x, beta, kinds, keys, weights)
    return x


def _u1_updates(
    sweeps: U1Sweeps, x: Array, beta: float, noise: Noise, overrelax: int, updates: int
) -> Array:
    lattice = noise.lattice
    for update in range(updates):
        uniforms = noise.at(update).uniform(
            "heatbath", lattice.nchains(x), (2, *lattice.link_shape)
        )
        x = sweeps.heat_bath(x, lattice.ops.asarray(beta, lattice.dtype), uniforms)
        for _ in range(overrelax):
            x = sweeps.overrelax(x)
    return x


def updates_for(action: Action) -> Updates:
    """It refuses an action whose distribution of a single link is not known."""
    if isinstance(action, LoopAction):
        return partial(_su3_updates, SU3Sweeps(action.lattice, action.loops), None)
    if isinstance(action, WeightedLoopAction):
        sweeps = SU3Sweeps(action.plain.lattice, action.plain.loops)
        return partial(_su3_updates, sweeps, action.weights)
    if isinstance(action, U1Action):
        return partial(_u1_updates, U1Sweeps(action))
    raise ConfigError("the heat bath cannot sample an action term with a _target_: use HMC")


class HeatBath(Transition):
    """Makes `updates` updates, each of a heat-bath sweep and `overrelax` overrelaxation sweeps."""

    name = "heat bath"
    settles = True

    def __init__(self, run: Updates, overrelax: int, updates: int) -> None:
        self._run, self._overrelax, self._updates = run, overrelax, updates
        self.statistics, self.sweeps = {}, updates * (1 + overrelax)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        return state._replace(x=self._run(state.x, beta, noise, self._overrelax, self._updates)), {}
