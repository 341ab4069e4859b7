"""Sites as blocks and lanes, and the tables of their neighbours.

Each split axis is cut in two halves, which lie in different vector lanes, as in Grid
(arXiv:1512.03487). So one chain fills the lanes, and a step across a cut exchanges them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.stencil import MASK_BITS, Pattern


class Place(NamedTuple):
    """Entry `which` of the `per_site` that a field has at the site `offset` away."""

    offset: tuple[int, ...]
    which: int
    per_site: int


class Geometry:
    def __init__(self, shape: tuple[int, ...], most_lanes: int) -> None:
        # Time is cut last: its slices are what threads share.
        even = [axis for axis in reversed(range(len(shape))) if shape[axis] % 2 == 0]
        self._split = even[: min(most_lanes.bit_length() - 1, MASK_BITS)]
        self._local = tuple(n // 2 if axis in self._split else n for axis, n in enumerate(shape))
        self.shape, self.lanes, self.blocks = shape, 2 ** len(self._split), math.prod(self._local)

    @cached_property
    def sites(self) -> np.ndarray:
        """The lexicographic site at [block, lane]."""
        coordinates = np.indices(self._local).reshape(len(self.shape), -1, 1).repeat(self.lanes, 2)
        for bit, axis in enumerate(self._split):
            coordinates[axis] += self._local[axis] * (np.arange(self.lanes) >> bit & 1)
        return np.ravel_multi_index(tuple(coordinates), self.shape)

    @cached_property
    def positions(self) -> np.ndarray:
        """`block * lanes + lane` of each site."""
        return np.argsort(self.sites.ravel())

    def pattern(
        self, terms: Sequence[Sequence[Place]], outputs: int, first_slice_only: bool = False
    ) -> Pattern:
        """Every term at every site. A term lists its inputs' places, then its `outputs` ones."""
        reach = max(place.offset[0] for term in terms for place in term)
        phases = [[0]] if first_slice_only else _phases(self._local[0], reach)
        slices = [t for phase in phases for t in phase]
        origin = np.indices(self._local, np.int32)[:, slices].reshape(len(self.shape), -1)
        table: np.ndarray = np.empty((origin.shape[1], len(terms), len(terms[0]) + 1), np.int32)
        table[..., -1] = origin[0, :, None] << MASK_BITS
        for row, term in enumerate(terms):
            for column, place in enumerate(term):
                moved = origin + np.array(place.offset)[:, None]
                wraps, inside = np.divmod(moved, np.array(self._local)[:, None])
                entry = (
                    np.ravel_multi_index(tuple(inside), self._local) * place.per_site + place.which
                )
                mask = sum((wraps[axis] & 1) << bit for bit, axis in enumerate(self._split))
                table[:, row, column] = entry << MASK_BITS | mask
        table = table.reshape(-1, table.shape[-1])
        per_site = terms[0][-1].per_site
        written = Counter(place.which for term in terms for place in term[-outputs:])
        return Pattern(
            table,
            tuple(map(len, phases)),
            origin.shape[1] * per_site,
            shifted=tuple((table & (2**MASK_BITS - 1)).any(0).tolist()),
            overlapping=any(written[which] != 1 for which in range(per_site)),
        )


def _phases(extent: int, reach: int) -> list[list[int]]:
    """Groups of time slices that lie more than `reach` apart."""
    phases: dict[int, list[int]] = {}
    for t in range(extent):
        for phase in (phases.setdefault(number, []) for number in count()):
            if all(reach < t - other < extent - reach for other in phase):
                phase.append(t)
                break
    return list(phases.values())
