"""Tempering on the boundary conditions as a sampler."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import xarray as xr

from l2hmc.analysis.replicas import is_tempered
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.samplers import MOST_REPLICAS
from l2hmc.figures import Shown
from l2hmc.samplers import replicas
from l2hmc.samplers.built_in import BuiltIn, Setup
from l2hmc.samplers.hmc.quark_sampler import (
    QuarkHmcSampler,
    failed_solves,
    hmc_settings,
    quark_dynamics,
)
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import Context, Transition
from l2hmc.samplers.starts import SETTLING_STEPS
from l2hmc.samplers.tempering import quarks
from l2hmc.samplers.tempering.boundary import BoundaryTempering, Settings
from l2hmc.samplers.tempering.tuning import Tuner

_log = logging.getLogger(__name__)

_COPIES_A_REPLICA = 4  # the state before and after a step, and its conversion for a checkpoint
_USUAL_REPLICAS = 16


class TemperingSampler(BuiltIn[Settings]):
    label = "tempering"
    keys = {name: f"tempering.{name}" for name in ("replicas", *Settings._fields)}  # noqa: RUF012
    clocked, draw_length = tuple(keys), "cycles"
    # Hundreds of chains with a user's many replicas would take too long.
    check_keys = dict.fromkeys(keys.values())
    columns, needed_columns = replicas.COLUMNS, tuple(replicas.COLUMNS)
    adaptive = False  # most of its jumps are swaps
    why_cpu: ClassVar[str | None] = "most of tempering runs on the CPU"

    @staticmethod
    def settings_type(**settings: Any) -> Any:
        return Settings._make(settings[name] for name in Settings._fields)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._boundary = BoundaryTempering(setup.action)

    def given(self) -> dict[str, Any]:
        ladder = self.setup.config.tempering.ladder
        return super().given() | (
            {"ladder": list(ladder), "replicas": len(ladder)} if ladder else {}
        )

    def _tuner(self, context: Context, given: dict[str, Any]) -> Tuner:
        tuning = self.setup.tuning._replace(seconds=self.setup.config.tempering.tune_seconds)
        fitting = int(self.setup.spare_copies() / _COPIES_A_REPLICA)
        most = min(max(fitting, _USUAL_REPLICAS), MOST_REPLICAS)
        return Tuner(self._boundary, given, tuning, context, most)

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        settings = self._tuner(context, given).best()
        return {"replicas": len(settings.ladder), **settings._asdict()}

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        """Rungs this close swap often, so a fault in any reaches rung 0 within a few steps."""
        return {"replicas": 4, "defect": 2, "ladder": [1, 0.85, 0.7, 0.55], "local": 4, "cycles": 1}

    def transition(self, settings: Settings, context: Context) -> Transition:
        sizes = (len(settings.ladder), settings.defect)
        _log.info("%s: %d replicas, with a defect of side %d", context.name, *sizes)
        return self._boundary.transition(settings, SETTLING_STEPS * self.setup.starts.need_settling)

    @classmethod
    def needs_framework(cls, config: Config) -> bool:
        return False

    @classmethod
    def copies(cls, config: Config) -> float:
        """An open number of replicas counts as the usual one. The tuner picks one that fits."""
        given = config.tempering.replicas or len(config.tempering.ladder or ())
        return _COPIES_A_REPLICA * (given or _USUAL_REPLICAS * ("tempering" in config.measured()))

    @classmethod
    def doubts(cls, config: Config) -> Iterator[str]:
        if "tempering" in config.measured() and config.start != "exact":
            yield "tempering thermalises until its replicas have forgotten their first charge"

    @classmethod
    def recognises(cls, history: xr.Dataset) -> bool:
        return is_tempered(history)

    @classmethod
    def figures(cls, shown: Shown) -> list[partial]:
        from l2hmc.samplers.tempering.figures import replica_paths, swaps

        return [partial(swaps, shown), partial(replica_paths, shown)]

    @classmethod
    def warnings(cls, history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]:
        yield from replicas.too_few_round_trips(history, entry)
        yield from failed_solves(history, entry)


class QuarkTemperingSampler(TemperingSampler):
    """Its ladder is found without the quarks, which hardly change the rates of the swaps."""

    keys = TemperingSampler.keys | QuarkHmcSampler.keys
    columns, needed_columns = quarks.COLUMNS, (*replicas.COLUMNS, "solver_failures")
    why_cpu = None

    @staticmethod
    def settings_type(**settings: Any) -> Any:
        return TemperingSampler.settings_type(**settings), hmc_settings(settings)

    def given(self) -> dict[str, Any]:
        given = super().given() | QuarkHmcSampler(self.setup).given()
        usual = {"local": quarks.USUAL_ROUNDS, "cycles": 1}
        return given | {name: given[name] or count for name, count in usual.items()}

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        side, ladder = given["defect"], given["ladder"]
        if not (side and ladder):
            side, ladder = self._tuner(context, given).for_trajectories()
        found = {"defect": side, "ladder": ladder, "replicas": len(ladder)}
        return QuarkHmcSampler(self.setup).tuned(context, given) | found

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        ladder = {"replicas": 2, "defect": 2, "ladder": [1, 0.8]}
        return QuarkHmcSampler(self.setup).untuned(workable) | ladder

    def transition(self, settings: Any, context: Context) -> Transition:
        dynamics, sizes = quark_dynamics(self.setup), (len(settings[0].ladder), settings[0].defect)
        _log.info("%s: %d replicas, with a defect of side %d", context.name, *sizes)
        return placed(quarks.QuarkTempering(dynamics, *settings), dynamics.lattice)
