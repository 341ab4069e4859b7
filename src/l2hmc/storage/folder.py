"""The run folder."""

import json
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from l2hmc.errors import StorageError
from l2hmc.storage import migrate
from l2hmc.storage.config_text import config_text, unescaped
from l2hmc.storage.files import explained, write_text
from l2hmc.storage.lock import locked
from l2hmc.storage.results import named_like_results

RECORD_FORMAT = 1  # of progress.json and provenance.json

_MAX_RECORD_BYTES = 2**24


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.log = path / "run.log"
        self.checkpoint = path / "checkpoint.h5"
        self.summary = path / "summary.json"
        self.progress = path / "progress.json"
        self.provenance = path / "provenance.json"
        self.signatures = path / ".signatures.json"
        self.plots = path / "plots"
        self.trackers = path / "trackers"

    def history(self, stage: str) -> Path:
        return self.path / stage / "history.h5"

    def gauge(self, stage: str) -> Path:
        return self.path / stage / "gauge"

    def results(self, stages: Collection[str]) -> list[Path]:
        """The files here that a new run with these stages could overwrite."""
        files = [self.checkpoint, self.config, self.summary, self.progress, self.provenance]
        with explained("read", self.path):
            found = [file for file in (*files, *map(self.history, stages)) if file.exists()]
            for stage in stages:
                found += islice(self.gauge(stage).glob("chain*-*"), 1)
            return found + named_like_results(self.path)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path)

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_text(self.config, config_text(config))

    def read_config(self) -> dict[str, Any]:
        try:
            return migrate.config(unescaped(dict(yaml.safe_load(read_small_file(self.config)))))
        except (yaml.YAMLError, TypeError, ValueError, RecursionError):
            raise StorageError(f"{self.config} is damaged") from None

    def read_progress(self) -> dict[str, Any]:
        config: dict[str, Any] = {}
        with suppress(StorageError):  # an analysis has none
            config = self.read_config()
        return migrate.progress(read_record(self.progress), config)

    def read_starts(self) -> list[dict[str, Any]]:
        """The entries of provenance.json."""
        return read_record(self.provenance).get("starts", []) if self.provenance.exists() else []

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.summary, json.dumps(summary, indent=2, allow_nan=False) + "\n")


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": RECORD_FORMAT, **record}, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_small_file(path))
        version = record.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise StorageError(f"{path} is damaged ({error}): restore or remove it") from None
    if version != RECORD_FORMAT:
        raise StorageError(f"{path} has format {version}, not {RECORD_FORMAT}: upgrade l2hmc")
    return record


def read_small_file(path: Path) -> bytes:
    with explained("read", path):
        if path.stat().st_size > _MAX_RECORD_BYTES:
            raise StorageError(f"{path} is larger than {_MAX_RECORD_BYTES} bytes")
        return path.read_bytes()
