"""SU(3) fields as a network sees them, in an order that is the same for any number of lanes."""

from l2hmc.lattice.protocol import NetworkView
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops import Array


class SU3View(NetworkView):
    """The features of a link are its 18 real numbers."""

    channels = 72

    def __init__(self, lattice: SU3Lattice) -> None:
        self._ops, self._geometry = lattice.ops, lattice.geometry

    def _by_site(self, field: Array) -> Array:
        """The field as [direction * component, site, chain]."""
        ops, geometry, chains = self._ops, self._geometry, field.shape[0]
        blocks = ops.reshape(field, (chains, geometry.blocks, -1, geometry.lanes))
        planes = ops.permute_dims(blocks, (2, 1, 3, 0))
        return ops.take(ops.reshape(planes, (planes.shape[0], -1, chains)), geometry.positions, 1)

    def _by_block(self, planes: Array, width: int) -> Array:
        """The inverse of `_by_site`, for a field of `width` components on each link."""
        ops, geometry, chains = self._ops, self._geometry, planes.shape[-1]
        placed = ops.take(ops.reshape(planes, (4 * width, -1, chains)), geometry.sites.ravel(), 1)
        blocks = ops.reshape(placed, (-1, geometry.blocks, geometry.lanes, chains))
        field = ops.permute_dims(blocks, (3, 1, 0, 2))
        return ops.reshape(field, (chains, -1, width, geometry.lanes))

    def features(self, x: Array, mask: Array | None = None) -> Array:
        planes = self._by_site(x if mask is None else mask * x)
        return self._ops.reshape(planes, (self.channels, *self._geometry.shape, -1))

    def link_mask(self, flags: Array) -> Array:
        return self._by_block(flags[..., None], 1)

    def flatten(self, v: Array) -> Array:
        return self._ops.reshape(self._by_site(v), (-1, v.shape[0]))

    def unflatten(self, flat: Array) -> Array:
        return self._by_block(flat, 8)
