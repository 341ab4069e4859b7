"""The callback that sends a run to its trackers."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from l2hmc.callbacks import Callback, StageInfo
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.keys import flatten
from l2hmc.configs.schema.validate import flat_values
from l2hmc.storage.columns import Row
from l2hmc.storage.folder import RunFolder
from l2hmc.trackers.link import Link

_log = logging.getLogger(__name__)

_SWITCHES = {"wandb": "use_wandb", "aim": "init_aim", "tensorboard": "use_tb"}
_POINTS_A_STAGE = 100
_MOST_STEPS_A_POINT = 100


class Tracking(Callback):
    """Sends the mean of each scalar column over the chains and a window of steps."""

    def __init__(self, links: list[Link], folder: RunFolder) -> None:
        self._links, self._folder, self._rows = links, folder, list[Row]()

    def after_step(self, stage: StageInfo, row: Row | None) -> None:
        if row and self._links:
            self._rows.append(row)
        if stage.step % min(math.ceil(stage.total / _POINTS_A_STAGE), _MOST_STEPS_A_POINT) == 0:
            self.on_end(stage)

    def on_end(self, stage: StageInfo) -> None:
        rows, self._rows = self._rows, []
        if not rows:
            return
        means = {}
        for name in [name for name, a in rows[0].items() if np.ndim(a) < 2 and name != "step"]:
            values = np.array([row[name] for row in rows], np.float64)
            if (finite := values[np.isfinite(values)]).size:
                means[name] = float(finite.mean())
        for link in self._links:
            link.send("metrics", stage.name, stage.step, means)

    def results(self, summary: Mapping[str, Any]) -> None:
        plots = sorted(map(str, self._folder.plots.glob("[!.]*.png")))
        for link in self._links:
            link.send("results", flatten(summary), plots)


@contextmanager
def tracking(config: Config, folder: RunFolder, active: bool) -> Iterator[Tracking]:
    links: list[Link] = []
    with ExitStack() as waits, ExitStack() as ends:  # so that the trackers finish side by side
        for name in [name for name, key in _SWITCHES.items() if active and getattr(config, key)]:
            if not find_spec(name):
                _log.warning("%s is not installed, so it is left out: pip install %s", name, name)
                continue
            links.append(
                Link(f"l2hmc.trackers.{name}", folder.trackers / name, flat_values(config))
            )
            waits.callback(links[-1].wait)
            ends.callback(links[-1].end_input)
        yield Tracking(links, folder)
