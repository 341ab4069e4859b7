"""TensorBoard, through its own event writer: neither framework is loaded."""

import html
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from l2hmc.trackers.protocol import Tracker

# TensorBoard's own switch for leaving an installed TensorFlow alone.
sys.modules["tensorboard.compat.notf"] = ModuleType("notf")


class Client(Tracker):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=5)
        self._text("config", config)

    def _write(self, summary: Summary, step: int = 0) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))

    def _text(self, tag: str, values: Mapping[str, Any]) -> None:
        lines = "\n".join(f"{key}: {value!r}" for key, value in values.items())
        self._write(text_pb(tag, f"<pre>{html.escape(lines, quote=False)}</pre>"))

    def metrics(self, stage: str, step: int, values: Mapping[str, float]) -> None:
        scalars = [Summary.Value(tag=f"{stage}/{n}", simple_value=a) for n, a in values.items()]
        self._write(Summary(value=scalars), step)

    def results(self, summary: Mapping[str, Any], plots: list[str]) -> None:
        self._text("summary", summary)
        for path in map(Path, plots):
            image = Summary.Image(encoded_image_string=path.read_bytes())
            self._write(Summary(value=[Summary.Value(tag=f"plots/{path.stem}", image=image)]))

    def close(self) -> None:
        self._writer.close()
