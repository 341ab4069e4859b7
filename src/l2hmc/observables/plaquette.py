"""The mean plaquette, and the mean 4x4 Wilson loop."""

from l2hmc.lattice.paths import PLAQUETTES
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column

_COLUMNS = {
    "plaqs": Column("plaquette", tabled=False),
    "p4x4": Column("4x4 Wilson loop", tabled=False),
}


class U1Plaquette(Observable):
    columns = _COLUMNS

    def __init__(self, lattice: U1Lattice) -> None:
        self._lattice = lattice

    def measure(self, x: Array) -> Arrays:
        ops = self._lattice.ops
        angle = loop = self._lattice.plaquettes(x)
        # The angle of a loop is the sum of those of the plaquettes inside it.
        for axis in (0, 1):
            for distance in (1, 2):
                loop = loop + ops.roll(loop, -distance, axis)
        return {"plaqs": ops.mean(ops.cos(angle), (0, 1)), "p4x4": ops.mean(ops.cos(loop), (0, 1))}


class SU3Plaquette(Observable):
    columns = _COLUMNS

    def __init__(self, lattice: SU3Lattice) -> None:
        self._lattice = lattice

    def measure(self, x: Array) -> Arrays:
        lattice, lines = self._lattice, x
        with lattice.engine.batch(x):
            plaquettes = lattice.traces(x, PLAQUETTES)
            for length in (1, 2):
                lines = lattice.apply(
                    stencils.PRODUCT, [lines, lines], stencils.doubling_pattern, length
                )
            loops = lattice.traces(lines, PLAQUETTES, stride=4)
        return {"plaqs": lattice.chain_mean(plaquettes), "p4x4": lattice.chain_mean(loops)}
