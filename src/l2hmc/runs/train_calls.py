"""Records each call of `train(nera=..., beta=...)`, so that a repeated script resumes it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import numpy as np

from l2hmc.configs.schema.base import plain
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import BETAS, FIRST_BETA, LAST_BETA, replace
from l2hmc.errors import ConfigError
from l2hmc.runs.progress import RunProgress

_log = logging.getLogger(__name__)


class TrainCall(NamedTuple):
    """The stretch of the training stage that one call asks for."""

    config: Config
    notes: dict[str, Any]  # what its training remembers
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


class TrainCalls:
    """The calls of a run, which its checkpoint lists.

    A script that is run again makes the same calls, and each goes on where it stopped.
    """

    def __init__(self, config: Config, progress: RunProgress) -> None:
        self._config, self._progress = config, progress
        self._next = 0  # the number of the recorded call that the next one may continue

    @property
    def _entries(self) -> list[dict[str, Any]]:
        return self._progress.stages["train"].notes.get("courses", [])

    def current(self, config_trains: bool) -> TrainCall | None:
        """The latest call. Until there is one, the config's own eras stand for it."""
        if self._entries:
            _log.info("train: calls of train(...) have taken the place of the config's eras")
            return self._call(self._entries[-1])
        notes = cast(dict[str, Any], self._progress.stages["train"].notes)
        return TrainCall(self._config, notes) if config_trains else None

    @contextmanager
    def taking(
        self, nera: int | None, nepoch: int | None, beta: Any, x: np.ndarray | None
    ) -> Iterator[TrainCall | None]:
        """The call with these arguments, or None if later ones have followed it."""
        if x is not None and len(x) != self._config.global_batch:
            raise ConfigError(f"x has {len(x)} chains, and training {self._config.global_batch}")
        changes, stage = _changes(nera, nepoch, beta), self._progress.stages["train"]
        number = self._next
        if number >= len(self._entries) or self._entries[number]["changes"] != changes:
            entry = {"changes": changes, "first": stage.step, "first_row": stage.rows, "notes": {}}
            self._call(entry)  # refuses bad arguments before they are stored
            number = len(self._entries)
            stage.notes["courses"] = [*self._entries, entry]
        is_last = number == len(self._entries) - 1
        yield self._call(self._entries[number], x) if is_last else None
        self._next = number + 1

    def latest_rows(self) -> slice:
        """The rows of the call that was made last."""
        starts = [entry["first_row"] for entry in self._entries] + [None]
        return slice(starts[self._next - 1], starts[self._next])

    def _call(self, entry: dict[str, Any], x: np.ndarray | None = None) -> TrainCall:
        config = replace(self._config, entry["changes"] | {"samplers": None})
        if not config.steps.nera:
            raise ConfigError("train() has no era to run: give nera=, or set steps.nera")
        return TrainCall(config, entry["notes"], entry["first"], x)
