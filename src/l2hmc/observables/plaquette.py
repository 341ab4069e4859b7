"""The mean plaquette, and the mean 4x4 Wilson loop."""

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loops import mean_4x4_loop, mean_loop
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column


class Plaquette(Observable):
    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self.columns = {
            "plaqs": Column("plaquette", tabled=False),
            "p4x4": Column("4x4 Wilson loop", tabled=False),
        }

    def measure(self, x: Array) -> Arrays:
        lattice = self._lattice
        return {
            "plaqs": mean_loop(lattice, x, lattice.plaquettes),
            "p4x4": mean_4x4_loop(lattice, x),
        }
