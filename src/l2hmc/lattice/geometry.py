"""The sites of a lattice as blocks and lanes, and the tables of their neighbours.

Each split axis is cut in two halves, which lie in different vector lanes, as in Grid
(arXiv:1512.03487). So one chain fills the lanes, and a step across a cut exchanges them. A block
is the set of sites that share a vector.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels.stencil import MASK_BITS, Pattern, check_entries


class Place(NamedTuple):
    """Entry `which` of the `per_site` that a field has at the site `offset` away."""

    offset: tuple[int, ...]
    which: int = 0
    per_site: int = 1
    one_parity: bool = False  # whether the field holds only the sites of that site's parity
    by_slice: bool = False  # whether its entries serve whole time slices; then `offset` is 0


Terms = tuple[tuple[Place, ...], ...]


class Geometry:
    """With `by_parity` the sites of a block have one parity, so a field may hold only that one."""

    def __init__(
        self, shape: tuple[int, ...], most_lanes: int = 1, by_parity: bool = False
    ) -> None:
        # Time is cut last: its slices are what threads share.
        even = [axis for axis in reversed(range(len(shape))) if shape[axis] % 2 == 0]
        if by_parity and len(even) < len(shape):
            raise ConfigError(f"even and odd sites need even extents, and these are {list(shape)}")
        # A step of an odd half changes the parity. So one such axis stays whole, and a step across
        # the cut of any other also goes half way along that one.
        odd_halves = [axis for axis in even if by_parity and shape[axis] % 4]
        split = [axis for axis in even if axis not in odd_halves[:1]]
        split = split[: min(most_lanes.bit_length() - 1, MASK_BITS)]
        halves = np.diag(shape) // 2
        self._steps = [halves[a] + (halves[odd_halves[0]] if a in odd_halves else 0) for a in split]
        self._local = tuple(n // 2 if axis in split else n for axis, n in enumerate(shape))
        self.shape, self.lanes, self.blocks = shape, 2 ** len(split), math.prod(self._local)
        self.dimensions, self.volume, self.slices = len(shape), math.prod(shape), self._local[0]
        self.origin, self._by_parity = (0,) * len(shape), by_parity
        self._patterns: dict[tuple, Pattern] = {}
        check_entries(self.dimensions * self.blocks)

    def _coordinates(self) -> np.ndarray:
        """Those of lane 0: [axis, block]."""
        return np.indices(self._local, np.int32).reshape(self.dimensions, -1)

    def site_numbers(self, coordinates: np.ndarray) -> np.ndarray:
        """The lexicographic number of the sites at coordinates [axis, ...], which wrap around."""
        return np.ravel_multi_index(tuple(coordinates), self.shape, mode="wrap")

    @cached_property
    def sites(self) -> np.ndarray:
        """The number of the site at [block, lane]."""
        lanes = np.zeros((self.dimensions, 1, self.lanes), np.int32)
        for bit, step in enumerate(self._steps):
            lanes += step[:, None, None] * (np.arange(self.lanes) >> bit & 1)
        return self.site_numbers(self._coordinates()[..., None] + lanes)

    @cached_property
    def positions(self) -> np.ndarray:
        """`block * lanes + lane` of each site."""
        return np.argsort(self.sites.ravel())

    @cached_property
    def times(self) -> np.ndarray:
        """The time of each [slice, lane]."""
        return self.sites[:: self.blocks // self.slices] // math.prod(self.shape[1:])

    def of_slice(self, which: int, per_slice: int) -> Place:
        """An entry of a `Lattice.slice_field`."""
        return Place(self.origin, which, per_slice, by_slice=True)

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
        return np.flatnonzero(self._coordinates().sum(0) % 2 == parity)

    def link(self, mu: int, along: int = 0, distance: int = 0) -> Place:
        """The link in direction mu, at the site `distance` steps away in the direction `along`."""
        offset = tuple(distance * (axis == along) for axis in range(self.dimensions))
        return Place(offset, mu, self.dimensions)

    def entrywise(self, per_site: int, numbered: bool = False) -> Pattern:
        """A row for each entry of a field."""
        return self.pattern(_own_entries(self.origin, per_site), numbered=numbered)

    def packing(self, per_site: int) -> Pattern:
        """A row for each entry of a field. Its columns are its sites' entries in the public layout,
        and then the entry itself.
        """
        if (found := self._patterns.get(key := ("packing", per_site))) is None:
            public = self.sites[:, None] + self.volume * np.arange(per_site)[:, None]
            own = np.arange(self.blocks * per_site)
            table = np.c_[public.reshape(len(own), -1), own, own * self.slices // len(own)]
            check_entries(per_site * self.volume)
            entries = (per_site * self.volume,) * self.lanes + (len(own),)
            table = (table << MASK_BITS).astype(np.int32, order="C")
            found = Pattern(table, (self.slices,), entries, (False,) * len(entries))
            self._patterns[key] = found
        return found

    def pattern(
        self,
        terms: Sequence[Sequence[Place]],
        parity: int | None = None,
        first_slice_only: bool = False,
        numbered: bool = False,
        gathers: bool = False,
    ) -> Pattern:
        """A row for every term at every site, or at those of one `parity`. It is made only once.

        A term lists the place of each column. With `numbered`, the rows serve a random stencil.
        With `gathers`, each row writes only at its own site, and only what no other row reads.
        """
        key = (tuple(map(tuple, terms)), parity, first_slice_only, numbered, gathers)
        if (found := self._patterns.get(key)) is None:
            found = self._patterns[key] = self._pattern(*key)
        return found

    def _pattern(
        self,
        terms: Terms,
        parity: int | None,
        first_slice_only: bool,
        numbered: bool,
        gathers: bool,
    ) -> Pattern:
        blocks = self.blocks // self.slices if first_slice_only else self.blocks
        entries = tuple(
            (self.slices if place.by_slice else blocks // (1 + place.one_parity)) * place.per_site
            for place in terms[0]
        )
        check_entries(max(*entries, numbered * len(terms) * self.volume // 2 ** (MASK_BITS + 1)))
        reach = 0 if gathers else max(abs(place.offset[0]) for term in terms for place in term)
        phases = [[0]] if first_slice_only else _phases(self.slices, reach)
        by_slice = self._coordinates().reshape(self.dimensions, self.slices, -1)
        origin = by_slice[:, [t for phase in phases for t in phase]].reshape(self.dimensions, -1)
        origin = origin if parity is None else origin[:, origin.sum(0) % 2 == parity]

        table: np.ndarray = np.empty(
            (origin.shape[1], len(terms), len(entries) + numbered + 1), np.int32
        )
        table[..., -1] = origin[0, :, None] << MASK_BITS
        if numbered:
            table[..., -2] = self.site_numbers(origin)[:, None] + self.volume * np.arange(
                len(terms)
            )
        for row, term in enumerate(terms):
            for column, (offset, which, per_site, one_parity, in_slices) in enumerate(term):
                sites = self.site_numbers(origin + np.array(offset)[:, None])
                block, mask = np.divmod(self.positions[sites], self.lanes)
                block = self._halved[block] if one_parity else block
                block = origin[0] if in_slices else block
                table[:, row, column] = (block * per_site + which) << MASK_BITS | mask
        table = table.reshape(-1, table.shape[-1])
        shifted = (table[:, : len(entries)] & (2**MASK_BITS - 1)).any(0)
        return Pattern(table, tuple(map(len, phases)), entries, tuple(shifted.tolist()))

    @cached_property
    def _halved(self) -> np.ndarray:
        """The number of each block among those of its parity."""
        numbers = np.empty(self.blocks, int)
        for parity in (0, 1):
            numbers[self.blocks_of(parity)] = np.arange(self.blocks // 2)
        return numbers

    @cached_property
    def lane_offsets(self) -> np.ndarray:
        """What each lane adds to the number of a row, to make it unique on the whole lattice.

        The sum is the site's own number, unless a step across a cut goes along two axes.
        """
        cuts = [step * (np.array(self._local) < self.shape) for step in self._steps]
        numbers = np.array([self.site_numbers(cut) for cut in cuts], int)
        return (np.arange(self.lanes)[:, None] >> np.arange(len(cuts)) & 1) @ numbers


@cache
def _own_entries(origin: tuple[int, ...], per_site: int) -> Terms:
    return tuple((Place(origin, which, per_site),) for which in range(per_site))


def _phases(extent: int, reach: int) -> list[list[int]]:
    """Groups of time slices that lie more than `reach` apart."""
    phases: dict[int, list[int]] = {}
    for t in range(extent):
        for phase in (phases.setdefault(number, []) for number in count()):
            if all(reach < t - other < extent - reach for other in phase):
                phase.append(t)
                break
    return list(phases.values())
