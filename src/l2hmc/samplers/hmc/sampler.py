"""HMC as a sampler: it tunes the settings that are left open, on chains of its own."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.samplers.hmc.tuning import Costs, Objective, Trial, tune
from l2hmc.samplers.pilot import Pilot, Tuning, slow_series
from l2hmc.samplers.protocol import Context, Sampler, Transition

_log = logging.getLogger(__name__)

_PROBE_SAMPLES = 1024  # chains times trajectories, which give an acceptance to about 0.01
_MAX_PROBE_TRAJECTORIES = 48
_USUAL_PROBES = 30
_PLENTY_OF_MOVES = 1000
# The model is checked up to these lengths: on the charge, and on the flowed energy.
_LONGEST_ON_Q, _LONGEST_ON_E = 32.0, 16.0
_LESS_TIME_WITH_HOPS = 8  # a rate too small to show in that time does not matter beside the hops
_HOP_COUNTS = sorted({round(1.2**power) for power in range(45)})


@dataclass(frozen=True)
class HmcSampler(Sampler):
    """One HMC trajectory a step, followed by `moves(beta, hops)`."""

    dynamics: MolecularDynamics
    moves: Callable[[float, int], Transition]
    given: dict[str, Any]  # the fields of `HmcSettings`, with None for those to be tuned
    tuning: Tuning
    costs: Costs
    hop: Transition | None = None  # one winding hop, if the moves have any
    hops: int | None = 0  # None: tuned

    def prepare(self, context: Context) -> Transition:
        given = self.given | ({"hops": None} if self.hops is None else {})
        found = context.settings(given, lambda: self._tuned(context))
        hops, settings = found.pop("hops", self.hops), HmcSettings(**found)
        _log.info("%s: %s, step size %.4g, %d steps", context.name, *settings)
        return Sequence(self.dynamics.hmc(settings), self.moves(context.beta, hops))

    def _tuned(self, context: Context) -> dict[str, Any]:
        trials = _Trials(self, context)
        objective = Objective(self.costs, _LONGEST_ON_E if trials.flows else _LONGEST_ON_Q)
        seconds = self.tuning.seconds
        if self.hop:
            seconds /= _LESS_TIME_WITH_HOPS
            counts = [self.hops] if self.hops else _HOP_COUNTS
            left = max(1 - trials.of_hops(self.hop).decorrelation, 0.0)
            objective = objective._replace(hop_counts=counts, hop_correlation=left)
        first_step = 0.3 * context.action.stable_step(context.beta)
        settings, hops = tune(trials, objective, first_step, seconds, **self.given)
        return settings._asdict() | ({"hops": hops} if self.hops is None else {})


class _Trials:
    """Runs the trials that the tuner asks for. Their seconds are those of the `Costs`."""

    def __init__(self, sampler: HmcSampler, context: Context) -> None:
        self._dynamics, self._tuning, self._costs = sampler.dynamics, sampler.tuning, sampler.costs
        self._pilot = Pilot(sampler.tuning, context)
        self.flows = "E" in sampler.tuning.measurer.columns
        self._moments = np.zeros(3)  # the count, sum and sum of squares of the slow observable
        self._probes = min(
            max(math.ceil(_PROBE_SAMPLES / context.nchains), 2), _MAX_PROBE_TRAJECTORIES
        )
        # With the step size given there are only three probes, so they need no time limit.
        given = sampler.given["eps"]
        self._probe_seconds = math.inf if given else sampler.tuning.seconds / _USUAL_PROBES

    def __call__(self, settings: HmcSettings, seconds: float) -> Trial:
        """A trial of 0 `seconds` is a probe of the acceptance alone."""
        hmc, costs, every = self._dynamics.hmc(settings), self._costs, self._tuning.flow_every
        if seconds:
            draws = max(int(seconds / costs.of(settings.force_evals) / every), 2)
            trial = self._measured(hmc, "acc", draws, every)
        else:
            # A probe measures nothing, so in SU(3) it has no flow to pay for.
            pace = costs.force * settings.force_evals + costs.draw * (not self.flows)
            count = max(int(min(self._probe_seconds / pace, self._probes)), 1)
            accepted = [self._pilot.step(hmc)["acc"] for _ in range(count)]
            trial = Trial(float(self._tuning.ranks.mean(np.mean(accepted))), 0.0, 0)
        _log.debug("hmc: %s gave %s", settings, trial)
        return trial

    def of_hops(self, hop: Transition) -> Trial:
        return self._measured(hop, "winding_acc", _PLENTY_OF_MOVES, 1)

    def _measured(self, transition: Transition, chance: str, draws: int, every: int) -> Trial:
        """Measures after `every` steps, up to `draws` times. All ranks get the same trial.

        The variance is that of all trials so far.
        """
        pilot, ranks = self._pilot, self._tuning.ranks
        (last,) = slow_series([pilot.measure()])
        accepted, totals = [], np.zeros(3)
        for _ in range(draws):
            accepted += [np.mean(pilot.step(transition)[chance]) for _ in range(every)]
            (now,) = slow_series([pilot.measure()])
            jumps, last = now - last, now
            totals += ranks.sum([now.size, np.sum(jumps**2), np.count_nonzero(jumps)])
            self._moments += ranks.sum([now.size, now.sum(), np.sum(now**2)])
            if totals[2] >= _PLENTY_OF_MOVES:
                break
        mean, square = self._moments[1:] / self._moments[0]
        variance = square - mean**2
        left = max(1 - totals[1] / totals[0] / (2 * variance), 0.0) if variance > 0 else 1.0
        return Trial(float(ranks.mean(np.mean(accepted))), 1 - left ** (1 / every), int(totals[2]))
