"""A change of variables x = f(z), on the fields of a lattice."""

from typing import Protocol

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.layers.coupling import Couplings
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays


class Transformation(Protocol):
    """A bijection of links in the public layout."""

    def init(self, rng: np.random.Generator) -> Weights: ...

    def forward(self, weights: Arrays, z: Array) -> tuple[Array, Array]:
        """x, and log |det dx/dz| for each chain."""

    def inverse(self, weights: Arrays, x: Array) -> Array: ...


class CouplingFlow(Transformation):
    """The built-in one."""

    def __init__(self, couplings: Couplings) -> None:
        self._couplings = couplings

    def init(self, rng: np.random.Generator) -> Weights:
        return Weights(self._couplings.init(rng), {})

    def forward(self, weights: Arrays, z: Array) -> tuple[Array, Array]:
        return self._couplings.forward(weights, z, precise=True)

    def inverse(self, weights: Arrays, x: Array) -> Array:
        return self._couplings.inverse(weights, x)


class Variables:
    """The transformation in the lattice's own layout. Its log-Jacobian is in float64."""

    def __init__(self, lattice: Lattice, transformation: Transformation) -> None:
        self.lattice, self.transformation = lattice, transformation

    def forward(self, weights: Arrays, z: Array) -> tuple[Array, Array]:
        packing = self.lattice.packing
        x, logdet = self.transformation.forward(weights, packing.unpack_links(z))
        return packing.pack_links(x), self.lattice.ops.astype(logdet, "float64")

    def inverse(self, weights: Arrays, x: Array) -> Array:
        packing = self.lattice.packing
        return packing.pack_links(self.transformation.inverse(weights, packing.unpack_links(x)))


def largest_difference(lattice: Lattice, x: Array, y: Array) -> float:
    """That of any entry of the links' matrices."""
    return float(np.abs(lattice.ops.to_numpy(lattice.matrices(x) - lattice.matrices(y))).max())
