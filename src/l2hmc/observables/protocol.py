"""The protocol of observables."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Columns


class Observable(Protocol):
    """Gauge-invariant functions of the links, each of which is a column of the histories."""

    columns: Columns

    def measure(self, x: Array) -> Arrays:
        """The value of each column, [*dims, chain], for links in the lattice's own layout."""

    def measure_without_flow(self, x: Array) -> Arrays:
        """The columns that need no Wilson flow, for the draws that `flow.every` skips."""
        return self.measure(x)


class Occasional(Protocol):
    """An observable that is measured at only every Nth draw, and may use random numbers."""

    columns: Columns
    every: int
    attrs: Mapping[str, Any]  # that its history records

    def measure(self, x: Array, noise: Noise) -> dict[str, np.ndarray]:
        """The value of each column, [*dims, chain]."""
