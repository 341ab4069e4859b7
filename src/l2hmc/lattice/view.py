"""Fields site by site and with the chains last, as networks read and write them.

The order is the same for any layout of the lanes, so stored weights serve any machine.
"""

from l2hmc.lattice.fields import Lattice
from l2hmc.ops import Array


class NetworkView:
    def __init__(self, lattice: Lattice) -> None:
        self._lattice, self._ops, self._geometry = lattice, lattice.ops, lattice.geometry
        self._group, self._directions = lattice.group, len(lattice.shape)
        self.channels = self._directions * lattice.group.matrix_width  # of `features`

    def by_site(self, field: Array) -> Array:
        """A field as [site, entry of the site and component, chain]."""
        ops, geometry, chains = self._ops, self._geometry, self._lattice.nchains(field)
        if self._lattice.chains_in_lanes:
            return ops.reshape(field, (geometry.volume, -1, chains))
        blocks = ops.reshape(field, (chains, geometry.blocks, -1, geometry.lanes))
        planes = ops.reshape(ops.permute_dims(blocks, (1, 3, 2, 0)), (geometry.volume, -1, chains))
        return ops.take(planes, geometry.positions)

    def from_sites(self, planes: Array, width: int) -> Array:
        """The inverse of `by_site`, for a field of `width` components."""
        ops, geometry, chains = self._ops, self._geometry, planes.shape[-1]
        if self._lattice.chains_in_lanes:
            return ops.reshape(planes, (1, -1, width, chains))
        placed = ops.take(planes, geometry.sites.ravel())
        blocks = ops.reshape(placed, (geometry.blocks, geometry.lanes, -1, chains))
        return ops.reshape(
            ops.permute_dims(blocks, (3, 0, 2, 1)), (chains, -1, width, geometry.lanes)
        )

    def _planes(self, field: Array) -> Array:
        return self._ops.permute_dims(self.by_site(field), (1, 0, 2))

    def _from_planes(self, flat: Array, width: int) -> Array:
        planes = self._ops.reshape(flat, (self._directions * width, self._geometry.volume, -1))
        return self.from_sites(self._ops.permute_dims(planes, (1, 0, 2)), width)

    def features(self, x: Array, mask: Array | None = None) -> Array:
        """The links as real numbers [channel, *shape, chain]. They are 0 where `mask` is."""
        fields = self._group.features(self._ops, x)
        planes = self._ops.concat([self._planes(a if mask is None else mask * a) for a in fields])
        return self._ops.reshape(planes, (self.channels, *self._geometry.shape, -1))

    def link_mask(self, flags: Array) -> Array:
        """Turns a flag for each link, [direction, *shape], into a factor for links and momenta."""
        return self._from_planes(flags, 1)

    def flatten(self, v: Array) -> Array:
        """Momenta as [direction * component * site, chain]."""
        return self._ops.reshape(self._planes(v), (-1, self._lattice.nchains(v)))

    def unflatten(self, flat: Array) -> Array:
        """The inverse of `flatten`."""
        return self._from_planes(flat, self._group.algebra_width)
