"""What a run asks of a tracker."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol


class Tracker(Protocol):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        """Starts a run with the flat `config`, or continues the one that `folder` records."""

    def metrics(self, stage: str, step: int, values: Mapping[str, float]) -> None: ...

    def results(self, summary: Mapping[str, Any], plots: list[str]) -> None:
        """The flat summary, and the paths of PNG files."""

    def close(self) -> None: ...
