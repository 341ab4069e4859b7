"""The experiment that both twins share."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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
from l2hmc.dynamics.hmc import HmcSettings
from l2hmc.errors import ConfigError
from l2hmc.experiment.chains import Propose
from l2hmc.experiment.display import Display
from l2hmc.experiment.extensions import Extension
from l2hmc.experiment.learner import twin_learner
from l2hmc.experiment.ledger import Ledger
from l2hmc.experiment.loop import Loop
from l2hmc.experiment.model import LearnerClass
from l2hmc.experiment.origin import resolve
from l2hmc.experiment.pilot import choose_hmc
from l2hmc.experiment.resources import check_memory
from l2hmc.experiment.results import write_results
from l2hmc.experiment.signals import deferred_signals
from l2hmc.experiment.stages import Sampling, Stage
from l2hmc.experiment.tracking import tracking
from l2hmc.experiment.trainer import Trainer, checked_array, checked_beta
from l2hmc.experiment.training_stage import Training
from l2hmc.ops import Ops
from l2hmc.storage.files import explained
from l2hmc.storage.history import as_dataset, open_history
from l2hmc.storage.memory import keep_freed_memory

_log = logging.getLogger(__name__)

_HOOKS = ("on_start", "before_step", "after_step", "on_end")
_PROFILED_STEPS = 3


class BaseExperiment(ABC):
    """One run. Making it writes nothing; its folder is locked only while a stage runs."""

    def __init__(self, config: Config, ranks: Ranks | None = None) -> None:
        ranks = self._ranks = ranks or connect(config)
        self.config, self._folder, loaded = resolve(config, ranks)
        self.outdir = self._folder.path
        check_memory(self.config, ranks.launch.local_size)
        keep_freed_memory()
        cores = cores_for(config, ranks.launch)
        ops = self._start_framework(cores)
        with self._placement():
            self.trainer = Trainer(
                self.config, ops, cores, ranks, self._learner_class(), self._placement
            )
            if loaded:
                self.trainer.model.restore(loaded, with_optimizer=False)
            self._ledger = Ledger(self.trainer, self._folder)
            self._ledger.refresh()
            if not self._ledger.chains:  # a start that cannot be read should fail now, not later
                self.trainer.noise.links(self.config.start, 0.0, 1)
        self._display = Display(self.config, quiet=not ranks.is_root)
        self._callbacks = {
            f"{index} {block['_target_']}": Extension("callbacks", block, *_HOOKS)
            for index, block in enumerate(self.config.callbacks)
            if ranks.is_root
        }

    @abstractmethod
    def _start_framework(self, threads: int) -> Ops:
        """Sets the threads and picks the device."""

    @abstractmethod
    def _trace(self, folder: Path, work: Callable[[], None]) -> dict[str, float]:
        """Writes the framework's own trace of `work`, and returns each operation's seconds."""

    def _learner_class(self) -> LearnerClass:
        return twin_learner(self.config.framework).LEARNER

    def _placement(self) -> AbstractContextManager:
        """The scope in which new arrays land on the chosen device."""
        return nullcontext()

    def run(self) -> dict[str, Any]:
        """Trains, measures the learned sampler and HMC, and returns what summary.json holds."""
        config, heading = self.config, title(self._ledger.record())
        with self._working() as loop:
            _log.info("%s, seed %d, in %s", heading, config.seed, self.outdir)
            if self._ranks.backend:
                _log.info("%d ranks, joined by %s", self._ranks.size, self._ranks.backend)
            if config.print_config:
                _log.info("%s", self._folder.config.read_text(encoding="utf-8"))
            self._train(loop)
            for name in config.measured(bool(self.trainer.model.updates)):
                self._measure(loop, name)
            summary = self._write_results()
            self._display.closing_table(heading, summary)
        return summary

    def train(self) -> xr.Dataset:
        """Runs what is left of the training, and returns its whole history."""
        with self._working() as loop:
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
        """Measures the learned sampler ("eval"), HMC ("hmc"), or HMC with a hop ("winding").

        With no other argument this is the run's own stage, kept in its folder. With any, it is a
        fresh measurement that is only returned. Links `x` are continued without thermalisation.
        """
        if job_type not in ("eval", "hmc") and not (job_type == "winding" and self.config.can_wind):
            raise ConfigError(f"evaluate({job_type!r}): use 'eval' or 'hmc', or in U(1) 'winding'")
        if beta is None and nchains is None and eval_steps is None and x is None:
            with self._working() as loop:
                self._measure(loop, job_type)
                self._write_results()
                return self._history(job_type)

        if x is not None:
            x = self.trainer.checked_links(x)[:nchains]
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
            notes: dict[str, Any] = {}
            stage = self._sampling(loop, job_type, config, notes, x, fresh=True)
            return as_dataset(loop.in_memory(stage), stage.attrs)

    def propose(
        self, x: ArrayLike, v: ArrayLike, beta: float, forward: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The learned map, or its inverse: `(x, v, logdet)`, with no Metropolis step."""
        lattice, layers = self.trainer.lattice, self.trainer.sampler.layers
        momenta = checked_array("v", v, lattice.momentum_shape)
        with self._placement():
            links = self.trainer.links(x)
            if lattice.nchains(links) != len(momenta):
                raise ConfigError(f"x has {lattice.nchains(links)} chains, and v {len(momenta)}")
            proposal = layers.run(
                layers.plan(self.trainer.model.weights(), forward),
                links,
                lattice.momenta_from_numpy(momenta),
                lattice.ops.asarray(checked_beta(beta), "float64"),
                forward,
                {},
            )
        return (
            lattice.links_to_numpy(proposal.x),
            lattice.momenta_to_numpy(proposal.v),
            lattice.ops.to_numpy(proposal.logdet).copy(),
        )

    @contextmanager
    def _working(self, recorded: bool = True) -> Iterator[Loop]:
        with ExitStack() as stack:
            stack.enter_context(self._placement())
            check_signals = stack.enter_context(deferred_signals(self._ranks))
            writing = recorded and self._ranks.is_root
            if writing:
                stack.enter_context(self._folder.locked())
            if recorded:
                self._ledger.open()
            stack.enter_context(self._display.logging_to(self._folder.log if writing else None))
            self._tracking = stack.enter_context(tracking(self.config, self._folder, writing))
            yield Loop(self.trainer, self._ledger, self._display, check_signals, self._profile)

    def _train(self, loop: Loop) -> None:
        stage = Training(self.trainer, self._ledger.stages["train"].notes)
        loop.recorded(stage, self._callbacks, self._tracking)
        self.trainer.model.finish()

    def _profile(self, stage: Stage, step: Callable[[], None]) -> None:
        """Of steps that change nothing, so that the run's own are neither slowed nor altered."""
        folder, times = self.outdir / "profile" / stage.name, []
        folder = folder if self._ranks.is_root else folder / f"rank{self._ranks.rank}"

        def work() -> None:
            for _ in range(_PROFILED_STEPS):
                started = time.perf_counter()
                step()
                times.append(time.perf_counter() - started)

        with explained("write", folder):
            folder.mkdir(parents=True, exist_ok=True)
            seconds = self._trace(folder, work)
        _log.info("%s: %.3g ms a step, traced in %s", stage.name, 1e3 * np.mean(times), folder)
        for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:8]:
            _log.info("  %5.1f%%  %s", 100 * seconds[name] / sum(times), name[:80])

    def _measure(self, loop: Loop, name: str) -> None:
        self._ledger.retire_stale_evaluation()
        stage = self._sampling(loop, name, self.config, self._ledger.stages[name].notes)
        loop.recorded(stage, self._callbacks, self._tracking)

    def _sampling(
        self,
        loop: Loop,
        name: str,
        config: Config,
        notes: dict[str, Any],
        x: np.ndarray | None = None,
        fresh: bool = False,
    ) -> Sampling:
        """HMC is tuned unless `notes` hold its settings; what is chosen goes into them."""
        trainer, nchains = self.trainer, config.eval_chains
        beta = config.annealing_schedule.beta_final
        if not config.steps.test:
            raise ConfigError(
                "steps.test=0 leaves nothing to measure: raise it, or give eval_steps"
            )
        propose: Propose
        attrs = {}
        if name != "eval":
            if "settings" not in notes:
                notes["settings"] = choose_hmc(trainer, beta, nchains, loop.check_signals, name)
            settings = HmcSettings(*(notes["settings"][field] for field in HmcSettings._fields))
            _log.info("%s: %s, step size %.4g, %d steps", name, *settings)
            propose, attrs = trainer.stepper.hmc(settings), settings._asdict()
            notes["force_evals"] = settings.force_evals
        else:
            propose = trainer.stepper.learned(trainer.model.weights())
            notes["force_evals"] = trainer.sampler.force_evals
        noise = trainer.fresh_noise() if fresh else trainer.noise.at(name)
        stage = Sampling(trainer, name, propose, noise, beta, nchains, config.steps.test, x, notes)
        stage.attrs |= attrs | {"force_evals": notes["force_evals"]}
        return stage

    def _write_results(self) -> dict[str, Any]:
        self._ledger.retire_stale_evaluation()
        self._ledger.save()
        summary = self._ranks.broadcast(self._ranks.is_root and write_results(self._ledger))
        self._tracking.results(summary)
        return summary

    def _history(self, name: str) -> xr.Dataset:
        if not self._ledger.stages[name].rows:
            return as_dataset([], {})
        with open_history(self._folder.history(name)) as history:
            return history.load()
