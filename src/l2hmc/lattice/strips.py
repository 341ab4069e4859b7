"""The blocks of a lattice in strips, and the tables of a stencil's rows over them.

A strip is the blocks at one t and one x, or a whole time slice in two dimensions. Threads and
ranks share a lattice strip by strip, and sums go by strip.
"""

import math
from functools import cache, cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.stencil import MASK_BITS, RUN
from l2hmc.lattice.partition import Partition


class Place(NamedTuple):
    """Entry `which` of the `per_site` that a field has at the site `offset` away."""

    offset: tuple[int, ...]
    which: int = 0
    per_site: int = 1
    one_parity: bool = False  # whether the field holds only the sites of that site's parity
    by_slice: bool = False  # whether its entries serve whole time slices; then `offset` is 0


Terms = tuple[tuple[Place, ...], ...]


class Rows(NamedTuple):
    """The arguments of `Geometry.pattern`."""

    terms: Terms
    parity: int | None
    numbered: bool
    gathers: bool
    only: tuple[int, ...]


@cache
def _phases(extent: int, reach: int) -> tuple[int, ...]:
    """A number for each place on a circle. Those with the same one lie more than `reach` apart."""
    found: list[int] = []
    for own in range(extent):
        near = {n for other, n in enumerate(found) if not reach < own - other < extent - reach}
        found.append(next(n for n in count() if n not in near))
    return tuple(found)


class Strips:
    """`box` has the extents of lane 0. Lane bit n lies `steps[n]` away, across axis `cuts[n]`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        cuts: list[int],
        steps: list[np.ndarray],
        partition: Partition | None,
    ) -> None:
        self._shape, self._cuts, self._steps = shape, cuts, steps
        self.box = tuple(n // 2 if axis in cuts else n for axis, n in enumerate(shape))
        self.a_slice = self.box[1] if len(shape) > 2 else 1
        self.count = self.box[0] * self.a_slice
        self.blocks = math.prod(self.box) // self.count  # of one strip
        self.t, self.x = np.divmod(np.arange(self.count), self.a_slice)
        self.owners = partition.owners(self.t, self.x) if partition else 0 * self.t
        self.rank = partition.rank if partition else 0
        self.own = np.flatnonzero(self.owners == self.rank)
        self.neighbours = cache(self._neighbours)

    def coordinates(self, strips: np.ndarray) -> np.ndarray:
        """Those of lane 0 of these strips: [axis, block]."""
        blocks = self.blocks * strips[:, None] + np.arange(self.blocks)
        return np.array(np.unravel_index(blocks.ravel(), self.box), np.int32)

    @cached_property
    def lane_steps(self) -> np.ndarray:
        """[axis, lane]: where each lane lies from lane 0."""
        bits = np.arange(2 ** len(self._cuts)) >> np.arange(len(self._cuts))[:, None] & 1
        return np.reshape(self._steps, (-1, len(self._shape))).astype(int).T @ bits

    def locate(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole lattice's block, and the lane, of the sites [axis, ...], which wrap around."""
        lanes = np.zeros(coordinates.shape[1:], int)
        for bit, axis in enumerate(self._cuts):
            lanes |= (coordinates[axis] // self.box[axis] & 1) << bit
        first = tuple(coordinates - self.lane_steps[:, lanes])
        return np.ravel_multi_index(first, self.box, mode="wrap"), lanes

    def _neighbours(self, offset: tuple[int, ...]) -> np.ndarray:
        """The strip that lies this far from each."""
        sites = np.outer(offset, np.ones(self.count, int))
        sites[:2] += [self.t, self.x]
        return self.locate(sites)[0] // self.blocks

    def colours(self, rows: Rows) -> np.ndarray:
        """[2, strip]: the phase of each strip's slice, and its colour within that."""
        offsets = np.abs([place.offset for term in rows.terms for place in term])
        reach = (offsets.max(0) * (not rows.gathers)).tolist()
        phases, colours = _phases(self.box[0], reach[0]), _phases(self.a_slice, reach[1])
        return np.array([np.take(phases, self.t), np.take(colours, self.x)])

    def chosen(self, rows: Rows) -> np.ndarray:
        """Whether each strip has any of these rows."""
        return np.equal(rows.only, self.colours(rows)[: len(rows.only)].T).all(1)

    def shifted(self, rows: Rows) -> tuple[bool, ...]:
        """For each column, whether it may lead into another lane."""
        offsets = np.array([[place.offset for place in term] for term in rows.terms]) % self._shape
        return tuple(offsets[..., self._cuts].any((0, 2)).tolist())

    def table(
        self, rows: Rows, running: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The strips in their order, a `Pattern.table` and its runs.

        `running` flags [term, strip]. A field holds each strip at the place that `numbers` gives.
        """
        (phases, colours), (terms, parity, numbered, *_) = self.colours(rows), rows
        strips = np.lexsort([colours, self.t, phases])
        strips = strips[running[:, strips].any(0)]
        origin = self.coordinates(strips)
        origin = origin if parity is None else origin[:, origin.sum(0) % 2 == parity]
        own = np.repeat(strips, sites := self.blocks // (1 + (parity is not None)))
        table = np.empty((len(own), len(terms), len(terms[0]) + numbered + 1), np.int32)
        table[..., -1] = own[:, None] << MASK_BITS
        if numbered:
            first = np.ravel_multi_index(tuple(origin), self._shape)
            table[..., -2] = first[:, None] + math.prod(self._shape) * np.arange(len(terms))

        @cache
        def place_of(offset: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
            blocks, masks = self.locate(origin + np.array(offset)[:, None])
            return numbers[blocks // self.blocks] * self.blocks + blocks % self.blocks, masks

        for row, term in enumerate(terms):
            for column, (offset, which, per_site, one_parity, by_slice) in enumerate(term):
                blocks, masks = place_of(offset)
                # The last extent of the box is even, so each parity has every second block.
                blocks = origin[0] if by_slice else blocks >> one_parity
                table[:, row, column] = (blocks * per_site + which) << MASK_BITS | masks
        runs = np.empty(len(strips), RUN)
        runs["rows"], runs["slice"] = sites * running.sum(0)[strips], self.t[strips]
        runs["phase"], runs["colour"] = phases[strips], colours[strips]
        kept = (
            table.reshape(-1, table.shape[-1])
            if running[:, strips].all()
            else table[running.T[own]]
        )
        return strips, kept, runs
