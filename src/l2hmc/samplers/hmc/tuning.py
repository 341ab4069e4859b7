"""Chooses the integrator, step size and length that move the charge furthest per second.

Charge changes are rare, so they are too noisy to steer every choice. At one trajectory length
they are in proportion to the accepted molecular-dynamics time, which is cheap to measure: that
picks the step size and the integrator. Only the length is picked on the charge itself.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.transition import HmcSettings

_PROBE_LENGTH = 4.0
_LENGTHS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_MAX_STEPS = 500
_GRID_RATIO = 1.08
_ENOUGH_MOVES = 30


class Trial(NamedTuple):
    """Means over the pilot's chains and trajectories."""

    acceptance: float
    movement: float  # effective samples of the slow observable that are gained in `seconds`
    moves: int  # the number of changes that `movement` was estimated from
    seconds: float


# Runs pilot trajectories for the given seconds; for 0, just enough for an acceptance.
Pilot = Callable[[HmcSettings, float], Trial]


def tune(
    pilot: Pilot,
    first_step: float,
    seconds: float,
    integrator: str | None = None,
    eps: float | None = None,
    nleapfrog: int | None = None,
) -> HmcSettings:
    """Chooses the settings that are not given. `first_step` is a guess of leapfrog's step size."""
    if integrator and eps and nleapfrog:
        return HmcSettings(integrator, eps, nleapfrog)
    scores: dict[HmcSettings, float] = {}
    best_steps = {}
    for name in [integrator] if integrator else INTEGRATORS:
        search = _StepSearch(pilot, name, _PROBE_LENGTH, nleapfrog)
        if eps:
            search.acceptance(eps)
        else:
            search.scan(first_step * len(INTEGRATORS[name].drifts) ** 0.75)
        scores |= search.scores
        best_steps[name] = max(search.scores, key=search.scores.__getitem__).eps
    best = max(scores, key=scores.__getitem__)
    if nleapfrog:
        return best
    best, overhead = _tune_length(pilot, best, seconds)
    if eps:
        return best

    # A trajectory has a fixed cost, such as its flow, which favours a higher acceptance.
    scores = {}
    for name, step in sorted(best_steps.items(), key=lambda item: item[0] != best.integrator):
        search = _StepSearch(pilot, name, best.eps * best.nleapfrog, overhead=overhead)
        for power in (1, 0, -1, -2, -3, -5):
            trial = step * _GRID_RATIO**power
            # Long trajectories are slow to try, so skip those that lose even if all are accepted.
            if search.score(trial, 1.0) > max(scores.values(), default=0.0):
                search.acceptance(trial)
                scores |= search.scores
    return max(scores, key=scores.__getitem__)


def _steps_for(length: float, eps: float) -> int:
    return max(1, round(min(length / eps, _MAX_STEPS)))


class _StepSearch:
    """Scores step sizes by the accepted molecular-dynamics time per force evaluation."""

    def __init__(
        self,
        pilot: Pilot,
        integrator: str,
        length: float,
        nleapfrog: int | None = None,
        overhead: float = 0.0,
    ) -> None:
        self._pilot, self._integrator, self._overhead = pilot, integrator, overhead
        self._length, self._nleapfrog = length, nleapfrog
        self.scores: dict[HmcSettings, float] = {}

    def acceptance(self, eps: float) -> float:
        steps = self._nleapfrog or _steps_for(self._length, eps)
        settings = HmcSettings(self._integrator, eps, steps)
        acceptance = self._pilot(settings, 0.0).acceptance
        acceptance = acceptance if math.isfinite(acceptance) else 0.0
        self.scores[settings] = self.score(eps, acceptance)
        return acceptance

    def score(self, eps: float, acceptance: float) -> float:
        # Rounding the steps changes the length a little, which must not count as a gain.
        forces = len(INTEGRATORS[self._integrator].drifts) / eps
        return acceptance / (forces + self._overhead / self._length)

    def scan(self, eps: float) -> None:
        """Finds the step size at which the acceptance falls, and tries a fine grid around it."""
        good = self.acceptance(eps) > 0.8
        # 200 doublings or halvings mend any guess. At beta 0 no step is too large.
        for _ in range(200):
            if good and eps > 2 * math.pi:
                return
            trial = eps * 2 if good else eps / 2
            if (self.acceptance(trial) > 0.8) != good:
                eps = min(eps, trial)
                break
            eps = trial
        for ratio in (2**0.5, 2**0.25):
            if self.acceptance(eps * ratio) > 0.8:
                eps *= ratio
        for _ in range(20):
            eps *= _GRID_RATIO
            if self.acceptance(eps) < 0.5:
                return


def _tune_length(pilot: Pilot, base: HmcSettings, seconds: float) -> tuple[HmcSettings, float]:
    """The best length, and a trajectory's fixed cost in force evaluations."""
    counts = sorted({_steps_for(length, base.eps) for length in _LENGTHS})
    options = [base._replace(nleapfrog=count) for count in counts]
    trials = {option: pilot(option, 0.4 * seconds / len(options)) for option in options}
    # With the charge frozen, accepted time is all that can be measured.
    seen = max(trial.moves for trial in trials.values()) >= _ENOUGH_MOVES

    def rate(option: HmcSettings, trial: Trial) -> float:
        gained = trial.movement if seen else trial.acceptance * option.nleapfrog
        return gained / trial.seconds if math.isfinite(gained) else 0.0

    # The best three take turns, so that neither a lucky trial nor a busy moment decides.
    rates = {option: rate(option, trial) for option, trial in trials.items()}
    finalists = sorted(options, key=rates.__getitem__)[-3:]
    for option in finalists * 3:
        rates[option] += rate(option, pilot(option, 0.2 * seconds / len(finalists)))

    short, long = options[0], options[-1]
    extra = trials[long].seconds - trials[short].seconds
    overhead = (
        trials[short].seconds * (long.force_evals - short.force_evals) / extra if extra > 0 else 0
    )
    return max(finalists, key=rates.__getitem__), max(overhead - short.force_evals, 0.0)
