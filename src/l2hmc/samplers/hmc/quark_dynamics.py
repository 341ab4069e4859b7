"""HMC with dynamical quarks: the levels of its terms, its statistics, and its start."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.terms import GaugeTerm, Term
from l2hmc.ops import Array
from l2hmc.quarks.critical import refuse_beyond_critical
from l2hmc.quarks.solvers import SOLVERS, Tally
from l2hmc.quarks.terms import CloverDeterminant, Sea, Twists
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings, MolecularDynamics
from l2hmc.samplers.on_host import on_own_arrays
from l2hmc.samplers.protocol import Statistics, Transition
from l2hmc.samplers.starts import Starts, is_far_from_equilibrium
from l2hmc.storage.columns import Column

SOLVER_COLUMNS = {
    "iterations": Column("solver iterations per draw"),
    "solver_failures": Column("whether a solve failed", tabled=False),
}

_GAUGE_SCHEME = INTEGRATORS["force_gradient"]
# The gauge action's step, in stable steps of leapfrog, is this over the 8th root of the momenta.
_GAUGE_STEP, _LONGEST_GAUGE_STEP = 1.5, 0.7
_QUENCHED_TRAJECTORIES = 20


class Splitting(NamedTuple):
    """How the determinant is split and solved for. The fields are the keys of `hmc`."""

    masses: Sequence[float] = (0.3,)
    inner_steps: Sequence[int] = (0, 0)  # a last 0 stands for as many as the gauge action needs
    solver: str = "bicgstab"
    tolerance: float = 2e-6
    action_tolerance: float = 1e-11
    twist: float = 0.0


class QuarkSettings(NamedTuple):
    """Those of the outermost level, and then those of the `Splitting`."""

    integrator: str
    eps: float
    nleapfrog: int
    masses: list[float]
    inner_steps: list[int]
    solver: str
    tolerance: float
    action_tolerance: float
    twist: float

    def parted(self) -> tuple[HmcSettings, Splitting]:
        return HmcSettings._make(self[:3]), Splitting._make(self[3:])


class QuarkHmc(Hmc):
    """It also records the solves, and the size of each term's force at the start."""

    def __init__(
        self, dynamics: "QuarkDynamics", settings: HmcSettings, splitting: Splitting
    ) -> None:
        self.tally = Tally()

        def levels(beta: float) -> Level:
            return dynamics.level(settings, beta, splitting, self.tally)

        super().__init__(dynamics.lattice, levels, settings.eps, dynamics.jitter)
        self.force_evals = settings.force_evals
        self._names = dynamics.names(splitting)
        self.statistics = {**self.statistics, **SOLVER_COLUMNS} | {
            f"force_{name}": Column(f"root mean square of the force of {name}", tabled=False)
            for name in self._names
        }

    def _drawn(self, x: Array, beta: float, noise: Noise) -> tuple[Level, float]:
        lattice = self._lattice
        self.tally.iterations = self.tally.failures = np.zeros(lattice.nchains(x), int)
        level, length = super()._drawn(x, beta, noise)
        squares = dict.fromkeys(self._names, 0.0)
        for name, term in zip(self._names, level.all_terms(), strict=True):
            squares[name] += lattice.mean_square(term.force(x))
        self._forces = {f"force_{name}": np.sqrt(square) for name, square in squares.items()}
        return level, length

    def diagnostics(self) -> Statistics:
        solves = {"iterations": self.tally.iterations, "solver_failures": self.tally.failures}
        return self._forces | solves


