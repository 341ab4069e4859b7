"""The Polyakov loop: tr / N of the product of the links around the time direction."""

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loops import polyakov_loop
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column


class PolyakovLoop(Observable):
    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self.columns = {
            "polyakov_re": Column("Polyakov loop, real part", tabled=False),
            "polyakov_im": Column("Polyakov loop, imaginary part", tabled=False),
        }

    def measure(self, x: Array) -> Arrays:
        parts = self._lattice.ops.unstack(polyakov_loop(self._lattice, x))
        return dict(zip(self.columns, parts, strict=True))
