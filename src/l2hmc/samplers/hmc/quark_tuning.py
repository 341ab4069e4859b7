"""Tunes HMC with quarks for the most accepted trajectory length a second.

The sizes of the forces and the work of their solves suggest a few mass splittings. Each is then
tried with each integrator, and the slower half is dropped in each round. A test of reversibility
sets the tolerances. Times are counted from the work, so the clock has no part in the choice.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from l2hmc.distributed.signals import abandonable
from l2hmc.errors import SolverError
from l2hmc.quarks.solvers import SOLVERS, TIGHT_TOLERANCE, Tally
from l2hmc.quarks.terms import Pseudofermion, factors
from l2hmc.samplers.hmc.costs import quark_seconds
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics, Splitting
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings
from l2hmc.samplers.on_host import on_own_arrays, placed
from l2hmc.samplers.pilot import Pilot, Tuning
from l2hmc.samplers.protocol import Context, Statistics

_log = logging.getLogger(__name__)

LENGTH = 2.0  # of a trajectory, unless the user's settings decide it
_TRIAL_LENGTH, _SHORTEST_STEP, _LONGEST_STEP = 1.0, 0.005, 1.0
_MASSES = (0.015, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0)
_MOST_MASSES, _SPLITTINGS_TRIED = 2, 2
_SCHEMES = ("omf2", "force_gradient", "omf4")
# By the order of the scheme. Somewhat more would be a little faster, but closer to instability.
_REJECTIONS = {2: 0.2, 4: 0.13}
_FEWEST_TRIALS, _MOST_TRIALS, _ENOUGH_SAMPLES = 4, 60, 400
_TRIAL_TOLERANCES = {"tolerance": 1e-5, "action_tolerance": 1e-9}
_TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)
_ACTION_TOLERANCES = (1e-8, 1e-9, 1e-10, 1e-11, TIGHT_TOLERANCE)
# The most that a trajectory and its reverse may change H, and that a solve may change the action.
MOST_IRREVERSIBILITY, _MOST_ACTION_ERROR = 1e-4, 1e-5
_GAP_SAMPLES, _GAP_TOLERANCE = 12, 1e-3
# A gap is stable if it is this many times its standard deviation.
_STABLE_GAP, _TWIST_OVER_GAP = 4, 0.4
_MOST_CHANGE_OF_DH = 0.03  # by the inexact force
_GAUGE_STEP_SAMPLES, _LEAST_SAVING = 3, 0.1


class _Force(NamedTuple):
    square: float  # the mean over its components
    seconds: float


class _Candidate:
    """One splitting and one scheme. Its step size follows the rejections that it has seen."""

    def __init__(self, integrator: str, splitting: Splitting, eps: float) -> None:
        self.integrator, self.splitting, self.eps = integrator, splitting, eps
        self._order = INTEGRATORS[integrator].order
        self._trials: list[tuple[float, float]] = []  # rejection / eps^order, and seconds a step

    def _recent(self) -> np.ndarray:
        """The first trials were far from the best step size."""
        return np.mean(self._trials[len(self._trials) // 3 :], 0)

    def add(self, rejection: float, seconds_a_step: float, adapts: bool) -> None:
        self._trials.append((rejection / self.eps**self._order, seconds_a_step))
        best = (_REJECTIONS[self._order] / max(self._recent()[0], 1e-12)) ** (1 / self._order)
        if adapts:
            eps = min(max(best, 0.6 * self.eps, _SHORTEST_STEP), 1.4 * self.eps, _LONGEST_STEP)
            self.eps = float(f"{eps:.3g}")

    def speed(self) -> float:
        """The accepted length a second."""
        slope, seconds = self._recent()
        return max(1 - slope * self.eps**self._order, 0) * self.eps / seconds


class Tuner:
    """`given` has each field of `HmcSettings` and of `Splitting`, with None for those to tune."""

    def __init__(
        self, dynamics: QuarkDynamics, tuning: Tuning, context: Context, given: Mapping[str, Any]
    ) -> None:
        self._dynamics, self._tuning, self._context = dynamics, tuning, context
        self._given = {name: value for name, value in given.items() if value is not None}
        self.pilot, self._force = Pilot(tuning, context), cache(self._measured_force)
        self._failures: list[float] = []  # the share of the chains, in each trial
        self._chains = -(-context.nchains // tuning.ranks.size)

    def settings(self, length: float = LENGTH) -> tuple[HmcSettings, Splitting]:
        solver = self._given.get("solver") or min(
            SOLVERS, key=lambda s: self._force(s, 0.0, None).seconds
        )
        twist = self._given["twist"] if "twist" in self._given else self._twist(solver)
        best = self._fastest(list(self._candidates(solver, twist)), length)
        settings = self._settings(best, length)
        *steps, last = best.splitting.inner_steps
        last = last or self._dynamics.gauge_steps(settings, self._context.beta, steps)
        splitting = best.splitting._replace(inner_steps=[*steps, last])
        if not best.splitting.inner_steps[-1]:
            splitting = self._fewer_gauge_steps(settings, splitting)
        if "action_tolerance" not in self._given:
            splitting = splitting._replace(
                action_tolerance=self._action_tolerance(settings, splitting)
            )
        if "tolerance" not in self._given:
            splitting = splitting._replace(tolerance=self._tolerance(settings, splitting))
        return settings, splitting

    def seconds(self, settings: HmcSettings, splitting: Splitting) -> float:
        """The usual time of a trajectory of all of a rank's chains."""
        return self._trial(self._dynamics, settings, splitting)[1]

    def _trial(
        self, dynamics: QuarkDynamics, settings: HmcSettings, splitting: Splitting
    ) -> tuple[Statistics, float]:
        hmc = dynamics.unplaced(settings, splitting)
        row = self.pilot.step(placed(hmc, dynamics.lattice))
        self._watch(self._mean(row["solver_failures"]))
        level = dynamics.level(settings, self._context.beta, splitting)
        return row, self._seconds(hmc.tally, level.innermost_work(dynamics.lattice))

    def _own(self, *branch: Any) -> tuple[Any, Any]:
        """The pilot's links and some random numbers, as the terms take them."""
        self._context.check_signals()
        noise = self.pilot.noise.at("quarks", *branch)
        return on_own_arrays(self._dynamics.lattice, self.pilot.links, noise)

    def _mean(self, values: Any) -> float:
        return float(self._tuning.ranks.mean(np.mean(values)))

    def _seconds(self, tally: Tally, other_work: float = 0.0) -> float:
        work = self._dynamics.sea.work(tally.products, tally.forces)
        return self._mean(
            quark_seconds(self._dynamics.lattice, self._chains, work, other_work, tally.cycles)
        )

    def _twist(self, solver: str) -> float:
        """A part of the usual gap of M, if that varies so much that it sometimes closes."""
        dynamics, gaps = self._dynamics, []
        for number in range(math.ceil(_GAP_SAMPLES / self._context.nchains)):
            self.pilot.step(dynamics.settling)
            own = SOLVERS[solver](_GAP_TOLERANCE, dynamics.most_iterations)
            with abandonable(), np.errstate(invalid="ignore"):
                gaps.append(dynamics.sea.smallest_singular_values(*self._own("gap", number), own))
        found = np.nan_to_num(gaps)  # a solve fails where the gap has closed
        count, first, second = self._tuning.ranks.sum([found.size, found.sum(), np.sum(found**2)])
        mean, spread = first / count, math.sqrt(max(second / count - (first / count) ** 2, 0))
        _log.debug("hmc: the gap is %.3g, and varies by %.3g", mean, spread)
        return float(f"{_TWIST_OVER_GAP * mean:.2g}") if mean < _STABLE_GAP * spread else 0.0

    def _measured_force(self, solver: str, light: float, heavy: float | None) -> _Force:
        dynamics, (x, noise) = self._dynamics, self._own("force")
        solvers = [
            SOLVERS[solver](_TRIAL_TOLERANCES["tolerance"], dynamics.most_iterations)
            for _ in range(2)
        ]
        with abandonable(), np.errstate(invalid="ignore"):
            force = (
                Pseudofermion(dynamics.sea, light, heavy, solvers[0], solvers[1])
                .refresh(x, noise)
                .force(x)
            )
        # A failed solve tells nothing of the force, which then counts as a usual one.
        square = self._mean(np.nan_to_num(dynamics.lattice.mean_square(force), nan=1.0))
        return _Force(square, self._seconds(solvers[0].tally))

    def _model(
        self, solver: str, masses: Sequence[float], steps: Sequence[int]
    ) -> tuple[float, float]:
        """For one step of size 1: the error, sum |F|^2 eps^2 over the terms, and the seconds."""
        error = seconds = 0.0
        for n, shifts in enumerate(factors(masses)):
            force, repeats = self._force(solver, *shifts), math.prod(2 * s for s in steps[:n] if s)
            error, seconds = error + force.square / repeats**2, seconds + force.seconds * repeats
        return error, seconds + repeats * self._seconds(Tally(forces=2))

    def _candidates(self, solver: str, twist: float) -> Iterator[_Candidate]:
        """The model's best splittings, which differ in their numbers of masses or levels."""
        given, best = self._given, dict[tuple, tuple]()
        counts = (
            [len(given["inner_steps"]) - 1] if "inner_steps" in given else range(_MOST_MASSES + 1)
        )
        choices = (
            [given["masses"]]
            if "masses" in given
            else [m for n in counts for m in combinations(_MASSES, n)]
        )
        for masses in choices:
            every = [(*steps, 0) for steps in product((0, 1), repeat=len(masses))]
            for steps in [given["inner_steps"]] if "inner_steps" in given else every:
                error, seconds = self._model(solver, masses, steps)
                entry = (seconds * math.sqrt(error), error, list(masses), list(steps))
                best[tuple(steps)] = min(entry, best.get(tuple(steps), entry))
        momenta = math.prod(self._dynamics.lattice.momentum_shape)
        tolerances = {name: given.get(name, usual) for name, usual in _TRIAL_TOLERANCES.items()}
        for _, error, masses, steps in sorted(best.values())[:_SPLITTINGS_TRIED]:
            _log.debug("hmc: masses %s with steps %s have the error %.3g", masses, steps, error)
            for name in [given["integrator"]] if "integrator" in given else _SCHEMES:
                guess = (
                    0.25
                    * INTEGRATORS[name].forces_a_step
                    / (math.sqrt(error + 1e-9) * momenta ** (1 / 8))
                )
                eps = given.get("eps", float(f"{min(guess, _LONGEST_STEP):.3g}"))
                yield _Candidate(
                    name, Splitting(masses, steps, solver, twist=twist, **tolerances), eps
                )

    def _settings(self, candidate: _Candidate, length: float) -> HmcSettings:
        steps = self._given.get("nleapfrog", max(round(length / candidate.eps), 1))
        return HmcSettings(candidate.integrator, candidate.eps, steps)

    def _fastest(self, candidates: list[_Candidate], length: float) -> _Candidate:
        rounds = math.ceil(math.log2(len(candidates))) + 1
        while len(candidates) > 1:
            for candidate in candidates:
                self._try(
                    candidate,
                    min(length, _TRIAL_LENGTH),
                    2 * self._tuning.seconds / rounds / len(candidates),
                )
            candidates = sorted(candidates, key=_Candidate.speed)[len(candidates) // 2 :]
        if "eps" not in self._given:
            self._try(candidates[0], length, 2 * self._tuning.seconds / rounds)
        return candidates[0]

    def _try(self, candidate: _Candidate, length: float, budget: float) -> None:
        """The rate of rejections is the mean of tanh(|dH| / 2), which varies less than they do."""
        dynamics = self._dynamics.with_twisted_action()
        enough = _ENOUGH_SAMPLES / self._context.nchains
        for count in range(1, _MOST_TRIALS + 1):
            settings = self._settings(candidate, length)
            row, seconds = self._trial(dynamics, settings, candidate.splitting)
            rejection = self._mean(np.tanh(abs(row["dH"]) / 2))
            adapts = "eps" not in self._given and self._failures[-1] < 1
            candidate.add(rejection, seconds / settings.nleapfrog, adapts)
            budget -= seconds
            if (
                count >= _FEWEST_TRIALS
                and (budget <= 0 or count >= enough)
                and (rejection < 0.9 or count > 20)
            ):
                break
        _log.debug("hmc: %s, %s: %.3g a second", settings, candidate.splitting, candidate.speed())

    def _fewer_gauge_steps(self, settings: HmcSettings, splitting: Splitting) -> Splitting:
        """Drops one of the gauge action's steps, if that saves more time than it loses acceptance.

        It matters for heavy quarks, whose solves are cheap.
        """
        *steps, last = splitting.inner_steps
        if last == 1:
            return splitting
        dynamics, beta = self._dynamics.with_twisted_action(), self._context.beta
        fewer = splitting._replace(inner_steps=[*steps, last - 1])
        work = dynamics.level(settings, beta, splitting).innermost_work(dynamics.lattice)
        both, changes = [dynamics.unplaced(settings, own) for own in (splitting, fewer)], []

        def dH(hmc: Hmc, number: int) -> np.ndarray:
            x, noise = self._own("gauge steps", number)
            with abandonable():
                return dynamics.lattice.ops.to_numpy(hmc.attempt(x, beta, noise).dH).clip(-10, 10)

        for number in range(math.ceil(_GAUGE_STEP_SAMPLES / self._context.nchains)):
            usual, tally = dH(both[0], number), both[0].tally
            saved = 1 - self._seconds(tally, work * (1 - 1 / last)) / self._seconds(tally, work)
            if saved < _LEAST_SAVING:
                return splitting
            changes.append(dH(both[1], number) - usual)
        # The two errors of H are independent, and the rate of rejections is half their mean size.
        usual_rate = _REJECTIONS[INTEGRATORS[settings.integrator].order]
        rate = math.hypot(usual_rate, self._worst(np.array(changes)) / math.sqrt(2 * math.pi))
        return fewer if (1 - rate) / (1 - usual_rate) > 1 - saved / 2 else splitting

    def _watch(self, failures: float) -> None:
        """No step size mends solves that keep failing."""
        self._failures.append(failures)
        if len(self._failures) >= 2 * _FEWEST_TRIALS and np.mean(self._failures) > 0.5:
            raise SolverError(
                "the solver fails in most trajectories. Raise quarks.max_iterations from "
                f"{self._dynamics.most_iterations}, or use a kappa further below the critical one"
            )

    def _largest(self, choices: Sequence[float], passes: Callable[[float], bool]) -> float:
        with abandonable(), np.errstate(invalid="ignore", over="ignore"):
            return next((choice for choice in choices[:-1] if passes(choice)), choices[-1])

    def _worst(self, misses: np.ndarray) -> float:
        """The root mean square. A trajectory that is rejected outright does not count."""
        finite = misses[np.isfinite(misses)]
        count, total = self._tuning.ranks.sum([finite.size, np.sum(finite**2)])
        return math.sqrt(total / count) if count else math.inf

    def _action_tolerance(self, settings: HmcSettings, splitting: Splitting) -> float:
        """The action must be the same, whether it is solved for or known from the refreshment."""
        dynamics, (x, noise) = self._dynamics, self._own("action")

        def passes(tolerance: float) -> bool:
            own = splitting._replace(action_tolerance=tolerance)
            terms, same = dynamics.level(settings, 0.0, own).refreshed(x, noise).all_terms(), x + 0
            misses = sum(
                abs(dynamics.lattice.ops.to_numpy(t.value(x) - t.value(same))) for t in terms
            )
            return self._worst(np.asarray(misses)) < _MOST_ACTION_ERROR

        return self._largest(_ACTION_TOLERANCES, passes)

    def _tolerance(self, settings: HmcSettings, splitting: Splitting) -> float:
        """The trajectory must be reversible, and its dH about that of exact solves."""

        @cache
        def there_and_back(tolerance: float) -> tuple[np.ndarray, float]:
            hmc = self._dynamics.unplaced(settings, splitting._replace(tolerance=tolerance))
            x, noise = self._own("reverse")
            dH, miss = hmc.there_and_back(x, self._context.beta, noise)
            _log.debug("hmc: tolerance %g: dH %s, there and back %s", tolerance, dH[:4], miss[:4])
            return dH, self._worst(miss)

        def passes(tolerance: float) -> bool:
            dH, miss = there_and_back(tolerance)
            changes = np.tanh(dH) - np.tanh(there_and_back(_TOLERANCES[-1])[0])
            # Exact solves miss by the rounding, and one such miss may be tiny by chance.
            roundings = (there_and_back(exact)[1] for exact in _TOLERANCES[:-4:-1])
            return self._worst(changes) < _MOST_CHANGE_OF_DH and (
                miss < MOST_IRREVERSIBILITY or any(miss < 3 * own for own in roundings)
            )

        return self._largest(_TOLERANCES, passes)