class QuarkDynamics(MolecularDynamics):
    """The lightest factor of the determinant is outermost, and the gauge action innermost."""

    _twists_action = False
    _further: Sequence[Term] = ()

    def __init__(
        self,
        action: Action,
        jitter: float,
        sea: Sea,
        most_iterations: int,
        total: Callable = np.asarray,
    ) -> None:
        """`total` adds up an array over all ranks."""
        super().__init__(action, jitter)
        self.sea, self.most_iterations, self._total = sea, most_iterations, total

    @property
    def has_determinant(self) -> bool:
        """Whether `quarks.determinant` can compute it."""
        return self.lattice.group.abelian and not self.lattice.is_open

    def with_twisted_action(self) -> "QuarkDynamics":
        """It samples another theory. Its dH is the integrator's error alone, for the tuner."""
        other = copy(self)
        other._twists_action = True
        return other

    def with_terms(self, terms: Sequence[Term]) -> "QuarkDynamics":
        """It has these further terms, on the level of the heaviest factor."""
        other = copy(self)
        other._further = terms
        return other

    def names(self, splitting: Splitting) -> list[str]:
        """That of each term, in the order of the levels."""
        factors, pairs = range(len(splitting.masses) + 1), range(self.sea.flavours // 2)
        clover = ["clover"] * bool(self.sea.couplings.csw)
        further = ["further"] * len(self._further)
        return [*(f"quarks{n}" for n in factors for _ in pairs), *clover, *further, "gauge"]

    def gauge_steps(self, settings: HmcSettings, beta: float, inner_steps: Sequence[int]) -> int:
        """Enough to make the gauge action's part of dH small. `inner_steps` are the quarks'."""
        longest = max(INTEGRATORS[settings.integrator].drifts)
        drift = settings.eps * longest * math.prod(longest / n for n in inner_steps if n)
        share = min(
            _GAUGE_STEP / math.prod(self.lattice.momentum_shape) ** (1 / 8), _LONGEST_GAUGE_STEP
        )
        return max(math.ceil(drift / (share * self.action.stable_step(beta))), 1)

    def level(
        self,
        settings: HmcSettings,
        beta: float,
        splitting: Splitting | None = None,
        tally: Tally | None = None,
    ) -> Level:
        masses, (*steps, gauge_steps), solver, *tolerances, twist = splitting or Splitting()
        tally, scheme = tally or Tally(), INTEGRATORS[settings.integrator]
        for_force, for_action = (
            SOLVERS[solver](own, self.most_iterations, tally) for own in tolerances
        )
        factors = self.sea.pseudofermions(
            masses, for_force, for_action, Twists(twist, twist * self._twists_action)
        )
        gauge_steps = gauge_steps or self.gauge_steps(settings, beta, steps)
        level = Level([GaugeTerm(self.action, beta)], _GAUGE_SCHEME, gauge_steps)
        terms: list[Term] = [CloverDeterminant(self.sea)] if self.sea.couplings.csw else []
        terms += self._further
        for factor, count in zip(factors[::-1], [*steps[::-1], settings.nleapfrog], strict=True):
            terms = [*factor, *terms]
            if count:
                level, terms = Level(terms, scheme, count, level), []
        return level

    def unplaced(self, settings: HmcSettings, splitting: Splitting | None = None) -> QuarkHmc:
        return QuarkHmc(self, settings, splitting or Splitting())

    def cautious(self, beta: float) -> QuarkHmc:
        return self.unplaced(
            HmcSettings("omf2", 0.2, 5), Splitting(tolerance=1e-4, action_tolerance=1e-4)
        )

    def refuse_beyond_critical(self, x: Array, noise: Noise) -> None:
        x, noise = on_own_arrays(self.lattice, x, noise)
        refuse_beyond_critical(self.sea, x, noise, self.most_iterations, self._total)

    def starts(self, name: str, heat_bath: Transition | None = None, updates: int = 0) -> Starts:
        if not heat_bath and is_far_from_equilibrium(name):
            heat_bath = MolecularDynamics(self.action, self.jitter).settling
            updates = _QUENCHED_TRAJECTORIES
        return _QuarkStarts(self, name, heat_bath, updates)


class _QuarkStarts(Starts):
    """A hot or cold start is first updated without quarks.

    Smooth links have a smaller critical kappa, so on cold ones most quarks would be beyond it.
    """

    def __init__(
        self, dynamics: QuarkDynamics, name: str, quenched: Transition | None, updates: int
    ) -> None:
        super().__init__(name, dynamics.settling, quenched, updates)
        self.need_settling, self.check = True, dynamics.refuse_beyond_critical
