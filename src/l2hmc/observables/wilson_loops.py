"""Wilson loops of a distance R in space and T links in time."""

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.static_loops import LoopSettings, static_loops
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column

# For the diagonal of this many axes, the column and its dimension.
_COLUMNS = {2: ("wilson_loops_110", "R_110"), 3: ("wilson_loops_111", "R_111")}


class WilsonLoops(Observable):
    def __init__(self, lattice: Lattice, settings: LoopSettings) -> None:
        self._lattice, self._settings = lattice, settings
        most_r, most_t = settings.sizes(lattice.shape)
        times = {"T": np.arange(1, most_t + 1)}
        steps = f", after {settings.steps} {settings.smearing} steps in space"
        smearing = steps * settings.smears(lattice.shape)
        lengths = {"R": np.arange(1, most_r + 1)} | times
        self.columns = {
            "wilson_loops": Column(f"Wilson loop{smearing}", ("R", "T"), coords=lengths)
        }
        for axes, count in settings.diagonals(lattice.shape).items():
            name, dim = _COLUMNS[axes]
            lengths = {dim: np.sqrt(axes) * np.arange(1, count + 1)} | times
            long_name = f"Wilson loop along a diagonal of {axes} axes{smearing}"
            self.columns[name] = Column(long_name, (dim, "T"), coords=lengths)

    def measure(self, x: Array) -> Arrays:
        return dict(zip(self.columns, static_loops(self._lattice, x, self._settings), strict=True))
