"""HMC with dynamical quarks as a sampler."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import xarray as xr

from l2hmc.configs.schema.base import plain
from l2hmc.samplers import winding
from l2hmc.samplers.built_in import Setup
from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.determinant import hops
from l2hmc.samplers.hmc.quark_dynamics import (
    SOLVER_COLUMNS,
    QuarkDynamics,
    QuarkSettings,
    Splitting,
)
from l2hmc.samplers.hmc.quark_tuning import LENGTH, Tuner
from l2hmc.samplers.hmc.sampler import HmcSampler, WindingSampler
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import Context, Transition

_log = logging.getLogger(__name__)


def quark_dynamics(setup: Setup) -> QuarkDynamics:
    assert isinstance(setup.dynamics, QuarkDynamics)
    return setup.dynamics


def hmc_settings(settings: Mapping[str, Any]) -> QuarkSettings:
    """Those among a sampler's settings that belong to its HMC."""
    return QuarkSettings._make(settings[name] for name in QuarkSettings._fields)


def failed_solves(history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]:
    failures = history.get("solver_failures")
    if failures is not None and failures.any() and not entry["failure"]:
        yield (
            f"a solve failed in {int((failures > 0).sum())} of {failures.size} draws. Those "
            "trajectories were rejected."
        )


class QuarkHmcSampler(HmcSampler):
    """A draw is one trajectory, followed by the run's winding hops."""

    settings_type: ClassVar[Callable[..., Any]] = dict
    keys = HmcSampler.keys | {name: f"hmc.{name}" for name in Splitting._fields}
    columns = TRAJECTORY_COLUMNS | SOLVER_COLUMNS | winding.COLUMNS
    needed_columns = ("solver_failures",)

    def given(self) -> dict[str, Any]:
        return plain(super().given())

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        setup, dynamics = self.setup, quark_dynamics(self.setup)
        own = {name: given[name] for name in self.keys}
        if None not in own.values() and "hops" not in given:
            return given
        tuner = Tuner(dynamics, setup.tuning, context, own)
        settings, splitting = tuner.settings(hops.LENGTH if "hops" in given else LENGTH)
        found = given | settings._asdict() | splitting._asdict()
        if "hops" not in given:
            return found
        seconds = tuner.seconds(settings, splitting)
        return found | {"hops": hops.best_count(dynamics, tuner.pilot, setup.ranks, seconds)}

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        usual, (masses, steps) = Splitting(), map(self.given().get, Splitting._fields[:2])
        count = len(steps) - 1 if steps else len(usual.masses if masses is None else masses)
        usual = usual._replace(
            masses=[0.3 * 2**n for n in range(count)], inner_steps=[0] * (count + 1)
        )
        return super().untuned(workable) | usual._asdict()

    def derived(self, settings: Any) -> dict[str, Any]:
        return {"length": settings["eps"] * settings["nleapfrog"]}

    def transition(self, settings: Any, context: Context) -> Transition:
        dynamics, own = quark_dynamics(self.setup), hmc_settings(settings)
        _log.info("%s: %s, step size %.4g, %d steps, masses %s", context.name, *own[:4])
        trajectory = placed(dynamics.unplaced(*own.parted()), dynamics.lattice)
        return Sequence(trajectory, self.setup.moves(context.beta, settings.get("hops", 0)))

    @classmethod
    def recognises(cls, history: xr.Dataset) -> bool:
        return "solver_failures" in history

    @classmethod
    def warnings(cls, history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]:
        return failed_solves(history, entry)


class QuarkWindingSampler(QuarkHmcSampler, WindingSampler):
    """Its hops are accepted on the exact determinant."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.hops(1)  # refuses a lattice that is too large for the determinant
