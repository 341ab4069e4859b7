"""The exact determinant of the Dirac operator in two dimensions, from transfer matrices.

In the basis where gamma_0 is diagonal, the Dirac equation gives the spinors of the next time slice
from those of this one. With T the product of these transfer matrices, and B the operator within a
slice, |det D| = |det(1 + T)| prod det(2 kappa B) (Gibbs, Phys. Lett. B 172 (1986) 53). In the
Coulomb gauge B is diagonal in the spatial momentum, and the time links are diagonal in space.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.fft import fft, ifft

from l2hmc.errors import ConfigError
from l2hmc.quarks.operator import Couplings

MOST_ROWS = 2048

# A product of transfer matrices may grow by exp of this. Rounding then changes ln det by 1e-7.
_MOST_GROWTH = 18.0
_CACHED_ENTRIES = 2**14  # chains go together until their matrices have this many entries


def plaquette_angles(x: np.ndarray) -> np.ndarray:
    """[chain, T, X] from the angles of the links [chain, 2, T, X]."""
    return x[:, 0] + np.roll(x[:, 1], -1, 1) - np.roll(x[:, 0], -1, 2) - x[:, 1]


class Determinant:
    """It refuses a lattice whose last matrix would have more than `MOST_ROWS` rows."""

    def __init__(self, shape: tuple[int, ...], couplings: Couplings, threads: int = 1) -> None:
        self._couplings, self._threads, hop = couplings, threads, 2 * couplings.kappa
        self._extent, self._width = shape
        growth = math.log(max(1 + 1 / hop, 1 / (1 - hop)) * (1 + abs(couplings.csw) / 2) ** 2)
        count = min(math.ceil(self._extent * growth / _MOST_GROWTH), self._extent)
        self._stretches = np.array_split(np.arange(self._extent), count)
        if (rows := 2 * self._width * count) > MOST_ROWS:
            raise ConfigError(
                f"the exact determinant on {list(shape)} needs a matrix of {rows} rows, and its "
                f"limit is {MOST_ROWS}: use a smaller lattice, or samplers=[hmc]"
            )

    @property
    def work(self) -> float:
        """The operations for one chain."""
        entries, rows = 4 * self._width**2, 2 * self._width * len(self._stretches)
        return self._extent * entries * (10 * math.log2(self._width) + 20) + rows**3

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """ln |det D| of each chain, from the angles of its links [chain, 2, T, X]."""
        together = max(_CACHED_ENTRIES // (2 * self._width) ** 2, 1)
        parts = (x[n : n + together].astype(np.float64) for n in range(0, len(x), together))
        with ThreadPoolExecutor(self._threads) as pool:
            return np.concatenate(list(pool.map(self._logarithms, parts)))

    def _logarithms(self, x: np.ndarray) -> np.ndarray:
        (kappa, csw, boundary), width, size = self._couplings, self._width, 2 * self._width
        # The gauge transformation that makes the spatial links of each slice equal.
        mean = x[:, 1].mean(-1, keepdims=True)
        turn = np.cumsum(x[:, 1] - mean, -1) - (x[:, 1] - mean)
        backwards = np.exp(-1j * (x[:, 0] + turn - np.roll(turn, -1, 1)))
        momenta = 2 * np.pi * np.arange(width) / width + mean
        within, mixing = 1 - 2 * kappa * np.cos(momenta), 2 * kappa * np.sin(momenta)
        entries = np.array([2 * kappa + 0 * within, mixing, (mixing**2 + within**2) / (2 * kappa)])
        entries = (entries / within).astype(complex)
        leaves = np.sin(plaquette_angles(x))
        for axis in (1, 2):
            leaves = leaves + np.roll(leaves, 1, axis)
        clover = csw / 8 * leaves

        # Each stretch of slices is one block of a cyclic matrix that has the determinant of 1 + T.
        count = len(self._stretches)
        cyclic = np.zeros((len(x), count, size, count, size), complex)
        for number, stretch in enumerate(self._stretches):
            unit = np.eye(size, dtype=complex).reshape(size, 2, 1, width)
            spinors = unit.swapaxes(0, 1).repeat(len(x), 2)  # [spin, column, chain, x]
            for t in stretch:
                if csw:
                    spinors[0] -= clover[:, t] * spinors[1]
                (upper, lower), (a, b, d) = (
                    (spinors := fft(spinors, overwrite_x=True)),
                    entries[:, :, t],
                )
                mixed = b * upper
                upper *= a
                upper += b * lower
                lower *= d
                lower += mixed
                spinors = ifft(spinors, overwrite_x=True)
                if csw:
                    spinors[1] += clover[:, t] * spinors[0]
                spinors *= backwards[:, t]
            sign = 1 if number == 0 and boundary == "antiperiodic" else -1
            transposed = spinors.transpose(2, 1, 0, 3).reshape(len(x), size, size)
            cyclic[:, number, :, (number + 1) % count] = sign * transposed
        whole = cyclic.reshape(len(x), count * size, -1) + np.eye(count * size)
        return np.linalg.slogdet(whole).logabsdet + np.log(2 * kappa * within).sum((1, 2))
