"""The one loop, which every stage runs through."""

import logging
import time
from collections.abc import Callable

import numpy as np

from l2hmc.errors import Interrupted
from l2hmc.experiment.chains import Chains, Stepper
from l2hmc.experiment.display import Display
from l2hmc.experiment.ledger import Ledger
from l2hmc.experiment.stages import Stage
from l2hmc.storage.history import HistoryWriter, Row

_log = logging.getLogger(__name__)

# However large a checkpoint is, writing it takes no more than this share of the run.
_MAX_SAVING_SHARE = 0.05


class Loop:
    def __init__(
        self, stepper: Stepper, display: Display, check_signals: Callable[[], None]
    ) -> None:
        self._stepper, self._display, self.check_signals = stepper, display, check_signals

    def in_memory(self, stage: Stage) -> list[Row]:
        chains = self._stepper.observe(stage.start())
        rows: list[Row] = []
        with self._display.progress(stage.name, 0, stage.total) as report:
            for index in range(stage.total):
                self.check_signals()
                chains, row = stage.step(chains, index)
                rows += [row] if row else []
                report(index + 1, row)
        return rows

    def recorded(self, stage: Stage, ledger: Ledger, checkpoint_seconds: float) -> None:
        """Goes on from the ledger's progress, and leaves it saved."""
        progress, lattice = ledger.stages[stage.name], self._stepper.lattice
        if progress.step >= stage.total:
            return
        if progress.step:
            _log.info("%s: resuming at step %d of %d", stage.name, progress.step, stage.total)
        history = HistoryWriter(ledger.folder.history(stage.name), progress.rows, stage.attrs)

        def save(chains: Chains) -> float:
            """Rows first: a checkpoint never counts a row that is not on disk."""
            started = time.monotonic()
            history.flush()
            progress.rows = history.rows
            ledger.chains[stage.name] = lattice.links_to_numpy(chains.x)
            progress.notes["intQ"] = chains.observed["intQ"].tolist()
            ledger.save()
            now = time.monotonic()
            pause = max(checkpoint_seconds, (now - started) / _MAX_SAVING_SHARE)
            return now + pause * bool(checkpoint_seconds)

        started = time.perf_counter()
        x = lattice.links_from_numpy(ledger.chains[stage.name]) if progress.step else stage.start()
        chains = self._stepper.observe(x)
        if progress.step:  # the last flowed charge may be older than these links
            chains.observed["intQ"] = np.array(
                progress.notes["intQ"], chains.observed["intQ"].dtype
            )
        stage.warm_up(chains)
        setup = time.perf_counter() - started
        progress.notes["setup_seconds"] = progress.notes.get("setup_seconds", 0.0) + setup

        ledger.unsaved, due = True, time.monotonic() + checkpoint_seconds
        try:
            with self._display.progress(stage.name, progress.step, stage.total) as report:
                while progress.step < stage.total:
                    try:
                        self.check_signals()
                    except Interrupted:
                        save(chains)
                        ledger.unsaved = False
                        _log.info("%s: stopped after step %d", stage.name, progress.step)
                        raise
                    started = time.perf_counter()
                    chains, row = stage.step(chains, progress.step)
                    if progress.step >= stage.first_timed:
                        progress.seconds += time.perf_counter() - started
                    stage.export(chains, progress.step, ledger.folder)
                    progress.step += 1
                    if row:
                        history.append(row)
                    if progress.step == stage.total or history.full or time.monotonic() >= due:
                        due = save(chains)
                    report(progress.step, row)
            ledger.unsaved = False
        finally:
            history.close()
