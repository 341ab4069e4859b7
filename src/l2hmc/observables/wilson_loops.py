"""Planar Wilson loops of R links in space and T links in time."""

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loops import LoopSettings, planar_loops
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column


class WilsonLoops(Observable):
    def __init__(self, lattice: Lattice, settings: LoopSettings) -> None:
        self._lattice, self._settings = lattice, settings
        most_r, most_t = settings.sizes(lattice.shape)
        lengths = {"R": np.arange(1, most_r + 1), "T": np.arange(1, most_t + 1)}
        steps = f", after {settings.steps} {settings.smearing} steps in space"
        long_name = "Wilson loop" + steps * settings.smears(lattice.shape)
        self.columns = {"wilson_loops": Column(long_name, ("R", "T"), coords=lengths)}

    def measure(self, x: Array) -> Arrays:
        return {"wilson_loops": planar_loops(self._lattice, x, self._settings)}
