"""The heat bath as a sampler: it tunes the numbers of sweeps that are left open."""

import logging
import math
import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers.built_in import BuiltIn, Setup
from l2hmc.samplers.heatbath.relaxation import slow_relaxation
from l2hmc.samplers.heatbath.transitions import USUAL_OVERRELAX, HeatBath
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.pilot import UPDATING_OVER_MEASURING, Pilot, slow_series
from l2hmc.samplers.protocol import Context, Transition

_log = logging.getLogger(__name__)

# Each choice is tried over this many sweeps at a time, which is a whole number of its updates.
_CHOICES, _TRIAL_SWEEPS = (USUAL_OVERRELAX, 1, 9), 10
_FEWEST_JUMPS, _FEWEST_DRAWS, _MOST_DRAWS = 30, 4, 400
_SECONDS_TO_RECORD = 1e-4  # a row
_MOST_UPDATES = 10**4


class Settings(NamedTuple):
    overrelax: int  # sweeps after each heat-bath sweep
    updates: int  # in a draw


class HeatBathSampler(BuiltIn[Settings]):
    label, settings_type = "heat bath", Settings
    keys = {name: f"heatbath.{name}" for name in Settings._fields}  # noqa: RUF012
    clocked, draw_length = Settings._fields, "updates"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._sweeps, self._tuning = Sweeps(setup.action), setup.tuning

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        return {"overrelax": 1, "updates": 1}

    def transition(self, settings: Settings, context: Context) -> Transition:
        _log.info("%s: %d overrelaxation sweeps in each of %d updates", context.name, *settings)
        return HeatBath(self._sweeps, *settings)

    @classmethod
    def needs_framework(cls, config: Config) -> bool:
        return False

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        pilot = Pilot(self._tuning, context, HeatBath(self._sweeps))
        deadline, overrelax = time.perf_counter() + self._tuning.seconds, given["overrelax"]
        if overrelax is None:
            share = 1.0 if given["updates"] else 0.5
            overrelax = self._best_overrelax(pilot, share * self._tuning.seconds)
        updates = given["updates"] or self._best_updates(pilot, context, overrelax, deadline)
        return {"overrelax": overrelax, "updates": updates}

    def _best_updates(self, pilot: Pilot, context: Context, overrelax: int, deadline: float) -> int:
        """The length of a draw that gives the most effective samples a second."""
        ranks, every = self._tuning.ranks, self._tuning.flow_every
        draw, measuring = partial(HeatBath, self._sweeps, overrelax), pilot.cost_of_measuring()
        pace = min(pilot.timed(draw(1)) for _ in range(2))
        spacing = min(math.ceil(ranks.mean(every * measuring / pace)), _MOST_UPDATES)
        path, paces = [pilot.measure()], list[float]()
        while len(path) < _FEWEST_DRAWS or not ranks.any(time.perf_counter() > deadline):
            paces.append(pilot.timed(draw(spacing)) / spacing)
            path.append(pilot.measure())
            if len(path) == _MOST_DRAWS:
                break
        cost = float(ranks.mean((measuring + _SECONDS_TO_RECORD) / np.median(paces)))
        # Longer draws would gain a frozen charge little, and leave few measurements of the rest.
        most = min(math.ceil(UPDATING_OVER_MEASURING * cost), _MOST_UPDATES)
        found = slow_relaxation(path, spacing, self._tuning, context.lattice)
        return found.best_updates(cost, every, most)

    def _best_overrelax(self, pilot: Pilot, allowed: float) -> int:
        """The choice that gives the most effective samples of the slow observable per second.

        They take turns. The usual one stays unless another is better by two standard errors.
        """
        ranks, deadline = self._tuning.ranks, time.perf_counter() + allowed
        path, seconds = [pilot.measure()], list[float]()
        while not seconds or not ranks.any(time.perf_counter() > deadline):
            started = time.perf_counter()
            for overrelax in _CHOICES:
                transition = HeatBath(self._sweeps, overrelax, _TRIAL_SWEEPS // (1 + overrelax))
                seconds.append(pilot.timed(transition))
                path.append(pilot.measure())
            # On a large lattice there is no time for enough jumps to tell the choices apart.
            rounds = allowed / (time.perf_counter() - started)
            if ranks.any(rounds * pilot.nchains < _FEWEST_JUMPS):
                return USUAL_OVERRELAX

        series = slow_series(path)
        squares = np.diff(series, axis=0).reshape(-1, len(_CHOICES), series.shape[1]) ** 2
        paces = np.median(np.reshape(seconds, (-1, len(_CHOICES))), 0)
        own = [squares.mean((0, 2)), squares.var((0, 2)) / squares[:, 0].size / ranks.size, paces]
        squared, variance, paces = ranks.mean(own)
        total = float(ranks.mean(series.var()))
        if not squared.all():
            return USUAL_OVERRELAX
        rates = squared / np.maximum(4 * total - squared, squared) / paces
        errors = rates * np.sqrt(variance) / squared
        leads = rates - rates[0] - 2 * np.hypot(errors, errors[0])
        return _CHOICES[int(leads.argmax())] if leads.max() > 0 else USUAL_OVERRELAX
