"""Between the public layout of an array and the kernels' own, in the operations of any framework.

Each conversion can be differentiated.
"""

from functools import cache

from l2hmc.groups import Group
from l2hmc.kernels.cpu.engine import CpuEngine
from l2hmc.kernels.stencil import Engine, Operand, Stencil
from l2hmc.lattice.geometry import Geometry
from l2hmc.ops import Array, Ops
from l2hmc.ops.scalars import ArrayArithmetic

_MOST_INTERLEAVED = 640  # numbers in one row. A kernel for more takes seconds to compile


@cache
def _interleaving(width: int, lanes: int) -> tuple[Stencil, Stencil]:
    """On fields of one lane: from the sites of a block to its entry, and back."""
    sites, entry = Operand(width, tuple(range(lanes))), Operand(width * lanes, (lanes,))
    return (
        Stencil(lambda _, a, __: [[b[n] for n in range(width) for b in a]], (sites,), (entry,)),
        Stencil(lambda _, a, __: [a[0][n::lanes] for n in range(lanes)], (entry,), (sites,)),
    )


class Packing:
    def __init__(
        self,
        ops: Ops,
        group: Group,
        geometry: Geometry,
        chains_in_lanes: bool,
        engine: Engine | None = None,
    ) -> None:
        self._ops, self._group, self._geometry = ops, group, geometry
        self._chains_in_lanes = chains_in_lanes
        self._cpu = engine if isinstance(engine, CpuEngine) and geometry.lanes > 1 else None

    def _kernels(self, array: Array, width: int) -> CpuEngine | None:
        """On a CPU, a kernel moves the numbers several times as fast as a framework does."""
        cpu, fits = self._cpu, width * self._geometry.lanes <= _MOST_INTERLEAVED
        return cpu if cpu and fits and self._ops.dtype_name(array) == cpu.dtype else None

    def pack(self, values: Array) -> Array:
        """Real numbers [chain, entry of a site, *shape, ...] as a field."""
        ops, geometry, (chains, entries) = self._ops, self._geometry, values.shape[:2]
        by_site = ops.reshape(values, (chains, entries, geometry.sites.size, -1))
        if cpu := self._kernels(values, width := by_site.shape[-1]):
            stencil, pattern = _interleaving(width, geometry.lanes)[0], geometry.packing(entries)
            flat = ops.reshape(by_site, (chains, -1, width, 1))
            (packed,) = cpu.apply(stencil, pattern, [flat])
            return ops.reshape(packed, (chains, -1, width, geometry.lanes))
        if geometry.lanes > 1:
            by_site = ops.take(by_site, geometry.sites.ravel(), 2)
        by_block = ops.reshape(by_site, (chains, entries, geometry.blocks, geometry.lanes, -1))
        order = (3, 2, 1, 4, 0) if self._chains_in_lanes else (0, 2, 1, 4, 3)
        packed = ops.permute_dims(by_block, order)
        return ops.reshape(packed, (packed.shape[0], -1, *packed.shape[3:]))

    def unpack(self, field: Array) -> Array:
        """The inverse of `pack`: [chain, entry of a site, *shape, component]."""
        ops, geometry, (batch, _, width, lanes) = self._ops, self._geometry, field.shape
        if cpu := self._kernels(field, width):
            pattern = geometry.packing(field.shape[1] // geometry.blocks)
            flat = ops.reshape(field, (batch, -1, width * lanes, 1))
            (by_site,) = cpu.apply(_interleaving(width, lanes)[1], pattern, [flat])
            return ops.reshape(by_site, (batch, -1, *geometry.held_shape, width))
        by_block = ops.reshape(field, (batch, geometry.blocks, -1, width, lanes))
        order = (4, 2, 1, 0, 3) if self._chains_in_lanes else (0, 2, 1, 4, 3)
        moved = ops.permute_dims(by_block, order)
        by_site = ops.reshape(moved, (moved.shape[0], -1, geometry.sites.size, width))
        if geometry.lanes > 1:
            by_site = ops.take(by_site, geometry.positions, 2)
        return ops.reshape(by_site, (*by_site.shape[:2], *geometry.held_shape, width))

    def pack_links(self, x: Array) -> Array:
        """Elements of the group [chain, entry of a site, *shape, ...] as a field."""
        ops, group = self._ops, self._group
        if group.abelian:
            return self.pack(x)
        parts = ops.reshape(ops.as_real(x), (*x.shape[:2], self._geometry.sites.size, -1))
        return self.pack(
            parts if parts.shape[-1] == group.link_width else parts[..., : group.link_width]
        )

    def unpack_links(self, field: Array) -> Array:
        group = self._group
        if group.abelian:
            return self.unpack(field)[..., 0]
        if group.link_width < 2 * group.colours**2:
            scalars = group.complex_matrix(ArrayArithmetic(self._ops), self._ops.unstack(field, 2))
            field = self._ops.stack(scalars, 2)
        return self.unpack_matrices(field)

    def unpack_matrices(self, field: Array) -> Array:
        """A field of complex N x N matrices. In an abelian group they have no axes."""
        parts = self.unpack(field)
        shape = (*parts.shape[:-1], *self._group.link_shape, 2)
        return self._ops.as_complex(self._ops.reshape(parts, shape))

    def unpack_momenta(self, field: Array) -> Array:
        parts = self.unpack(field)
        return self._ops.reshape(parts, (*parts.shape[:-1], *self._group.momentum_shape))
