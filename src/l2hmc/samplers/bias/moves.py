"""Two proposals for the biased distribution: sweeps that ignore the bias, and HMC under it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from l2hmc.kernels.compiled import Call, Field
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.lumps import Lumps
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.terms import CostlyTerm, Term
from l2hmc.ops import Array
from l2hmc.samplers.bias.potential import Potential
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics, QuarkSettings
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings, MolecularDynamics
from l2hmc.samplers.replicas import accepting

_INTEGRATOR, _STEPS_BETWEEN_KICKS, _INTERVALS = "omf4", 3, 4

# HMC for the theory with these further terms.
Trajectories = Callable[[Sequence[Term]], Hmc]


class Attempt(NamedTuple):
    """A proposal for each chain."""

    before: np.ndarray  # the level of the old links
    after: np.ndarray
    chance: np.ndarray  # of accepting
    flux: np.ndarray  # a weight for this proposal that obeys detailed balance without the bias
    diagnostics: Mapping[str, np.ndarray] = {}  # of its trajectory
    # A local move makes many decisions itself, and its result has a level at each hypercube.
    inner: Sequence["Attempt"] = ()
    levels: np.ndarray | None = None


class Move(Protocol):
    force_evals: int = 0
    sweeps: int = 0  # of the whole lattice

    def levels(self, lumps: Lumps) -> np.ndarray:
        """Those of `lumps.links`: [chain, place]."""
        return lumps.levels()[:, None]

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        """Replaces `lumps.links`, whose `levels` are `before`, by a proposal, and measures it."""


def shuffled_sweeps(sweeps: Sweeps, links: Field, count: int, noise: Noise) -> list[Call]:
    rng, calls = noise.generator("order"), []
    for backwards in rng.integers(2, size=count):
        calls += sweeps.shuffled_overrelaxation(links, rng, bool(backwards))
    return [*calls, sweeps.projection(links)]


class FilteredSweeps(Move):
    """`count` sweeps of overrelaxation, accepted on the change of the potential alone.

    A sweep keeps the action and the measure. A fair coin picks it or its inverse, which gives
    detailed balance. The order of the sites is new each time, or a sweep would often undo the last.
    """

    def __init__(self, sweeps: Sweeps, count: int) -> None:
        self._sweeps, self.sweeps = sweeps, count

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        calls = shuffled_sweeps(self._sweeps, lumps.links, self.sweeps, noise)
        before, after = before[:, 0], lumps.levels(calls)
        chance = accepting(potential(after) - potential(before))
        return Attempt(before, after, chance, np.ones(len(after)))


class BiasTerm(CostlyTerm):
    """The potential at the lump height of the links."""

    def __init__(self, lattice: Lattice, lumps: Lumps, potential: Potential) -> None:
        self._lattice, self._lumps, self._potential = lattice, lumps, potential

    def value(self, x: Array) -> Array:
        self._lumps.put(x)
        return self._lattice.ops.asarray(self._potential(self._lumps.levels()), "float64")

    def _force(self, x: Array) -> Array:
        self._lumps.put(x)
        levels, gradient = self._lumps.levels_and_gradient()
        gradient *= self._potential.slope(levels).astype(self._lattice.dtype)[:, None, None, None]
        return self._lattice.compiled.to_framework(self._lattice.compiled.working_copy(gradient))

    def work(self) -> float:
        return self._lumps.gradient_work


def gauge_trajectories(dynamics: MolecularDynamics, step_size: float) -> Trajectories:
    """Further terms go on an outer level, because the force of the bias is weak and costly."""

    def hmc(terms: Sequence[Term]) -> Hmc:
        if not terms:
            steps = _INTERVALS * _STEPS_BETWEEN_KICKS
            return dynamics.unplaced(HmcSettings(_INTEGRATOR, step_size, steps))
        inner = partial(dynamics.level, HmcSettings(_INTEGRATOR, step_size, _STEPS_BETWEEN_KICKS))
        return Hmc(
            dynamics.lattice,
            lambda beta: Level(terms, INTEGRATORS["leapfrog"], _INTERVALS, inner(beta)),
            step_size * _STEPS_BETWEEN_KICKS,
        )

    return hmc


def quark_trajectories(dynamics: QuarkDynamics, settings: QuarkSettings) -> Trajectories:
    return lambda terms: dynamics.with_terms(terms).unplaced(*settings.parted())


class BiasedHmc(Move):
    """HMC with the potential as a further term."""

    def __init__(self, lattice: Lattice, trajectories: Trajectories) -> None:
        self._lattice, self._trajectories = lattice, trajectories
        self.force_evals = trajectories([]).force_evals

    def hmc(self, lumps: Lumps, potential: Potential) -> Hmc:
        return self._trajectories([BiasTerm(self._lattice, lumps, potential)])

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        hmc, before = self.hmc(lumps, potential), before[:, 0]
        trajectory = hmc.attempt(lumps.taken(), beta, noise)
        lumps.put(trajectory.end.x)
        after, chance = lumps.levels(), accepting(self._lattice.ops.to_numpy(trajectory.dH))
        flux = np.nan_to_num(chance * np.exp((potential(after) - potential(before)) / 2))
        return Attempt(before, after, chance, flux, hmc.diagnostics())
