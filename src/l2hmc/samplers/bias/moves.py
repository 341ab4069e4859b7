"""Two proposals for the biased distribution: a sweep that ignores the bias, and HMC under it."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from l2hmc.lattice.su3.action import LoopAction
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.lumps import Lumps
from l2hmc.lattice.su3.sweeps import SU3Sweeps
from l2hmc.ops import Array
from l2hmc.samplers.bias.potential import Potential
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.splitting import Splitting
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.metropolis import Metropolis, Proposal
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.tempering.replicas import accepting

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

    def __init__(self, action: LoopAction) -> None:
        self.sweeps = SU3Sweeps(action.lattice, action.loops)

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        rng = noise.generator("order")
        backwards = bool(rng.integers(2))
        after = lumps.levels(self.sweeps.shuffled_overrelaxation(lumps.links, rng, backwards))
        chance = accepting(potential(after) - potential(before))
        return Attempt(before, after, chance, np.ones(len(after)))


class BiasedHmc(Move):
    """HMC with the potential in its Hamiltonian.

    The potential's force is weak and costly, so it acts once in several steps of the gauge force
    (Sexton and Weingarten, Nucl. Phys. B 380 (1992) 665).
    """

    usual_proposals = 1
    force_evals = _INTERVALS * INTEGRATORS[_INTEGRATOR].force_evals(_STEPS_BETWEEN_KICKS)

    def __init__(self, metropolis: Metropolis, step_size: float) -> None:
        self._metropolis, self._splitting = metropolis, Splitting(metropolis)
        assert isinstance(metropolis.lattice, SU3Lattice)
        self._lattice, self._step_size = metropolis.lattice, step_size
        self.without_bias = HmcSettings(_INTEGRATOR, step_size, _INTERVALS * _STEPS_BETWEEN_KICKS)

    def force(self, lumps: Lumps, potential: Potential, x: Array) -> Array:
        """The gradient of the potential."""
        lumps.put(x)
        levels, gradient = lumps.levels_and_gradient()
        gradient *= potential.slope(levels).astype(self._lattice.dtype)[:, None, None, None]
        return self._lattice.compiled.to_framework(gradient)

    def integrate(
        self, lumps: Lumps, potential: Potential, x: Array, v: Array, beta: Array
    ) -> Proposal:
        lattice, step = self._lattice, self._step_size
        unit = INTEGRATORS[_INTEGRATOR].schedule(_STEPS_BETWEEN_KICKS)
        schedule = {name: lattice.ops.asarray(step * a, lattice.dtype) for name, a in unit.items()}
        for kick in range(_INTERVALS + 1):
            if kick:
                (x, v), _ = self._splitting.advance(schedule, x, v, beta)
            time = step * _STEPS_BETWEEN_KICKS * (1 if 0 < kick < _INTERVALS else 0.5)
            v = v - time * self.force(lumps, potential, x)
        return self._splitting.proposal((x, v), {})

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        ops, metropolis = self._lattice.ops, self._metropolis
        x, v = self._lattice.compiled.to_framework(lumps.links), noise.momenta(len(before))
        coupling = ops.asarray(beta, "float64")
        end = metropolis.projected(self.integrate(lumps, potential, x, v, coupling))
        lumps.put(end.x)
        after = lumps.levels()
        rise = potential(after) - potential(before)
        chance = accepting(ops.to_numpy(metropolis.energy_change(x, v, end, coupling)) + rise)
        return Attempt(before, after, chance, np.nan_to_num(chance * np.exp(rise / 2)))


def adapted(step_size: float, acceptance: float, tried: int) -> float:
    """A better step size for `BiasedHmc`. The changes shrink with the number `tried` before."""
    return step_size * math.exp(0.5 * (acceptance - _TARGET_ACCEPTANCE) / math.sqrt(1 + tried))
