"""Which of the ranks that share a lattice holds which sites.

It cuts time and x. Where the vector lanes halve an axis, a rank has the same stretch of both
halves, so that its vectors are those of the whole lattice.
"""

import math
from typing import NamedTuple

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.split import Messenger


class Partition(NamedTuple):
    shape: tuple[int, ...]
    periods: tuple[int, int]  # in t and x: sites this far apart have one owner
    counts: tuple[int, int]  # the ranks along t and x
    messenger: Messenger | None = None

    @staticmethod
    def of(shape: tuple[int, ...], halves_time: bool, ranks: int) -> "Partition":
        """The most even one, and of those the one with the least surface."""
        periods = (shape[0] // (1 + halves_time), shape[1] // (2 - shape[1] % 2))
        choices = [(n, ranks // n) for n in range(min(ranks, periods[0]), 0, -1) if ranks % n == 0]
        if not (choices := [counts for counts in choices if counts[1] <= periods[1]]):
            raise ConfigError(
                f"split={ranks} does not fit {list(shape)}: it must be a product of at most "
                f"{periods[0]} ranks along time and at most {periods[1]} along x"
            )

        def cost(counts: tuple[int, int]) -> tuple[int, float]:
            pairs = list(zip(periods, counts, strict=True))
            return math.prod(-(-a // n) for a, n in pairs), sum(n / a for a, n in pairs if n > 1)

        return Partition(shape, periods, min(choices, key=cost))

    @property
    def rank(self) -> int:
        return self.messenger.rank if self.messenger else 0

    def _place(self, axis: int, coordinates: np.ndarray) -> np.ndarray:
        return coordinates % self.periods[axis] * self.counts[axis] // self.periods[axis]

    def owners(self, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._place(0, t) * self.counts[1] + self._place(1, x)

    def held(self, rank: int | None = None) -> list[np.ndarray]:
        """The coordinates of a rank's sites along each axis."""
        places, every = divmod(self.rank if rank is None else rank, self.counts[1]), self.shape
        found = [np.flatnonzero(self._place(a, np.arange(every[a])) == places[a]) for a in (0, 1)]
        return [*found, *map(np.arange, every[2:])]

    def selection(self, axis: int, rank: int | None = None) -> tuple:
        """It selects a rank's sites from an array whose time is at this axis."""
        return (*[slice(None)] * axis, *np.ix_(*self.held(rank)[:2]))

    def whole(self, values: np.ndarray, axis: int) -> np.ndarray:
        """A small array [..., t, x, ...] of this rank's sites, joined with those of the others."""
        found = np.zeros((*values.shape[:axis], *self.shape[:2], *values.shape[axis + 2 :]))
        found[self.selection(axis)] = values
        return self.total(found).astype(values.dtype)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Over the ranks. It is exact if each number is 0 on all ranks but one."""
        assert self.messenger
        return self.messenger.sum(values.ravel()).reshape(values.shape)
