"""The run folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from l2hmc.errors import StorageError
from l2hmc.storage.files import explained, write_text

STAGES = ("train", "eval", "hmc")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.log = path / "run.log"
        self.checkpoint = path / "checkpoint.h5"
        self.summary = path / "summary.json"
        self.plots = path / "plots"

    def history(self, stage: str) -> Path:
        return self.path / stage / "history.h5"

    def gauge(self, stage: str) -> Path:
        return self.path / stage / "gauge"

    def results(self) -> list[Path]:
        """The files here that a new run would overwrite."""
        files = [self.checkpoint, self.config, self.summary, *map(self.history, STAGES)]
        with explained("read", self.path):
            return [file for file in files if file.exists()]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its holder dies, so none goes stale."""
        lock = FileLock(self.path / ".lock", blocking=False)
        with explained("use the outdir", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise StorageError(
                    f"{self.path} is in use by another process: wait, or choose another outdir"
                ) from None
        try:
            yield
        finally:
            lock.release()

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.summary, json.dumps(summary, indent=2, allow_nan=False) + "\n")
