"""Fields of spinors, on the whole lattice or on the sites of one parity."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from l2hmc.kernels.stencil import Iteration, Pattern, Step
from l2hmc.lattice import stencils
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.ops import Array
from l2hmc.quarks.spin import spins

EVEN, ODD = 0, 1


class Layout:
    """The quarks of a `gauge` lattice have a layout of their own for each type.

    A field may hold several spinors at each site. A kernel then reads each link once for all.
    """

    def __init__(self, gauge: Lattice, dtype: str = "float64") -> None:
        self.gauge, self.ops, self.group = gauge, gauge.ops, gauge.group
        self.lattice = gauge.by_parity(dtype)
        self.geometry = self.lattice.geometry
        self._blocks = [self.geometry.blocks_of(parity) for parity in (EVEN, ODD)]
        self.on_sites, self.hops = cache(self._on_sites), cache(self._hops)
        self._joined = cache(self._joined_entries)

    @cached_property
    def single(self) -> "Layout":
        """That in float32. One of its vectors holds one or two of this layout's."""
        return Layout(self.gauge, "float32")

    def _joined_entries(self, parity: int | None, entries: int) -> np.ndarray:
        """For a field on that parity or on all sites: [part of a vector, entry of `single`]."""
        own, single = self.geometry, self.single
        sites = (
            single.geometry.sites
            if parity is None
            else single.geometry.sites[single._blocks[parity]]
        )
        blocks = own.positions[sites[:, :: own.lanes].T] // own.lanes
        blocks = blocks if parity is None else np.searchsorted(self._blocks[parity], blocks)
        per_site = entries // blocks.size
        return (blocks[..., None] * per_site + np.arange(per_site)).reshape(len(blocks), -1)

    def to_single(self, field: Array, parity: int | None = EVEN) -> Array:
        ops, field = self.ops, self.ops.astype(field, "float32")
        if len(joined := self._joined(parity, field.shape[1])) > 1:
            field = ops.concat([ops.take(field, entries, 1) for entries in joined], 3)
        return self.single.lattice.aligned(field)

    def from_single(self, even: Array) -> Array:
        ops, lanes = self.ops, self.geometry.lanes
        if (parts := self.single.geometry.lanes // lanes) > 1:
            even = ops.concat([even[..., n * lanes : (n + 1) * lanes] for n in range(parts)], 1)
            even = ops.take(even, np.argsort(self._joined(EVEN, even.shape[1]).ravel()), 1)
        return ops.astype(even, "float64")

    def sources(self, half: Array) -> int:
        """The spinors at each site of a field on one parity."""
        return 2 * half.shape[1] // self.geometry.blocks

    def _on_sites(self, parity: int | None, sources: int = 1) -> Pattern:
        """A row for each spinor. Column 1 serves fields with one entry at each of these sites."""
        origin, half = self.geometry.origin, parity is not None
        terms = [
            [Place(origin, n, sources, half), Place(origin, 0, 1, half)] for n in range(sources)
        ]
        return self.geometry.pattern(terms, parity)

    def _hops(self, parity: int | None, sources: int = 1) -> Pattern:
        """The columns of `on_sites`, then the links to the neighbours, then their spinors.

        For each direction the neighbour ahead comes before the one behind.
        """
        geometry, half = self.geometry, parity is not None
        steps = [(mu, sign) for mu in range(geometry.dimensions) for sign in (1, -1)]
        links = [geometry.link(mu, mu, min(sign, 0)) for mu, sign in steps]
        offsets = [geometry.link(mu, mu, sign).offset for mu, sign in steps]
        terms = [
            [
                Place(geometry.origin, n, sources, half),
                Place(geometry.origin, 0, 1, half),
                *links,
                *(Place(offset, n, sources, half) for offset in offsets),
            ]
            for n in range(sources)
        ]
        return geometry.pattern(terms, parity, gathers=True)

    def iteration(self, steps: Sequence[Step], fields: Mapping[str, Array]) -> Iteration:
        return self.lattice.engine.iteration(steps, fields, self.lattice.chains_in_lanes)

    def result(self, steps: Sequence[Step], fields: Mapping[str, Array]) -> Array:
        """The first field that the last step writes."""
        iteration = self.iteration(steps, fields)
        iteration.run(1)
        return iteration.field(steps[-1].writes[0])

    def half(self, field: Array, parity: int) -> Array:
        per_site = field.shape[1] // self.geometry.blocks
        entries = self._blocks[parity][:, None] * per_site + np.arange(per_site)
        return self.ops.take(field, entries.ravel(), 1)

    def whole(self, even: Array, odd: Array) -> Array:
        sources, order = self.sources(even), np.argsort(np.concatenate(self._blocks))
        entries = order[:, None] * sources + np.arange(sources)
        return self.ops.take(self.ops.concat([even, odd], 1), entries.ravel(), 1)

    def squared_norms(self, half: Array) -> np.ndarray:
        """Of each chain, for a field on one parity."""
        pattern = self.on_sites(EVEN, self.sources(half))
        sums = self.lattice.apply(stencils.dot(half.shape[2]), pattern, [half, half])
        return self.ops.to_numpy(self.lattice.totals(sums)[0])

    def scaled(self, factors: np.ndarray, field: Array) -> Array:
        """Each chain times its own factor."""
        return self.lattice.per_chain(self.ops.asarray(factors, "float64")) * field

    def select(self, condition: np.ndarray, chosen: Array, other: Array) -> Array:
        if condition.all():
            return chosen
        flags = self.lattice.per_chain(self.ops.asarray(condition, "float64"))
        return self.ops.where(flags > 0, chosen, other)

    def numbers_to_field(self, values: np.ndarray) -> Array:
        """Numbers [chain, component] as a field to read at WHOLE."""
        field = np.repeat(values[:, None, :, None], self.geometry.lanes, 3)
        return self.ops.asarray(self.lattice.chains_first(field), self.lattice.dtype)

    def field_to_numbers(self, field: Array) -> np.ndarray:
        return self.lattice.chains_first(self.ops.to_numpy(field))[:, 0, :, 0].astype(np.float64)

    def from_numpy(self, psi: np.ndarray) -> Array:
        """From complex numbers [chain, source, *shape, spin, colour]."""
        return self.lattice.from_numpy(np.ascontiguousarray(psi, complex).view(np.float64))

    def to_numpy(self, field: Array) -> np.ndarray:
        found = np.ascontiguousarray(self.lattice.to_numpy(field)).view(complex)
        return found.reshape(*found.shape[:-1], *self.spinor_shape)

    @property
    def spinor_shape(self) -> tuple[int, int]:
        return spins(self.group), self.group.colours
