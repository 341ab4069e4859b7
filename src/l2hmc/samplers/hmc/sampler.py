"""HMC as a sampler: it tunes the settings that are left open, on chains of its own."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from l2hmc.observables.measurer import Values
from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings, MolecularDynamics
from l2hmc.samplers.hmc.tuning import Trial, tune
from l2hmc.samplers.pilot import Pilot, Tuning, slow_series
from l2hmc.samplers.protocol import Context, Sampler, Transition

_log = logging.getLogger(__name__)

_PROBE_SAMPLES = 1024  # chains times trajectories, which give an acceptance to about 0.01
_MAX_PROBE_TRAJECTORIES = 48
_USUAL_PROBES = 30


@dataclass(frozen=True)
class HmcSampler(Sampler):
    """One HMC trajectory a step, followed by `moves(beta)`."""

    dynamics: MolecularDynamics
    moves: Callable[[float], Transition]
    given: dict[str, Any]  # the fields of `HmcSettings`, with None for those to be tuned
    tuning: Tuning

    def prepare(self, context: Context) -> Transition:
        settings = HmcSettings(**context.settings(self.given, lambda: self._tuned(context)))
        _log.info("%s: %s, step size %.4g, %d steps", context.name, *settings)
        return Sequence(Hmc(self.dynamics, settings), self.moves(context.beta))

    def _tuned(self, context: Context) -> dict[str, Any]:
        first_step = 0.3 * context.action.stable_step(context.beta)
        return tune(_Trials(self, context), first_step, self.tuning.seconds, **self.given)._asdict()


class _Trials:
    """Runs the trials that the tuner asks for."""

    def __init__(self, sampler: HmcSampler, context: Context) -> None:
        self._dynamics, self._tuning = sampler.dynamics, sampler.tuning
        self._moves, self._pilot = sampler.moves(context.beta), Pilot(sampler.tuning, context)
        self._seen: list[np.ndarray] = []
        self._probes = min(
            max(math.ceil(_PROBE_SAMPLES / context.nchains), 2), _MAX_PROBE_TRAJECTORIES
        )
        # With the step size given there are only three probes, so they need no time limit.
        given = sampler.given["eps"]
        self._probe_seconds = math.inf if given else sampler.tuning.seconds / _USUAL_PROBES

    def __call__(self, settings: HmcSettings, seconds: float) -> Trial:
        """A trial of these `seconds` steps and measures as the run will. One of 0 is a probe of
        the acceptance alone."""
        pilot, ranks = self._pilot, self._tuning.ranks
        transition: Transition = Hmc(self._dynamics, settings)
        path, times, accepted = [], list[float](), list[np.ndarray]()
        if seconds:
            transition = Sequence(transition, self._moves)
            path.append(pilot.measure())
        fewest, most = (2, math.inf) if seconds else (1, self._probes)
        deadline = time.perf_counter() + (seconds or self._probe_seconds)
        # Each step asks all ranks for signals, so all must make the same number of steps.
        while len(times) < fewest or (
            len(times) < most and not ranks.any(time.perf_counter() > deadline)
        ):
            started = time.perf_counter()
            for left in reversed(range(self._tuning.flow_every if seconds else 1)):
                accepted.append(pilot.step(transition)["acc"])
                if seconds:
                    values = pilot.measure(flow=not left)
                    path += [] if left else [values]
            times.append(time.perf_counter() - started)
        movement, moves = self._movement(path) if seconds else (0.0, 0)

        # The median time ignores a compilation or a busy moment. All ranks get the same trial.
        pooled = ranks.sum([np.mean(accepted), movement, np.median(times), moves]).tolist()
        acceptance, movement, pace = (total / ranks.size for total in pooled[:3])
        trial = Trial(acceptance, movement, round(pooled[3]), pace)
        _log.debug("hmc: %s gave %s", settings, trial)
        return trial

    def _movement(self, path: list[Values]) -> tuple[float, int]:
        """The effective samples per draw, for exponential autocorrelations, and the changes seen.

        The variance is that of all trials so far.
        """
        series = slow_series(path)
        self._seen.append(series.ravel())
        jumps, variance = np.diff(series, axis=0), np.concatenate(self._seen).var()
        if not (squared := float(np.mean(jumps**2))):
            return 0.0, 0
        return squared / max(4 * variance - squared, squared), int(np.count_nonzero(jumps))
