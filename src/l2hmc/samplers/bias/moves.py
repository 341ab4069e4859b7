"""Two proposals for the biased distribution: a sweep that ignores the bias, and HMC under it."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from l2hmc.lattice.action import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.lumps import Lumps
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.terms import GaugeTerm, Term
from l2hmc.ops import Array
from l2hmc.samplers.bias.potential import Potential
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.metropolis import Metropolis, Proposal
from l2hmc.samplers.replicas import accepting

_INTEGRATOR, _STEPS_BETWEEN_KICKS, _INTERVALS = "omf4", 3, 4
_TARGET_ACCEPTANCE = 0.75


class Attempt(NamedTuple):
    """A proposal for each chain."""

    before: np.ndarray  # the level of the old links
    after: np.ndarray
    chance: np.ndarray  # of accepting
    flux: np.ndarray  # a weight for this proposal that obeys detailed balance without the bias


class Move(Protocol):
    usual_proposals: int  # that take a few times as long as one update of the plain replica
    force_evals: int

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        """Replaces `lumps.links`, whose levels are `before`, by a proposal, and measures it."""


class FilteredSweep(Move):
    """A sweep of overrelaxation, or its inverse, accepted on the change of the potential alone.

    The sweep keeps the action and the measure. A fair coin picks the way, which gives detailed
    balance. The order of the sites is new each time, or a sweep would often undo the last.
    """

    usual_proposals, force_evals = 16, 0

    def __init__(self, sweeps: Sweeps) -> None:
        self.sweeps = sweeps

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        rng = noise.generator("order")
        backwards = bool(rng.integers(2))
        after = lumps.levels(self.sweeps.shuffled_overrelaxation(lumps.links, rng, backwards))
        chance = accepting(potential(after) - potential(before))
        return Attempt(before, after, chance, np.ones(len(after)))


class BiasTerm(Term):
    """The potential at the lump height of the links."""

    def __init__(self, lattice: Lattice, lumps: Lumps, potential: Potential) -> None:
        self._lattice, self._lumps, self._potential = lattice, lumps, potential

    def value(self, x: Array) -> Array:
        self._lumps.put(x)
        return self._lattice.ops.asarray(self._potential(self._lumps.levels()), "float64")

    def force(self, x: Array) -> Array:
        self._lumps.put(x)
        levels, gradient = self._lumps.levels_and_gradient()
        gradient *= self._potential.slope(levels).astype(self._lattice.dtype)[:, None, None, None]
        return self._lattice.compiled.to_framework(self._lattice.compiled.working_copy(gradient))

    def work(self) -> float:
        return self._lumps.gradient_work


class BiasedHmc(Move):
    """HMC with the potential on an outer level, because its force is weak and costly."""

    usual_proposals = 1
    force_evals = _INTERVALS * INTEGRATORS[_INTEGRATOR].force_evals(_STEPS_BETWEEN_KICKS)

    def __init__(self, action: Action, step_size: float) -> None:
        self._metropolis, self._lattice = Metropolis(action), action.lattice
        self.without_bias = HmcSettings(_INTEGRATOR, step_size, _INTERVALS * _STEPS_BETWEEN_KICKS)

    def integrate(
        self, lumps: Lumps, potential: Potential, x: Array, v: Array, beta: float
    ) -> Proposal:
        lattice, gauge = self._lattice, GaugeTerm(self._metropolis.action, beta)
        inner = Level([gauge], INTEGRATORS[_INTEGRATOR], _STEPS_BETWEEN_KICKS)
        outer = Level(
            [BiasTerm(lattice, lumps, potential)], INTEGRATORS["leapfrog"], _INTERVALS, inner
        )
        length = self.without_bias.eps * self.without_bias.nleapfrog
        return Proposal(*outer.integrate(lattice, x, v, length), 0.0, {})

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        lattice, ops, metropolis = self._lattice, self._lattice.ops, self._metropolis
        x, v = lumps.taken(), noise.momenta(len(before))
        coupling = ops.asarray(beta, "float64")
        end = self.integrate(lumps, potential, x, v, beta).projected(lattice)
        lumps.put(end.x)
        after = lumps.levels()
        rise = potential(after) - potential(before)
        chance = accepting(ops.to_numpy(metropolis.energy_change(x, v, end, coupling)) + rise)
        return Attempt(before, after, chance, np.nan_to_num(chance * np.exp(rise / 2)))


def adapted(step_size: float, acceptance: float, tried: int) -> float:
    """A better step size for `BiasedHmc`. The changes shrink with the number `tried` before."""
    return step_size * math.exp(0.5 * (acceptance - _TARGET_ACCEPTANCE) / math.sqrt(1 + tried))
