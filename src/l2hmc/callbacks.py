"""Callbacks: code that runs beside the steps of every stage."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from l2hmc.storage.files import explained

__all__ = ["Callback", "Csv", "StageInfo"]


@dataclass
class StageInfo:
    name: str  # "train", or the name of a sampler
    step: int  # how many are done, thermalisation included
    total: int
    outdir: Path
    config: Any = field(repr=False)


class Callback:
    """Override any of these. `state` is saved in the checkpoint, so it must be JSON.

    After a kill, the steps since the last checkpoint happen again, from that checkpoint's `state`.
    """

    state: dict[str, Any]

    def on_start(self, stage: StageInfo) -> None:
        """Also when a stage is resumed."""

    def before_step(self, stage: StageInfo) -> None:
        pass

    def after_step(self, stage: StageInfo, row: Mapping[str, Any] | None) -> None:
        """`row` is the history's, or None if this step has none."""

    def on_end(self, stage: StageInfo) -> None:
        """When the stage is complete, or a signal stops it."""


class Csv(Callback):
    """Writes `<stage>/history.csv`: the mean over the chains of each number in a row."""

    def on_start(self, stage: StageInfo) -> None:
        self._path = stage.outdir / stage.name / "history.csv"
        with explained("write", self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                self.state["bytes"] = file.truncate(min(self.state.get("bytes", 0), file.tell()))

    def after_step(self, stage: StageInfo, row: Mapping[str, Any] | None) -> None:
        if row is None:
            return
        means = {name: float(np.mean(value)) for name, value in row.items() if np.ndim(value) < 2}
        means = {"step": stage.step - 1} | {n: means[n] for n in sorted(means) if n != "step"}
        text = io.StringIO()
        writer = csv.DictWriter(text, means)
        if not self.state["bytes"]:
            writer.writeheader()
        writer.writerow(means)
        with explained("write", self._path), self._path.open("ab") as file:
            self.state["bytes"] += file.write(text.getvalue().encode())
