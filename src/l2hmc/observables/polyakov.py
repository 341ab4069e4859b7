"""The Polyakov loop of SU(3): tr / 3 of the product of the links around the time direction."""

from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column

_COLUMNS = {
    "polyakov_re": Column("Polyakov loop, real part", tabled=False),
    "polyakov_im": Column("Polyakov loop, imaginary part", tabled=False),
}


class PolyakovLoop(Observable):
    columns = _COLUMNS

    def __init__(self, lattice: SU3Lattice) -> None:
        self._lattice = lattice

    def measure(self, x: Array) -> Arrays:
        lattice, line = self._lattice, x
        with lattice.engine.batch(x):
            for time in range(1, lattice.shape[0]):
                line = lattice.apply(stencils.PRODUCT, [line, x], stencils.polyakov_pattern, time)
        # Of a matrix's 18 numbers, every eighth is on the diagonal.
        return {
            "polyakov_re": lattice.chain_mean(line[:, :, 0::8]),
            "polyakov_im": lattice.chain_mean(line[:, :, 1::8]),
        }
