"""Training that a script steers with arguments of `train`. Each call adds a course to the stage."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.base import plain
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import BETAS, FIRST_BETA, LAST_BETA, replace
from l2hmc.errors import ConfigError
from l2hmc.runs.progress import RunProgress

_log = logging.getLogger(__name__)


class Course(NamedTuple):
    """A stretch of the training stage with its own eras and betas."""

    config: Config
    notes: dict[str, Any]  # what its rules remember
    first: int = 0  # the step of the stage at which it begins
    x: np.ndarray | None = None  # the first links of all chains, if they were given


def _changes(nera: int | None, nepoch: int | None, beta: Any) -> dict[str, Any]:
    """The keys that these arguments of `train` stand for."""
    changes: dict[str, Any] = {}
    if isinstance(beta := plain(beta), Mapping):
        beta = list(beta.values())
    if isinstance(beta, list):
        changes[BETAS] = beta
        nera = len(beta) if nera is None else nera
    elif beta is not None:
        beta = float(beta) if hasattr(beta, "__float__") else beta  # it may be a tensor
        changes |= {FIRST_BETA: beta, LAST_BETA: beta, BETAS: None}
    elif nera is not None:  # the config's list of betas has a length of its own
        changes[BETAS] = None
    lengths = {k: n for k, n in (("steps.nera", nera), ("steps.nepoch", nepoch)) if n is not None}
    return changes | plain(lengths) | ({"steps.extend_last_era": 1} if lengths else {})


class Courses:
    """The courses of a run, which its checkpoint lists.

    A script that is run again makes the same calls, and each takes up the course that it began.
    """

    def __init__(self, config: Config, progress: RunProgress) -> None:
        self._config, self._progress = config, progress
        self._next = 0  # the number of the course that the next call may take up

    @property
    def _entries(self) -> list[dict[str, Any]]:
        return self._progress.stages["train"].notes.get("courses", [])

    def current(self, config_trains: bool) -> Course | None:
        """The latest course. Until there is one, the config's own eras are the course."""
        if self._entries:
            _log.info("train: calls of train(...) have taken the place of the config's eras")
            return self._course(self._entries[-1])
        return Course(self._config, self._progress.stages["train"].notes) if config_trains else None

    @contextmanager
    def taking(
        self, nera: int | None, nepoch: int | None, beta: Any, x: np.ndarray | None
    ) -> Iterator[Course | None]:
        """The course for these arguments of `train`, or None if later ones have followed it."""
        if x is not None and len(x) != self._config.global_batch:
            raise ConfigError(f"x has {len(x)} chains, and training {self._config.global_batch}")
        changes, stage = _changes(nera, nepoch, beta), self._progress.stages["train"]
        number = self._next
        if number >= len(self._entries) or self._entries[number]["changes"] != changes:
            entry = {"changes": changes, "first": stage.step, "first_row": stage.rows, "notes": {}}
            self._course(entry)  # refuses bad arguments before they are stored
            number = len(self._entries)
            stage.notes["courses"] = [*self._entries, entry]
        is_last = number == len(self._entries) - 1
        yield self._course(self._entries[number], x) if is_last else None
        self._next = number + 1

    def latest_rows(self) -> slice:
        """The rows of the course that was taken last."""
        starts = [entry["first_row"] for entry in self._entries] + [None]
        return slice(starts[self._next - 1], starts[self._next])

    def _course(self, entry: dict[str, Any], x: np.ndarray | None = None) -> Course:
        config = replace(self._config, entry["changes"] | {"samplers": None})
        if not config.steps.nera:
            raise ConfigError("train() has no era to run: give nera=, or set steps.nera")
        return Course(config, entry["notes"], entry["first"], x)
