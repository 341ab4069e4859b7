"""Tempering on the boundary conditions as a sampler."""

import logging
from dataclasses import dataclass
from typing import Any

from l2hmc.samplers.pilot import Tuning
from l2hmc.samplers.protocol import Context, Sampler, Transition
from l2hmc.samplers.starts import SETTLING_STEPS
from l2hmc.samplers.tempering.boundary import BoundaryTempering, Settings
from l2hmc.samplers.tempering.tuning import Tuner

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TemperingSampler(Sampler):
    boundary: BoundaryTempering
    given: dict[str, Any]  # "replicas" and the fields of `Settings`, with None for the open ones
    tuning: Tuning
    most_replicas: int  # that the tuner may choose

    def prepare(self, context: Context) -> Transition:
        found = context.settings(self.given, lambda: self._tuned(context))
        _log.info(
            "%s: %d replicas, with a defect of side %d",
            *(context.name, found.pop("replicas"), found["defect"]),
        )
        thermalise = SETTLING_STEPS * self.tuning.starts.need_settling
        return self.boundary.transition(Settings(**found), thermalise)

    def _tuned(self, context: Context) -> dict[str, Any]:
        settings = Tuner(self.boundary, self.given, self.tuning, context, self.most_replicas).best()
        return {"replicas": len(settings.ladder), **settings._asdict()}
