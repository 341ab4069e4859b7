"""The plots that all samplers share. Importing one loads matplotlib, which takes a second."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr


class Shown(NamedTuple):
    """One sampler of a run, for its figures."""

    name: str
    place: int  # among the run's samplers, which sets its colour and marker
    history: xr.Dataset
    summary: Mapping[str, Any]

    @property
    def label(self) -> str:
        return self.summary["label"]
