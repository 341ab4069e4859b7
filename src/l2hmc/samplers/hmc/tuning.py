"""Chooses the integrator, step size and length that give the most effective samples a second.

Changes of the charge are too rare to steer every choice, so a model does. An accepted trajectory
of length L leaves the slow observable with the autocorrelation exp(-rate L). The rate is measured
at a few lengths and holds for any step size, so only the acceptance is needed of each. Times come
from a model too, so the clock has no part in the choice.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from l2hmc.samplers.hmc.costs import Costs
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.transition import HmcSettings

_PROBE_LENGTH = 4.0
_LENGTHS = 2 ** np.arange(-1, 5.5, 0.5)
_LENGTH_TRIALS = 3
_MAX_STEPS = 500
_TARGET_ACCEPTANCE = 0.75
_GRID_RATIO = 1.08
_ENOUGH_MOVES = 30
_FROZEN_RATE = 1e-6
_MOST_DECORRELATION = 0.95  # beyond this, noise would decide the rate
# Hops move only the charge. The other observables still need trajectories that are accepted.
_LEAST_ACCEPTANCE_WITH_HOPS = 0.7


class Trial(NamedTuple):
    """Means over the pilot's chains and trajectories."""

    acceptance: float
    decorrelation: float  # 1 less the autocorrelation of the slow observable after one draw
    moves: int  # the number of changes that this was estimated from


# Runs pilot trajectories for up to the given seconds; for 0, just enough for an acceptance.
Pilot = Callable[[HmcSettings, float], Trial]


class Objective(NamedTuple):
    """The model of a draw: a trajectory, and the best of some numbers of winding hops."""

    costs: Costs
    longest: float = math.inf  # trajectory
    hop_counts: Sequence[int] = (0,)
    hop_correlation: float = 1.0  # of the charge, after one hop

    def best(self, forces: float, decorrelation: float) -> tuple[float, int]:
        """The most effective samples a second, and the number of hops that gives them."""
        left = [(1 - decorrelation) * self.hop_correlation**hops for hops in self.hop_counts]
        return max(
            ((1 - rho) / (1 + rho) / self.costs.of(forces, hops), hops)
            for rho, hops in zip(left, self.hop_counts, strict=True)
        )


def tune(
    pilot: Pilot,
    objective: Objective,
    first_step: float,
    seconds: float,
    integrator: str | None = None,
    eps: float | None = None,
    nleapfrog: int | None = None,
) -> tuple[HmcSettings, int]:
    """The settings that are not given, and the hops. `first_step` guesses leapfrog's step size."""
    probes = _Probes(pilot, nleapfrog)
    for name in [integrator] if integrator else INTEGRATORS:
        if eps:
            probes.acceptance(name, eps, _PROBE_LENGTH)
        else:
            probes.scan(name, first_step * INTEGRATORS[name].forces_a_step ** 0.75)

    def accepted_time(settings: HmcSettings) -> float:
        return probes.found[settings] / _forces(settings.integrator, settings.eps, 1.0)

    ranked = sorted(probes.found, key=accepted_time, reverse=True)
    model = _LengthModel(objective)
    model.measure(pilot, ranked[0], seconds / _LENGTH_TRIALS)
    if nleapfrog:
        return model.choose(probes.found)
    for _ in range(_LENGTH_TRIALS - 1):
        steps = _steps_for(model.best_length(ranked[0]), ranked[0].eps)
        model.measure(pilot, ranked[0]._replace(nleapfrog=steps), seconds / _LENGTH_TRIALS)

    length, probes = model.best_length(ranked[0]), _Probes(pilot)
    for name in dict.fromkeys(settings.integrator for settings in ranked):
        step = next(settings.eps for settings in ranked if settings.integrator == name)
        for power in (0,) if eps else (0, 1, -1, -2, -3, -5):
            trial = step * _GRID_RATIO**power
            to_beat = max(
                (model.score(s, a, length)[0] for s, a in probes.found.items()), default=0
            )
            # Long trajectories are slow to try, so skip those that lose even if all are accepted.
            if model.score(HmcSettings(name, trial, 1), 1.0, length)[0] > to_beat:
                probes.acceptance(name, trial, length)
    return model.choose(probes.found, length)


