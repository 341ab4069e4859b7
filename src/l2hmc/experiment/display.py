"""The terminal and run.log."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from l2hmc.analysis.table import closing_text
from l2hmc.configs.schema.config import Config
from l2hmc.countdown import Countdown
from l2hmc.storage.files import explained

_log = logging.getLogger("l2hmc")

_WIDTH_IN_A_FILE = 140
_SHOWN = {"beta": "beta", "loss": "loss", "acc": "acc", "dQint": "|dQ|", "plaqs": "plaq"}


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "progress", False) and self._console.is_terminal:
            return
        warning = record.levelno >= logging.WARNING
        text = Text(("Warning: " if warning else "") + record.getMessage(), "yellow" * warning)
        self._console.print(text, soft_wrap=True)


class _LogFile(logging.FileHandler):
    """Ignores write errors. A full disk is reported once, when a checkpoint fails."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        try:
            super().close()
        except OSError:
            return


class Display:
    def __init__(self, config: Config, quiet: bool) -> None:
        self._config = config
        self._console = Console(width=config.width, highlight=False, quiet=quiet)
        self._not_in_the_file: list[str] = []

    def announce(self, warnings_on_settings: list[str]) -> None:
        """Shows them now, and writes them into run.log once that is opened."""
        if not self._console.quiet:
            self._not_in_the_file += warnings_on_settings
            with self.logging_to(None):
                for line in warnings_on_settings:
                    _log.warning("%s", line)

    @contextmanager
    def logging_to(self, path: Path | None) -> Iterator[None]:
        handlers: list[logging.Handler] = []
        if path:
            with explained("write", path):
                handlers.append(_LogFile(path, encoding="utf-8", errors="backslashreplace"))
            handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            while self._not_in_the_file:
                record = {"msg": self._not_in_the_file.pop(0), "levelname": "WARNING"}
                handlers[-1].handle(logging.makeLogRecord(record))
        with ExitStack() as stack:
            stack.callback(_log.setLevel, _log.level)
            _log.setLevel(logging.DEBUG if self._config.debug_mode else logging.INFO)
            for handler in (*handlers, _ConsoleHandler(self._console)):
                _log.addHandler(handler)
                stack.callback(handler.close)
                stack.callback(_log.removeHandler, handler)
            if self._config.ignore_warnings:
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            yield

    @contextmanager
    def progress(self, name: str, done: int, total: int) -> Iterator[Callable[..., None]]:
        """Yields a function of the steps done, their present total, and the last one's row."""
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        status = TextColumn("{task.fields[status]}", markup=False)
        live = self._console.is_terminal or self._console.is_jupyter
        bar = Progress(
            *columns, status, console=self._console, auto_refresh=False, disable=not live
        )
        task = bar.add_task(name, completed=done, total=total, status="")
        shown, latest, countdown = 0.0, None, Countdown(name, done)

        def report(done: int, total: int, row: Mapping[str, Any] | None) -> None:
            nonlocal shown, latest
            row = latest = row or latest  # with steps.log, most steps have none
            if countdown.is_due() or done % self._config.steps.print == 0 or done == total:
                left = [f"({countdown.time_left(done, total)})"] * (done < total)
                line = " ".join(filter(None, [name, f"{done}/{total}", _status(row), *left]))
                _log.info("%s", line, extra={"progress": True})
            if live and (bar.get_time() > shown + 0.2 or done == total):
                bar.update(task, completed=done, total=total, status=_status(row), refresh=True)
                shown = bar.get_time()

        with bar if live else ExitStack():
            yield report

    def closing_table(self, title: str, summary: Mapping[str, Any]) -> None:
        width = self._console.width if self._console.is_terminal else self._config.width
        text = "\n" + closing_text(title, summary, width or _WIDTH_IN_A_FILE)
        _log.info("%s", text if self._console.encoding == "utf-8" else text.replace("─", "-"))
        for warning in summary["warnings"]:
            _log.warning("%s", warning)


def _status(row: Mapping[str, Any] | None) -> str:
    values = row or {}
    return " ".join(
        f"{label}={np.mean(values[k]):.4g}"
        for k, label in _SHOWN.items()
        if k in values and not np.isnan(values[k]).all()
    )
