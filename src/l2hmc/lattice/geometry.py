"""The sites of a lattice as blocks and lanes, and the tables of their neighbours.

Each cut axis has two halves, which lie in different vector lanes, as in Grid (arXiv:1512.03487).
So one chain fills the lanes, and a step across a cut exchanges them. A block is the set of sites
that share a vector.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels.stencil import MASK_BITS, Pattern, check_entries, independent_runs
from l2hmc.lattice.ghosts import GhostPattern
from l2hmc.lattice.partition import Partition
from l2hmc.lattice.strips import Place, Rows, Strips, Terms

__all__ = ["Geometry", "Place", "cut_axes"]


def cut_axes(shape: tuple[int, ...], most_lanes: int, by_parity: bool) -> tuple[list, list]:
    """The axes that the lanes halve, with time last, and the step across each of those cuts."""
    even = [axis for axis in reversed(range(len(shape))) if shape[axis] % 2 == 0]
    if by_parity and len(even) < len(shape):
        raise ConfigError(f"even and odd sites need even extents, and these are {list(shape)}")
    # A step of an odd half changes the parity. So one such axis stays whole, and a step across
    # the cut of any other also goes half way along that one.
    odd_halves, halves = [a for a in even if by_parity and shape[a] % 4], np.diag(shape) // 2
    cuts = [axis for axis in even if axis not in odd_halves[:1]]
    cuts = cuts[: min(most_lanes.bit_length() - 1, MASK_BITS)]
    return cuts, [halves[a] + (halves[odd_halves[0]] if a in odd_halves else 0) for a in cuts]


class Geometry:
    """With `by_parity` the sites of a block have one parity, so a field may hold only that one.

    `shape`, `volume` and `slices` are those of the whole lattice. With a `partition`, a field has
    only this rank's `blocks`, and its public layout only the `held` coordinates.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        most_lanes: int = 1,
        by_parity: bool = False,
        partition: Partition | None = None,
    ) -> None:
        cuts, steps = cut_axes(shape, most_lanes, by_parity)
        self._cuts = cuts
        self.strips, self.partition = Strips(shape, cuts, steps, partition), partition
        self.shape, self.lanes, self.slices = shape, 2 ** len(cuts), self.strips.box[0]
        self.dimensions, self.volume = len(shape), math.prod(shape)
        self.blocks = len(self.strips.own) * self.strips.blocks
        self.held = partition.held() if partition else list(map(np.arange, shape))
        self.held_shape = tuple(map(len, self.held))
        self.origin, self._by_parity = (0,) * len(shape), by_parity
        self._patterns: dict[tuple, Pattern] = {}
        check_entries(self.dimensions * self.blocks)

    def site_numbers(self, coordinates: np.ndarray) -> np.ndarray:
        """The lexicographic number of the sites at coordinates [axis, ...], which wrap around."""
        return np.ravel_multi_index(tuple(coordinates), self.shape, mode="wrap")

    def locate(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The block and the lane of the sites [axis, ...]. The block is -1 on another rank."""
        strips, (blocks, lanes) = self.strips, self.strips.locate(coordinates)
        strip, within = np.divmod(blocks, strips.blocks)
        own = np.searchsorted(strips.own, strip) * strips.blocks + within
        return np.where(strips.owners[strip] == strips.rank, own, -1), lanes

    @cached_property
    def sites(self) -> np.ndarray:
        """The number, among the held ones, of the site at [block, lane]."""
        first, steps = self.strips.coordinates(self.strips.own), self.strips.lane_steps
        axes = zip(self.held, first, steps, self.shape, strict=True)
        places = [np.searchsorted(held, (a[:, None] + step) % n) for held, a, step, n in axes]
        return np.ravel_multi_index(places, self.held_shape)

    @cached_property
    def positions(self) -> np.ndarray:
        """`block * lanes + lane` of each held site."""
        return np.argsort(self.sites.ravel())

    @cached_property
    def times(self) -> np.ndarray:
        """The time of each [slice, lane]."""
        return np.arange(self.slices)[:, None] + self.strips.lane_steps[0]

    def of_slice(self, which: int, per_slice: int) -> Place:
        """An entry of a `Lattice.slice_field`."""
        return Place(self.origin, which, per_slice, by_slice=True)

    def held_part(self, values: np.ndarray, axis: int) -> np.ndarray:
        """This rank's sites of an array whose time is at this axis. They may be all that it has."""
        is_whole = self.partition and values.shape[axis : axis + 2] == self.shape[:2]
        return values[self.partition.selection(axis)] if self.partition and is_whole else values

    def whole(self, values: np.ndarray, axis: int) -> np.ndarray:
        """The inverse of `held_part`, for an array that is small enough for every rank."""
        return self.partition.whole(values, axis) if self.partition else values

    def translated(self, field: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """One chain's field [entry, component, lane], moved by a lattice vector."""
        per_site, axes = field.size // self.volume, tuple(range(self.dimensions))
        sources = np.roll(self.positions.reshape(self.shape), shift, axes)
        blocks, lanes = np.divmod(sources.ravel()[self.sites][:, None], self.lanes)
        within = self.lanes * np.arange(per_site)[:, None]
        return field.take(per_site * self.lanes * blocks + lanes + within).reshape(field.shape)

    def blocks_of(self, parity: int) -> np.ndarray:
        """The blocks of the even (0) or odd (1) sites, in the order of a field on that parity."""
        assert self._by_parity
        return np.flatnonzero(self.strips.coordinates(self.strips.own).sum(0) % 2 == parity)

    def link(self, mu: int, along: int = 0, distance: int = 0) -> Place:
        """The link in direction mu, at the site `distance` steps away in the direction `along`."""
        offset = tuple(distance * (axis == along) for axis in range(self.dimensions))
        return Place(offset, mu, self.dimensions)

    def entrywise(self, per_site: int, numbered: bool = False) -> Pattern:
        """A row for each entry of a field."""
        return self.pattern(_own_entries(self.origin, per_site), numbered=numbered)

    def packing(self, per_site: int) -> Pattern:
        """A row for each entry of a field.

        Its columns are its sites' entries in the public layout, and then the entry itself.
        """
        if (found := self._patterns.get(key := ("packing", per_site))) is None:
            volume, strips = self.sites.size, len(self.strips.own)
            check_entries(per_site * volume)
            public = self.sites[:, None] + volume * np.arange(per_site)[:, None]
            own = np.arange(self.blocks * per_site)
            table = np.c_[public.reshape(len(own), -1), own, own * strips // len(own)]
            table = (table << MASK_BITS).astype(np.int32, order="C")
            entries = (per_site * volume,) * self.lanes + (len(own),)
            runs, shifted = independent_runs(strips, len(own)), (False,) * len(entries)
            found = self._patterns[key] = Pattern(table, runs, strips, entries, shifted)
        return found

    def pattern(
        self,
        terms: Sequence[Sequence[Place]],
        parity: int | None = None,
        numbered: bool = False,
        gathers: bool = False,
        only: tuple[int, ...] = (),
    ) -> Pattern:
        """A row for every term at every site, or at those of one `parity`. It is made only once.

        A term lists the place of each column. With `numbered`, the rows serve a random stencil.
        With `gathers`, each row writes only at its own site, and only what no other row reads.
        `only` chooses one phase, and perhaps one colour.
        """
        rows = Rows(tuple(map(tuple, terms)), parity, numbered, gathers, only)
        if (found := self._patterns.get(rows)) is None:
            found = self._patterns[rows] = self._pattern(rows)
        return found

    def parts(self, terms: Sequence[Sequence[Place]]) -> list[tuple[int, ...]]:
        """The values of `only` whose patterns make the whole one, and each need no new ghosts."""
        colours = self.strips.colours(Rows(tuple(map(tuple, terms)), None, False, False, ()))
        is_cut = bool(self.partition and self.partition.counts[1] > 1)
        return sorted({tuple(own[: 1 + is_cut]) for own in colours.T.tolist()})

    def _pattern(self, rows: Rows) -> Pattern:
        strips, terms = self.strips, rows.terms
        entries = tuple(
            (self.slices if place.by_slice else self.blocks >> place.one_parity) * place.per_site
            for place in terms[0]
        )
        numbers = rows.numbered * len(terms) * self.volume // 2 ** (MASK_BITS + 1)
        check_entries(max(*entries, numbers))
        running = np.tile(strips.chosen(rows) & (not self.partition), (len(terms), 1))
        _, table, runs = strips.table(rows, running, np.arange(strips.count))
        parts = (table, runs, strips.count, entries, strips.shifted(rows))
        return GhostPattern(*parts, strips, rows) if self.partition else Pattern(*parts)

    @cached_property
    def lane_offsets(self) -> np.ndarray:
        """What each lane adds to the number of a row, to make it unique on the whole lattice.

        The sum is the site's own number, unless a step across a cut goes along two axes.
        """
        is_cut = np.isin(np.arange(self.dimensions), self._cuts)
        return self.site_numbers(self.strips.lane_steps * is_cut[:, None])


@cache
def _own_entries(origin: tuple[int, ...], per_site: int) -> Terms:
    return tuple((Place(origin, which, per_site),) for which in range(per_site))
