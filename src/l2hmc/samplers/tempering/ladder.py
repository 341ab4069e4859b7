"""The ladder whose swaps are all accepted equally often (Syed et al., arXiv:1905.02939)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erf, erfcinv

_LEAST_RATE, _LEAST_DISTANCE = 1e-6, 1e-6


class Ladder(NamedTuple):
    """Factors, and how far each lies from the first.

    If the change of action in a swap is Gaussian, rungs a distance d apart accept erfc(d) of their
    swaps, and distances add.
    """

    factors: np.ndarray
    distances: np.ndarray

    @staticmethod
    def measured(factors: list[float], swap_rates: np.ndarray) -> "Ladder":
        steps = erfcinv(np.clip(swap_rates, _LEAST_RATE, 1)) + _LEAST_DISTANCE
        return Ladder(np.array(factors), np.r_[0, np.cumsum(steps)])

    def even(self, size: int) -> list[float]:
        """`size` factors at equal distances, to five digits."""
        places = np.linspace(0, self.distances[-1], size)
        return [float(f"{c:.5g}") for c in np.interp(places, self.distances, self.factors)]

    def rounds_a_trip(self, size: int) -> float:
        """How many rounds of swaps pass between two round trips, with `size` even rungs."""
        rejected = erf(self.distances[-1] / (size - 1))
        return 2 + 2 * (size - 1) * rejected / max(1 - rejected, 1e-300)

    def best_size(self, most: int, lanes: int, chains: int, threads: int) -> int:
        """The number of rungs, up to `most`, that makes a round trip cheapest.

        A thread updates `lanes` replicas of one chain at once.
        """

        def cost(size: int) -> float:
            return math.ceil(chains * math.ceil(size / lanes) / threads) * self.rounds_a_trip(size)

        return min(range(2, most + 1), key=cost)
