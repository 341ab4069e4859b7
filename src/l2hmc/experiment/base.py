"""The experiment that both twins share. docs/python.md describes its public members."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from l2hmc.build.flow_pilot import with_flow_time
from l2hmc.build.framework import Device, Framework
from l2hmc.build.registry import check_names, learned
from l2hmc.build.samplers import Samplers
from l2hmc.build.simulation import Simulation
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import replace
from l2hmc.configs.scripts.from_objects import Columns, as_config
from l2hmc.distributed.connect import connect, cores_for
from l2hmc.distributed.ranks import Ranks
from l2hmc.distributed.signals import deferred_signals
from l2hmc.errors import ConfigError
from l2hmc.experiment.display import Display
from l2hmc.experiment.profiling import profile
from l2hmc.experiment.trainer import (
    Trainer,
    checked_array,
    checked_beta,
    checked_links,
    hmc_changes,
)
from l2hmc.launch import detect
from l2hmc.network.custom import NativeModule
from l2hmc.network.learner import LearnerClass
from l2hmc.ops import Ops
from l2hmc.plugins.blocks import Extension
from l2hmc.preflight.memory import MemoryEstimate
from l2hmc.preflight.notices import disk_warnings, notices
from l2hmc.report.run import Run, title
from l2hmc.runs.interleaved_timing import time_interleaved
from l2hmc.runs.loop import Loop
from l2hmc.runs.progress import RunProgress
from l2hmc.runs.recording import is_chosen, unknown_columns
from l2hmc.runs.resuming import resolve
from l2hmc.runs.sampling import Sampling
from l2hmc.runs.train_calls import TrainCall, TrainCalls
from l2hmc.runs.training import TrainingStage
from l2hmc.storage.history import as_dataset, open_history
from l2hmc.storage.provenance import record_start
from l2hmc.trackers.callback import tracking

_log = logging.getLogger(__name__)

_HOOKS = ("on_start", "before_step", "after_step", "on_end")


class BaseExperiment(ABC):
    """One run. Making it writes nothing, and its folder is locked only while a stage runs."""

    _framework: str | None = None  # None: it runs on neither
    _learner_class: LearnerClass
    _native_module: type[NativeModule]

    def __init__(
        self,
        cfg: Config | Mapping[str, Any],
        build_networks: bool = True,
        keep: Columns = None,
        skip: Columns = None,
        *,
        ranks: Ranks | None = None,
    ) -> None:
        config = self._for_this_class(as_config(cfg, keep, skip))
        # Before the ranks meet, because their first message may start the framework.
        self._device = self._claim_device(config, detect().local_rank)
        ranks = self._ranks = ranks or connect(config)
        self.config, self._folder, loaded = resolve(config, ranks)
        self.outdir = self._folder.path
        memory = MemoryEstimate(self.config, ranks.launch.local_size, self._device)
        memory.check()
        cores = cores_for(config, ranks.launch)
        self._display = Display(self.config, quiet=not ranks.is_root)
        with self._display.logging_to(None):
            self.config = with_flow_time(self.config, cores, ranks)
        self.config._mark_in_use()
        learners = (self._learner_class, self._distributed_learner_class())
        ops = self._start_framework(cores)
        framework = Framework(ops, cores, *learners, self._native_module, self._device)
        kernels = ", with the CUDA kernels" * self._device.cuda_kernels
        self._placed = f"Computing on {ops.device_name}{kernels}: {self._device.reason}"
        with self._placement():
            simulation = self.simulation = Simulation(
                self.config, framework, ranks, memory, learned(self.config)
            )
            self.progress = RunProgress(simulation, self._folder)
            self.progress.refresh()
            # Everything that may fail is built or read now, before any work is done.
            if loaded and self.config.can_learn:
                simulation.load(loaded)
            if self.config.trains and build_networks:
                _ = simulation.learned
            if not self.progress.chains:
                simulation.noise.links(self.config.start, 0.0, 1)
            self.samplers = Samplers(simulation, build_networks)
        self.trainer = Trainer(simulation, self._placement)
        self._display.announce(list(disk_warnings(self.config, self._folder.path)))
        self._display.announce(notices(config, self.config, ranks.backend))
        self._display.announce(list(unknown_columns(config, simulation.measurer.sampled_columns)))
        self._measured: set[str] = set()
        self._train_calls = TrainCalls(self.config, self.progress)
        self._callbacks = {
            f"{index} {block['_target_']}": Extension("callbacks", block, *_HOOKS)
            for index, block in enumerate(self.config.callbacks)
            if ranks.is_root
        }

    def _for_this_class(self, config: Config) -> Config:
        """A script may hand any config to either twin, whose framework then counts."""
        check_names(config)
        if config.stages:
            raise ConfigError("a config with stages is several runs: give it to get_experiment")
        if self._framework in (None, config.framework):
            return config
        changed = replace(config, {"framework": self._framework})
        if "framework" in config._origin.typed:
            notice = f"framework={config.framework} has no effect on {self._framework}'s Experiment"
            changed._origin.notices += (notice,)
        return changed

    def __repr__(self) -> str:
        return f"<Experiment {title(self.progress.record())}, in {self.outdir}>"

    @staticmethod
    @abstractmethod
    def _claim_device(config: Config, local_rank: int) -> Device:
        """Picks this rank's device, and sets the framework up for it."""

    @abstractmethod
    def _start_framework(self, threads: int) -> Ops:
        """Sets the threads, and returns the operations on the device."""

    @abstractmethod
    def _trace(self, folder: Path, work: Callable[[], None]) -> dict[str, float]:
        """Writes the framework's own trace of `work`, and returns each operation's seconds."""

    def _distributed_learner_class(self) -> LearnerClass:
        """The learner of the weights that all ranks train together."""
        return self._learner_class

    def _placement(self) -> AbstractContextManager:
        """The scope in which new arrays land on the chosen device."""
        return nullcontext()

    def run(self) -> dict[str, Any]:
        """Trains, measures every sampler, and returns what summary.json holds."""
        config, heading = self.config, title(self.progress.record())
        with self._working() as loop:
            _log.info("%s, seed %d, in %s", heading, config.seed, self.outdir)
            _log.info("%s", self._placed)
            if self._ranks.backend:
                shared = f", of which {config.split} share each lattice" * (config.split > 1)
                _log.info(
                    "%d ranks, joined by %s%s", config.ranks or 1, self._ranks.backend, shared
                )
            if config.print_config:
                _log.info("%s", self._folder.config.read_text(encoding="utf-8"))
            if not self.progress.chains and (config.trains or "eval" in config.measured()):
                self.samplers.advise(loop.check_signals)
            if call := self._train_calls.current(config.trains):
                self._train(loop, call)
            for name in config.measured(bool(self.simulation.updates)):
                self._measure(loop, name)
            self._time_interleaved(loop)
            summary = self._write_results()
            self._display.closing_table(heading, summary)
        return summary

    def train(
        self,
        nera: int | None = None,
        nepoch: int | None = None,
        beta: float | Sequence[float] | Mapping[str, float] | None = None,
        x: ArrayLike | None = None,
    ) -> xr.Dataset:
        """Runs what is left of the training, and returns its whole history.

        With any argument it trains on for `nera` eras of `nepoch` steps, at one `beta` or at one
        for each era, from the links `x`. It then returns only those rows.
        """
        self.simulation.refuse_unlearnable()
        steered = any(argument is not None for argument in (nera, nepoch, beta, x))
        links = None if x is None else checked_links(self.simulation, x)
        with self._working() as loop:
            rows = slice(None)
            if steered:
                with self._train_calls.taking(nera, nepoch, beta, links) as call:
                    if call:
                        self._train(loop, call)
                rows = self._train_calls.latest_rows()
            elif call := self._train_calls.current(bool(self.config.steps.nera)):
                self._train(loop, call)
            self._write_results()
            return self._history("train", rows)

    def evaluate(
        self,
        job_type: str = "eval",
        beta: float | None = None,
        nchains: int | None = None,
        eval_steps: int | None = None,
        x: ArrayLike | None = None,
        eps: float | None = None,
        nleapfrog: int | None = None,
    ) -> xr.Dataset:
        """Measures a built-in sampler, or one of `samplers`, and returns its history.

        With no other argument this is the run's own stage, kept in its folder. With any, it is a
        fresh measurement that is only returned. Links `x` are continued without thermalisation.
        `eps` and `nleapfrog` are those of HMC, whose integrator is then leapfrog unless it is set.
        """
        if job_type not in self.samplers.names:
            self.samplers.refuse_without_quarks(job_type)
            raise ConfigError(
                f"evaluate({job_type!r}): use {' or '.join(map(repr, self.samplers.names))}"
            )
        samplers, of_hmc = self.samplers, hmc_changes(eps, nleapfrog)
        if of_hmc and job_type in ("hmc", "winding"):
            integrator = self.config.hmc.integrator or "leapfrog"
            samplers = samplers.with_keys(of_hmc | {"hmc.integrator": integrator})
        elif of_hmc:
            self._display.announce([f"eps and nleapfrog have no effect on evaluate({job_type!r})"])
        if all(a is None for a in (beta, nchains, eval_steps, x)) and samplers is self.samplers:
            with self._working() as loop:
                self._measure(loop, job_type)
                self._time_interleaved(loop)
                self._write_results()
                return self._history(job_type)

        if x is not None:
            x = checked_links(self.simulation, x)[:nchains]
            if nchains not in (None, len(x)):
                raise ConfigError(f"nchains={nchains}, but x holds only {len(x)} chains")
            nchains = len(x)
        given = {
            "annealing_schedule.beta_final": beta,
            "nchains": nchains,
            "steps.test": eval_steps,
        }
        changes = {key: value for key, value in given.items() if value is not None}
        config = replace(self.config, changes | {"steps.nera": 0, "annealing_schedule.betas": None})
        MemoryEstimate(config, self._ranks.launch.local_size, self._device).check()
        with self._working(recorded=False) as loop:
            noise = self.simulation.fresh_noise()
            stage = Sampling(samplers, job_type, config, {}, loop.check_signals, noise, x)
            return self._chosen(as_dataset(stage.columns, loop.in_memory(stage), stage.attrs))

    def propose(
        self, x: ArrayLike, v: ArrayLike, beta: float, forward: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The learned map, or its inverse: `(x, v, logdet)`, with no Metropolis step."""
        v = checked_array("v", v, self.simulation.lattice.momentum_shape)
        x = checked_links(self.simulation, x)
        if len(x) != len(v):
            raise ConfigError(f"x has {len(x)} chains, and v {len(v)}")
        with self._placement():
            return self.simulation.trained.transform(x, v, checked_beta(beta), forward)

    @contextmanager
    def _working(self, recorded: bool = True) -> Iterator[Loop]:
        """Holds the signals, the log and, for `recorded` work, the folder and the trackers."""
        with ExitStack() as stack:
            stack.enter_context(self._placement())
            self.samplers.refuse_inexact()
            check_signals = stack.enter_context(deferred_signals(self._ranks))
            writing = recorded and self._ranks.is_root
            if writing:
                stack.enter_context(self._folder.locked())
            if recorded:
                self.progress.verify()
            stack.enter_context(self._display.logging_to(self._folder.log if writing else None))
            if recorded:
                self.progress.open()
                self._record_start()
            self._tracking = stack.enter_context(tracking(self.config, self._folder, writing))
            profiler = partial(profile, self._trace, self.outdir, self._ranks.engine.rank)
            yield Loop(
                self.simulation, self.progress, self._display.progress, check_signals, profiler
            )

    def _record_start(self) -> None:
        ranks, device = self._ranks, self.simulation.lattice.ops.device_name
        if ranks.is_root:
            facts = {"framework": self.config.framework, "device": device}
            record_start(self._folder, **facts, ranks=ranks.engine.size, backend=ranks.backend)
        ranks.wait()

    def _train(self, loop: Loop, call: TrainCall) -> None:
        stage = TrainingStage(self.simulation, call)
        loop.recorded(stage, self._callbacks, self._tracking)
        self.simulation.learned.finish()

    def _measure(self, loop: Loop, name: str) -> None:
        self.progress.retire_stale_stages()
        self.progress.take_up_observables(name)
        notes = self.progress.stages[name].notes
        stage = Sampling(self.samplers, name, self.config, notes, loop.check_signals)
        loop.recorded(stage, self._callbacks, self._tracking)
        self._measured.add(name)

    def _time_interleaved(self, loop: Loop) -> None:
        self.progress.retire_stale_stages()
        names = {*self._measured, *self.config.measured(bool(self.simulation.updates))}
        time_interleaved(self.samplers, self.progress, names, loop.check_signals)

    def _write_results(self) -> dict[str, Any]:
        self.progress.retire_stale_stages()
        self.progress.save()
        summary = None
        if self._ranks.is_root:
            with Run(self.outdir, self.progress.record()) as run:
                run.save_results(self.config.figures)
                summary = run.summary
        summary = self._ranks.broadcast(summary)
        self._tracking.results(summary)
        return summary

    def _history(self, name: str, rows: slice = slice(None)) -> xr.Dataset:
        if not self.progress.stages[name].rows:
            return as_dataset({}, [], {})
        with open_history(self._folder.history(name)) as history:
            return self._chosen(history.isel(draw=rows)).load()

    def _chosen(self, history: xr.Dataset) -> xr.Dataset:
        return history.drop_vars(
            [name for name in history if not is_chosen(self.config, str(name))]
        )
