"""The stage that measures one sampler."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from l2hmc.analysis.estimate import chain_mean
from l2hmc.analysis.flow import LEAST_SQUARED_CHARGE, expected_squared_charge
from l2hmc.build.samplers import Samplers
from l2hmc.configs.schema.config import Config
from l2hmc.distributed.parts import collected
from l2hmc.distributed.signals import abandonable
from l2hmc.errors import ConfigError
from l2hmc.runs.adaptive_draws import AdaptiveDraws
from l2hmc.runs.gauge_files import SavedDraw, run_name, save_configurations
from l2hmc.runs.stage import Stage, history_attrs
from l2hmc.samplers import Noise, State
from l2hmc.samplers.chains import Chains
from l2hmc.samplers.forgetting import has_forgotten
from l2hmc.samplers.starts import SETTLING_STEPS
from l2hmc.storage.columns import Row
from l2hmc.storage.folder import RunFolder
from l2hmc.storage.notes import StageNotes
from l2hmc.storage.scratch import on_disk

_log = logging.getLogger(__name__)

_THERMALISATION_POINTS = 100
_MOST_THERMALISING = 10  # times steps.therm, for replicas that remember their start


class Sampling(Stage):
    """Prepares a sampler, thermalises its chains, and then measures them with nothing adapting.

    `config` gives beta and the numbers of chains and draws. `notes` is what the checkpoint keeps
    of the stage. Links `x`, if given, are continued without thermalisation.
    """

    def __init__(
        self,
        samplers: Samplers,
        name: str,
        config: Config,
        notes: StageNotes,
        check_signals: Callable[[], None] = lambda: None,
        noise: Noise | None = None,
        x: np.ndarray | None = None,
    ) -> None:
        if not config.steps.test:
            raise ConfigError(
                "steps.test=0 leaves nothing to measure: raise it, or give eval_steps"
            )
        simulation = self._simulation = samplers.simulation
        self.name, self._config, self._notes, self._x = name, config, notes, x
        self._beta, self.nchains = config.annealing_schedule.beta_final, config.eval_chains
        own = simulation.ranks.share(self.nchains)
        self._noise, self._own = (noise or simulation.noise.at(name)).shared(own)
        self._fewest_thermalising = config.steps.therm if x is None else 0
        self.first_timed = self._fewest_thermalising + notes.get("more_thermalising", 0)
        self._draws = None
        adaptive = name in samplers.classes and samplers.classes[name].adaptive
        if config.steps.adaptive and config.group.abelian and adaptive:
            self._draws = AdaptiveDraws(config.steps.test, self.nchains, simulation.ranks, notes)
        self._count_steps()

        self._transition = samplers.prepare(name, self._beta, self.nchains, notes, check_signals)
        unsettled = simulation.starts.need_settling and not self._transition.settles
        self.settling = min(SETTLING_STEPS, self._fewest_thermalising // 2) if unsettled else 0
        self.columns = {**simulation.measurer.sampled_columns, **self._transition.statistics}
        settings = {key: a for key, a in notes.get("settings", {}).items() if key != "tuned"}
        notes["force_evals"] = self._transition.force_evals
        self.attrs = history_attrs(config) | {"beta": self._beta} | settings
        self.attrs |= simulation.measurer.attrs
        self.attrs |= {"force_evals": self._transition.force_evals} | notes.get("attrs", {})
        tabled = {n: c.long_name for n, c in self.columns.items() if c.tabled and not c.dims}
        notes["label"], notes["tabled"] = samplers.label(name), tabled
        notes.setdefault("run", run_name(config, notes))
        notes["saved_every"] = config.save_gauge.every

    def _count_steps(self) -> None:
        draws = self._draws.wanted if self._draws else self._config.steps.test
        self.total = self.first_timed + draws

    def start(self) -> State:
        simulation = self._simulation
        self._notes |= StageNotes(thermalisation=[], measuring_seconds=0.0, more_thermalising=0)
        if "rung" in self.columns:
            self._notes |= StageNotes(forgetting={}, forgot_start=self._config.start == "exact")
        self.first_timed = self._fewest_thermalising
        self._count_steps()
        if self._x is None:
            return self._started(simulation.starts.links(self._beta, self._own, self._noise))
        own = self._x[simulation.ranks.share(self.nchains)]
        return self._started(simulation.lattice.links_from_numpy(own))

    def _started(self, x: Any) -> State:
        with abandonable():
            return self._transition.start(State(x, {}), self._beta, self._noise.at("start"))

    def warm_up(self, chains: Chains) -> None:
        with abandonable():
            state, _ = self._transition.step(chains.state, self._beta, self._noise)
            self._simulation.measurer.measure(state.x)
            self._simulation.measurer.measure_occasional(state.x, 0, self._noise, self._own)

    def step(self, chains: Chains, index: int) -> tuple[Chains, Row | None]:
        simulation, noise = self._simulation, self._noise.at(index)
        draw, every = index - self.first_timed, self._config.flow.every
        watches = "rung" in self.columns and not self._notes.get("forgot_start")
        # The last flow of the thermalisation gives the first draw its dQint.
        flow = index >= self.settling and draw % every == 0 and (draw >= -every or watches)
        with abandonable():
            if index < self.settling:
                settled, _ = simulation.dynamics.settling.step(chains.state, self._beta, noise)
                if index == self.settling - 1:
                    simulation.starts.check(settled.x, noise.at("check"))
                state, statistics = self._started(settled.x), dict[str, np.ndarray]()
            else:
                state, statistics = self._transition.step(chains.state, self._beta, noise)
            updated = time.perf_counter()
            chains, row = chains.moved_to(state, simulation.measurer, flow)
            if draw >= 0:
                row |= simulation.measurer.measure_occasional(state.x, draw, noise, self._own)
            measuring = time.perf_counter() - updated
        if self._draws and draw >= 0:
            self._draws.add(row, draw + 1)
            self._count_steps()

        row = simulation.ranks.gather(row | statistics, self.nchains)
        if draw >= 0:
            if self._notes["measuring_seconds"] is not None:
                self._notes["measuring_seconds"] += measuring
            return chains, row
        if index % math.ceil(self.first_timed / _THERMALISATION_POINTS) == 0:
            self._notes["thermalisation"].append([draw, *map(float, chain_mean(row["plaqs"]))])
        if watches and flow:
            self._watch_replicas(row, is_last=draw == -every)
        return chains, None

    def _watch_replicas(self, row: Row, is_last: bool) -> None:
        """Thermalisation goes on while the replicas may remember the charge of their start."""
        config, notes, ranks = self._config, self._notes, self._simulation.ranks
        seen = notes.setdefault("forgetting", {})
        forgot = ranks.is_root and has_forgotten(seen, row["intQ"], row["rung"])
        if not is_last:
            return
        has_charge = True
        if "E" in row:
            flow = (float(np.mean(row["E"])), config.flow_time)
            square = expected_squared_charge(
                config.group, *flow, math.prod(config.dynamics.latvolume)
            )
            has_charge = square >= LEAST_SQUARED_CHARGE
        forgot, has_charge = ranks.broadcast([forgot, has_charge])  # rank 0 has all chains
        notes["forgot_start"], more = forgot, config.flow.every
        has_time = self.first_timed + more <= _MOST_THERMALISING * config.steps.therm
        if forgot or not (has_charge and has_time):
            del notes["forgetting"]
            return
        if self.first_timed == config.steps.therm:
            _log.info(
                "%s: thermalising on, until the replicas forget their first charge", self.name
            )
        notes["more_thermalising"] = notes.get("more_thermalising", 0) + more
        notes["thermalisation"] = [[draw - more, *rest] for draw, *rest in notes["thermalisation"]]
        self.first_timed += more
        self._count_steps()

    def export(self, chains: Chains, index: int, row: Row | None, folder: RunFolder) -> None:
        config, draw = self._config, index - self.first_timed
        if row and config.save_gauge.every and draw % config.save_gauge.every == 0:
            lattice, ranks = self._simulation.lattice, self._simulation.ranks
            x, partition = lattice.links_to_numpy(chains.state.x), lattice.geometry.partition
            with on_disk(folder.path) if partition else nullcontext():
                if partition and ranks.group:
                    x = collected(ranks.group, partition, x, 2, [slice(0, len(x))])
                if ranks.leads:
                    saved = SavedDraw(self.name, draw, row, self._notes)
                    save_configurations(folder, config, saved, x, self._noise.first_chain)
            self._simulation.ranks.wait()  # no checkpoint may count a file that is not yet written
