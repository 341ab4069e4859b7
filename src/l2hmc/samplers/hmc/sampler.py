"""HMC as a sampler: it tunes the settings that are left open, on chains of its own."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.groups import Group
from l2hmc.samplers import winding
from l2hmc.samplers.built_in import BuiltIn, Setup
from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.diffusion import move as diffusion
from l2hmc.samplers.hmc.costs import Costs, usual_costs
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.hmc.tuning import Objective, Trial, tune
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS
from l2hmc.samplers.pilot import Pilot, slow_series
from l2hmc.samplers.protocol import Context, Transition

_log = logging.getLogger(__name__)

_PROBE_SAMPLES = 1024  # chains times trajectories, which give an acceptance to about 0.01
_MAX_PROBE_TRAJECTORIES = 48
_USUAL_PROBES = 40
_PLENTY_OF_MOVES = 1000
# The model is checked up to these lengths: on the charge, and on the flowed energy.
_LONGEST_ON_Q, _LONGEST_ON_E = 32.0, 16.0
_LESS_TIME_WITH_HOPS = 8  # a rate too small to show in that time does not matter beside the hops
_HOP_COUNTS = sorted({round(1.2**power) for power in range(45)})


class Settings(NamedTuple):
    integrator: str
    eps: float
    nleapfrog: int
    hops: int = 0  # the tuned number of winding hops


class HmcSampler(BuiltIn[Settings]):
    """A draw is one trajectory, followed by the run's further moves."""

    label = "HMC"
    settings_type: ClassVar[Callable[..., Any]] = Settings
    keys = {"integrator": "hmc.integrator", "eps": "dynamics.eps_hmc", "nleapfrog": "hmc.nleapfrog"}  # noqa: RUF012
    columns = TRAJECTORY_COLUMNS | winding.COLUMNS | diffusion.COLUMNS

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        setup, config, action = self.setup, self.setup.config, self.setup.dynamics.action
        flow_steps = math.ceil(config.flow_time / config.flow.step) / config.flow.every
        costs = usual_costs(
            action, config.rank_eval_chains, flow_steps, winding.has_closed_hops(action)
        )
        trials, seconds = _Trials(setup, context, costs, bool(given["eps"])), setup.tuning.seconds
        objective = Objective(costs, _LONGEST_ON_E if trials.flows else _LONGEST_ON_Q)
        if config.winding or "hops" in given:
            seconds /= _LESS_TIME_WITH_HOPS
            counts = [config.winding] if config.winding else _HOP_COUNTS
            left = max(1 - trials.of_hops(setup.hops(1)).decorrelation, 0.0)
            objective = objective._replace(hop_counts=counts, hop_correlation=left)
        first_step = 0.3 * action.stable_step(context.beta)
        settings, hops = tune(trials, objective, first_step, seconds, *map(given.get, self.keys))
        return settings._asdict() | ({"hops": hops} if "hops" in given else {})

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        return workable._asdict() | {"hops": 1}

    def derived(self, settings: Any) -> dict[str, Any]:
        return {"length": HmcSettings(*settings[:3]).length}

    def transition(self, settings: Settings, context: Context) -> Transition:
        _log.info("%s: %s, step size %.4g, %d steps", context.name, *settings[:3])
        trajectory = self.setup.dynamics.hmc(HmcSettings(*settings[:3]))
        return Sequence(trajectory, self.setup.moves(context.beta, settings.hops))

    @classmethod
    def needs_framework(cls, config: Config) -> bool:
        """With the default `rng` it gets one, so that a script can go on to train."""
        return config.rng != "portable"

    @classmethod
    def remedy(cls, stage: Mapping[str, Any]) -> str | None:
        if not (eps := stage.get("settings", {}).get("eps")):
            return None
        return f"Lower dynamics.eps_hmc from {eps:.3g}, or leave it out to have it tuned."


class WindingSampler(HmcSampler):
    """HMC with as many winding hops as is best, unless `winding` gives their number."""

    label = "HMC + winding"

    def given(self) -> dict[str, Any]:
        return super().given() | ({} if self.setup.config.winding else {"hops": None})

    @classmethod
    def serves(cls, group: Group) -> bool:
        return group.abelian


class _Trials:
    """Runs the trials that the tuner asks for. Their seconds are those of the `Costs`."""

    def __init__(self, setup: Setup, context: Context, costs: Costs, eps_is_given: bool) -> None:
        self._dynamics, self._tuning, self._costs = setup.dynamics, setup.tuning, costs
        self._pilot = Pilot(self._tuning, context)
        self.flows = "E" in setup.measurer.columns
        self._moments = np.zeros(3)  # the count, sum and sum of squares of the slow observable
        self._probes = min(
            max(math.ceil(_PROBE_SAMPLES / context.nchains), 2), _MAX_PROBE_TRAJECTORIES
        )
        # With the step size given there are only three probes, so they need no time limit.
        self._probe_seconds = math.inf if eps_is_given else self._tuning.seconds / _USUAL_PROBES

    def __call__(self, settings: HmcSettings, seconds: float) -> Trial:
        """A trial of 0 `seconds` is a probe of the acceptance alone."""
        hmc, costs, every = self._dynamics.hmc(settings), self._costs, self._tuning.flow_every
        if seconds:
            draws = max(int(seconds / costs.of(settings.force_evals) / every), 2)
            trial = self._measured(hmc, "acc", draws, every)
        else:
            # A probe measures nothing, so it has no flow to pay for.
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
