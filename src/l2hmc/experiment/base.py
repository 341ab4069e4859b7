"""The experiment that both twins share. docs/python.md describes its public members."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from l2hmc.analysis.run import title
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.distributed.connect import connect, cores_for
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.experiment.trainer import Trainer, checked_array, checked_beta, checked_links
from l2hmc.network.custom import NativeModule
from l2hmc.network.learner import LearnerClass
from l2hmc.ops import Ops
from l2hmc.runs.builder import Framework
from l2hmc.runs.display import Display
from l2hmc.runs.extensions import Extension
from l2hmc.runs.loop import Loop
from l2hmc.runs.memory import check_memory
from l2hmc.runs.profiling import profile
from l2hmc.runs.progress import RunProgress
from l2hmc.runs.registry import Samplers
from l2hmc.runs.resuming import resolve
from l2hmc.runs.signals import deferred_signals
from l2hmc.runs.simulation import Simulation
from l2hmc.runs.stages import Sampling, training_stage
from l2hmc.runs.tracking import tracking
from l2hmc.storage.history import as_dataset, open_history

_log = logging.getLogger(__name__)

_HOOKS = ("on_start", "before_step", "after_step", "on_end")


class BaseExperiment(ABC):
    """One run. Making it writes nothing, and its folder is locked only while a stage runs."""

    _learner_class: LearnerClass
    _native_module: Callable[..., NativeModule]

    def __init__(self, config: Config, ranks: Ranks | None = None) -> None:
        ranks = self._ranks = ranks or connect(config)
        self.config, self._folder, loaded = resolve(config, ranks)
        self.outdir = self._folder.path
        check_memory(self.config, ranks.launch.local_size)
        cores = cores_for(config, ranks.launch)
        learners = (self._learner_class, self._distributed_learner_class())
        framework = Framework(self._start_framework(cores), cores, *learners, self._native_module)
        with self._placement():
            simulation = self._simulation = Simulation(self.config, framework, ranks)
            self._progress = RunProgress(simulation, self._folder)
            self._progress.refresh()
            # Everything that may fail is built or read now, before any work is done.
            if loaded:
                simulation.load(loaded)
            if self.config.trains:
                _ = simulation.learned
            if not self._progress.chains:
                simulation.noise.links(self.config.start, 0.0, 1)
            self._samplers = Samplers(simulation)
        self.trainer = Trainer(simulation, self._placement)
        self._display = Display(self.config, quiet=not ranks.is_root)
        self._callbacks = {
            f"{index} {block['_target_']}": Extension("callbacks", block, *_HOOKS)
            for index, block in enumerate(self.config.callbacks)
            if ranks.is_root
        }

    def __repr__(self) -> str:
        return f"<Experiment {title(self._progress.record())}, in {self.outdir}>"

    @abstractmethod
    def _start_framework(self, threads: int) -> Ops:
        """Sets the threads and picks the device."""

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
        config, heading = self.config, title(self._progress.record())
        with self._working() as loop:
            _log.info("%s, seed %d, in %s", heading, config.seed, self.outdir)
            if self._ranks.backend:
                _log.info("%d ranks, joined by %s", self._ranks.size, self._ranks.backend)
            if config.print_config:
                _log.info("%s", self._folder.config.read_text(encoding="utf-8"))
            if config.trains:
                self._train(loop)
            elif config.steps.nera:
                _log.info("train: left out despite steps.nera, because samplers has no eval")
            for name in config.measured(bool(self._simulation.updates)):
                self._measure(loop, name)
            summary = self._write_results()
            self._display.closing_table(heading, summary)
        return summary

    def train(self) -> xr.Dataset:
        """Runs what is left of the training, and returns its whole history."""
        with self._working() as loop:
            if self.config.steps.nera:
                self._train(loop)
            self._write_results()
            return self._history("train")

    def evaluate(
        self,
        job_type: str = "eval",
        beta: float | None = None,
        nchains: int | None = None,
        eval_steps: int | None = None,
        x: ArrayLike | None = None,
    ) -> xr.Dataset:
        """Measures a built-in sampler, or one of `samplers`, and returns its history.

        With no other argument this is the run's own stage, kept in its folder. With any, it is a
        fresh measurement that is only returned. Links `x` are continued without thermalisation.
        """
        if job_type not in self._samplers.names:
            raise ConfigError(
                f"evaluate({job_type!r}): use {' or '.join(map(repr, self._samplers.names))}"
            )
        if beta is None and nchains is None and eval_steps is None and x is None:
            with self._working() as loop:
                self._measure(loop, job_type)
                self._write_results()
                return self._history(job_type)

        if x is not None:
            x = checked_links(self._simulation, x)[:nchains]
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
        check_memory(config, self._ranks.launch.local_size)
        with self._working(recorded=False) as loop:
            noise = self._simulation.fresh_noise()
            stage = Sampling(self._samplers, job_type, config, {}, loop.check_signals, noise, x)
            return as_dataset(stage.columns, loop.in_memory(stage), stage.attrs)

    def propose(
        self, x: ArrayLike, v: ArrayLike, beta: float, forward: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The learned map, or its inverse: `(x, v, logdet)`, with no Metropolis step."""
        v = checked_array("v", v, self._simulation.lattice.momentum_shape)
        x = checked_links(self._simulation, x)
        if len(x) != len(v):
            raise ConfigError(f"x has {len(x)} chains, and v {len(v)}")
        with self._placement():
            return self._simulation.trained.transform(x, v, checked_beta(beta), forward)

    @contextmanager
    def _working(self, recorded: bool = True) -> Iterator[Loop]:
        """Holds the signals, the log and, for `recorded` work, the folder and the trackers."""
        with ExitStack() as stack:
            stack.enter_context(self._placement())
            check_signals = stack.enter_context(deferred_signals(self._ranks))
            writing = recorded and self._ranks.is_root
            if writing:
                stack.enter_context(self._folder.locked())
            if recorded:
                self._progress.open()
            stack.enter_context(self._display.logging_to(self._folder.log if writing else None))
            self._tracking = stack.enter_context(tracking(self.config, self._folder, writing))
            profiler = partial(profile, self._trace, self.outdir, self._ranks.rank)
            yield Loop(self._simulation, self._progress, self._display, check_signals, profiler)

    def _train(self, loop: Loop) -> None:
        stage = training_stage(self._simulation, self._progress.stages["train"].notes)
        loop.recorded(stage, self._callbacks, self._tracking)
        self._simulation.learned.finish()

    def _measure(self, loop: Loop, name: str) -> None:
        self._progress.retire_stale_stages()
        notes = self._progress.stages[name].notes
        stage = Sampling(self._samplers, name, self.config, notes, loop.check_signals)
        loop.recorded(stage, self._callbacks, self._tracking)

    def _write_results(self) -> dict[str, Any]:
        self._progress.retire_stale_stages()
        self._progress.save()
        summary = self._ranks.broadcast(self._ranks.is_root and self._progress.write_results())
        self._tracking.results(summary)
        return summary

    def _history(self, name: str) -> xr.Dataset:
        if not self._progress.stages[name].rows:
            return as_dataset({}, [], {})
        with open_history(self._folder.history(name)) as history:
            return history.load()