def _steps_for(length: float, eps: float) -> int:
    return max(1, round(min(length / eps, _MAX_STEPS)))


def _forces(integrator: str, eps: float, length: float) -> float:
    return INTEGRATORS[integrator].forces_a_step * length / eps


class _Probes:
    """The acceptances that were measured. With `nleapfrog`, all have that number of steps."""

    def __init__(self, pilot: Pilot, nleapfrog: int | None = None) -> None:
        self._pilot, self._nleapfrog = pilot, nleapfrog
        self.found: dict[HmcSettings, float] = {}

    def acceptance(self, integrator: str, eps: float, length: float = _PROBE_LENGTH) -> float:
        settings = HmcSettings(integrator, eps, self._nleapfrog or _steps_for(length, eps))
        acceptance = self._pilot(settings, 0.0).acceptance
        self.found[settings] = acceptance if math.isfinite(acceptance) else 0.0
        return self.found[settings]

    def scan(self, integrator: str, eps: float) -> None:
        """Finds the step size at which the acceptance falls, and tries a fine grid around it."""
        good = self.acceptance(integrator, eps) > 0.8
        # 200 doublings or halvings mend any guess. At beta 0 no step is too large.
        for _ in range(200):
            if good and eps > 2 * math.pi:
                return
            trial = eps * 2 if good else eps / 2
            if (self.acceptance(integrator, trial) > 0.8) != good:
                eps = min(eps, trial)
                break
            eps = trial
        for ratio in (2**0.5, 2**0.25):
            if self.acceptance(integrator, eps * ratio) > 0.8:
                eps *= ratio
        for _ in range(20):
            eps *= _GRID_RATIO
            if self.acceptance(integrator, eps) < 0.5:
                return


class _LengthModel:
    """The rate and the acceptance at any length, interpolated between those that were tried."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._acceptances: dict[float, float] = {}
        self._rates: dict[float, float] = {}

    def measure(self, pilot: Pilot, settings: HmcSettings, seconds: float) -> None:
        if (length := settings.eps * settings.nleapfrog) in self._acceptances:
            return
        trial = pilot(settings, seconds)
        self._acceptances[length] = trial.acceptance if trial.acceptance > 0 else 0.0
        if trial.moves >= _ENOUGH_MOVES and trial.acceptance > 0:
            if_accepted = min(trial.decorrelation / trial.acceptance, _MOST_DECORRELATION)
            self._rates[length] = -math.log1p(-if_accepted) / length

    def score(self, settings: HmcSettings, acceptance: float, length: float) -> tuple[float, int]:
        """Rounding the steps changes the length a little, which must not count as a gain."""
        rate = _interpolated(self._rates, length) if self._rates else _FROZEN_RATE
        forces = _forces(settings.integrator, settings.eps, length) + 1
        speed, hops = self._objective.best(forces, -acceptance * math.expm1(-rate * length))
        return speed * (min(acceptance / _LEAST_ACCEPTANCE_WITH_HOPS, 1) if hops else 1), hops

    def best_length(self, settings: HmcSettings) -> float:
        return max(
            (float(length) for length in _LENGTHS if length <= self._objective.longest),
            key=lambda at: self.score(settings, _interpolated(self._acceptances, at), at),
        )

    def choose(
        self, acceptances: dict[HmcSettings, float], length: float | None = None
    ) -> tuple[HmcSettings, int]:
        scores = {
            s: self.score(s, a, length or s.eps * s.nleapfrog) for s, a in acceptances.items()
        }
        best = max(scores, key=scores.__getitem__)
        return best, scores[best][1]


def _interpolated(by_length: dict[float, float], length: float) -> float:
    lengths = sorted(by_length)
    return float(np.interp(math.log(length), np.log(lengths), [by_length[at] for at in lengths]))


def adapted(step_size: float, acceptance: float, tried: int) -> float:
    """A step size that accepts nearer 3 in 4. The changes shrink with the number `tried` before."""
    return step_size * math.exp(0.5 * (acceptance - _TARGET_ACCEPTANCE) / math.sqrt(1 + tried))
