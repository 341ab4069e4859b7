"""The one loop, which every stage runs through, and the callbacks that it always has."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from l2hmc.build.simulation import Simulation
from l2hmc.callbacks import Callback, StageInfo
from l2hmc.errors import Abandoned, Interrupted
from l2hmc.runs.progress import RunProgress, StageProgress
from l2hmc.runs.recording import recorded_columns
from l2hmc.runs.stage import Stage
from l2hmc.samplers.chains import Chains
from l2hmc.storage.columns import Row
from l2hmc.storage.history import HistoryWriter

_log = logging.getLogger(__name__)

# However large a checkpoint is, writing it takes no more than this share of the run.
_MAX_SAVING_SHARE = 0.05

# (stage, steps done, total) -> a function of the steps done, their present total, and the last row
ProgressDisplay = Callable[[str, int, int], AbstractContextManager[Callable[..., None]]]


class Timing(Callback):
    """Times the steps alone: it runs last before each step, and first after it."""

    def __init__(self, progress: StageProgress, timed: Stage) -> None:
        self._progress, self._timed = progress, timed

    def before_step(self, stage: StageInfo) -> None:
        self._started = time.perf_counter()

    def after_step(self, stage: StageInfo, row: Row | None) -> None:
        if stage.step > self._timed.first_timed:
            self._progress.seconds += time.perf_counter() - self._started


class AfterStep(Callback):
    def __init__(self, action: Callable[[int, Row | None], None]) -> None:
        self._action = action

    def after_step(self, stage: StageInfo, row: Row | None) -> None:
        self._action(stage.step, row)


class Checkpoints(Callback):
    def __init__(
        self, run: RunProgress, history: HistoryWriter | None, keep: Callable[[], None]
    ) -> None:
        """`keep` hands the chains to `run` before each save. Only rank 0 has a `history`."""
        self._run, self._history, self._keep = run, history, keep

    def on_start(self, stage: StageInfo) -> None:
        self._run.unsaved = True
        self._rows = self._run.stages[stage.name].rows
        self._due = time.monotonic() + stage.config.checkpoint_seconds

    def after_step(self, stage: StageInfo, row: Row | None) -> None:
        self._rows += bool(row)
        if self._history and row:
            self._history.append(row)
        due = bool(self._history) and time.monotonic() >= self._due
        if stage.step < stage.total and self._run.ranks.any(due):
            self._save(stage)

    def on_end(self, stage: StageInfo) -> None:
        self._save(stage)
        self._run.unsaved = False

    def _save(self, stage: StageInfo) -> None:
        """Writes the rows first, so that a checkpoint never counts a row that is not on disk."""
        started, progress = time.monotonic(), self._run.stages[stage.name]
        if self._history:
            self._history.flush()
        progress.step, progress.total, progress.rows = stage.step, stage.total, self._rows
        self._keep()
        self._run.save()
        now, interval = time.monotonic(), stage.config.checkpoint_seconds
        self._due = now + (interval and max(interval, (now - started) / _MAX_SAVING_SHARE))


class Loop:
    def __init__(
        self,
        simulation: Simulation,
        run: RunProgress,
        show_progress: ProgressDisplay,
        check_signals: Callable[[], None],
        profile: Callable[[str, Callable[[], None]], None],
    ) -> None:
        self._simulation, self._run, self._show_progress = simulation, run, show_progress
        self.check_signals, self._profile = check_signals, profile

    def in_memory(self, stage: Stage) -> list[Row]:
        """Runs a stage that is not stored, and returns its rows."""
        self._chains = Chains.at(stage.start(), self._simulation.measurer)
        rows: list[Row] = []
        self._drive(stage, 0, [AfterStep(lambda _, row: rows.extend([row] if row else []))])
        return rows

    def recorded(self, stage: Stage, extensions: Mapping[str, Any], tracking: Callback) -> None:
        """Runs what is left of a stage, with its history, checkpoints and callbacks."""
        run, lattice = self._run, self._simulation.lattice
        progress = run.stages[stage.name]
        if progress.step >= stage.total:
            return
        for label, extension in extensions.items():
            extension.target.state = progress.notes.setdefault("callbacks", {}).setdefault(
                label, {}
            )

        def keep_chains() -> None:
            progress.chains = stage.nchains
            run.chains[stage.name] = self._chains.stored(lattice)

        def export(done: int, row: Row | None) -> None:
            stage.export(self._chains, done - 1, row, run.folder)

        with self._history(stage, progress) as history:
            self._take_up(stage, progress)
            callbacks = [
                Timing(progress, stage),
                AfterStep(export),
                *extensions.values(),
                tracking,
            ]
            self._drive(stage, progress.step, [*callbacks, Checkpoints(run, history, keep_chains)])

    @contextmanager
    def _history(self, stage: Stage, progress: StageProgress) -> Iterator[HistoryWriter | None]:
        if not self._run.ranks.is_root:
            yield None
            return
        columns = recorded_columns(self._simulation.config, stage.name, stage.columns)
        path = self._run.folder.history(stage.name)
        history = HistoryWriter(path, progress.rows, columns, stage.attrs)
        try:
            yield history
        finally:
            history.close()

    def _take_up(self, stage: Stage, progress: StageProgress) -> None:
        """Starts or resumes the stage's chains, and compiles its step."""
        started, simulation = time.perf_counter(), self._simulation
        if progress.step and progress.step != stage.restarts_at:
            _log.info("%s: resuming at step %d of %d", stage.name, progress.step, stage.total)
            kept = self._run.chains[stage.name]
            self._chains = Chains.restored(kept, simulation.lattice, simulation.measurer)
        else:
            self._chains = Chains.at(stage.start(), simulation.measurer)
        stage.warm_up(self._chains)
        setup = time.perf_counter() - started
        progress.notes["setup_seconds"] = progress.notes.get("setup_seconds", 0.0) + setup
        if simulation.config.profile:
            self._profile(stage.name, lambda: stage.warm_up(self._chains))

    def _drive(self, stage: Stage, done: int, callbacks: Sequence[Callback]) -> None:
        info = StageInfo(
            stage.name, done, stage.total, self._run.folder.path, self._simulation.config
        )
        stop: Interrupted | None = None
        with self._show_progress(stage.name, done, stage.total) as report:
            callbacks = [*callbacks, AfterStep(lambda step, row: report(step, info.total, row))]
            for callback in callbacks:
                callback.on_start(info)
            while info.step < info.total:
                try:
                    self.check_signals()
                except Interrupted as signal:
                    stop = signal
                    break
                for callback in reversed(callbacks):
                    callback.before_step(info)
                try:
                    self._chains, row = stage.step(self._chains, info.step)
                except Abandoned as signal:
                    stop = signal
                    break
                info.step, info.total = info.step + 1, stage.total
                for callback in callbacks:
                    callback.after_step(info, row)
            for callback in callbacks:
                callback.on_end(info)
        if stop:
            _log.info("%s: stopped after step %d", stage.name, info.step)
            raise stop
