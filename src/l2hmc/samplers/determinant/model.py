"""The learned effective action of the quarks in two dimensions: a model of -flavours ln |det D|.

It is linear in its weights. Massless quarks add flavours / 2 pi times sum |F(k)|^2 / k^2 to the
action, for the field strength F (Schwinger, Phys. Rev. 128 (1962) 2425). The first features are
such sums with a few masses. The others are local, or functions of the charge.
"""

import numpy as np
from scipy.fft import irfft2, rfft2

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.terms import CostlyTerm
from l2hmc.ops import Array
from l2hmc.quarks.determinant import plaquette_angles

# Stored weights belong to the features in this order, so these must never change.
_SQUARED_MASSES = (0.02, 0.08, 0.3, 1.2, 5.0)
FEATURES = len(_SQUARED_MASSES) + 5

_OPERATIONS_A_SITE = 400


class Model:
    """Its methods take angles in the public layout."""

    def __init__(self, shape: tuple[int, ...], weights: np.ndarray) -> None:
        self.weights, self._shape = weights, shape
        waves = np.meshgrid(np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1]), indexing="ij")
        squares = sum(4 * np.sin(np.pi * k) ** 2 for k in waves)
        self._kernels = (squares > 0) / (squares + np.reshape(_SQUARED_MASSES, (-1, 1, 1)))
        # A real field's transform holds half of the momenta. The others are their negatives.
        self._copies = np.where((waves[1] == 0) | (waves[1] == 0.5), 1, 2)

    @staticmethod
    def _spectrum(cos: np.ndarray, sin: np.ndarray) -> np.ndarray:
        """That of F, which is smooth and equals the plaquette's angle up to its fifth power."""
        return rfft2(sin * (4 - cos) / 3, norm="ortho")

    def features(self, x: np.ndarray) -> np.ndarray:
        """[chain, feature]."""
        angles = plaquette_angles(x.astype(np.float64))
        cos, sin, volume = np.cos(angles), np.sin(angles), angles[0].size
        power = self._copies * abs(self._spectrum(cos, sin)) ** 2 / 2
        charge = abs(np.rint(angles / (2 * np.pi)).sum((1, 2)))
        local = [((1 - cos) ** n).sum((1, 2)) for n in (1, 2)]
        of_charge = [charge == 0, charge, (2 * np.pi * charge) ** 2 / volume]
        return np.c_[np.einsum("ktx,ctx->ck", self._kernels, power), *local, *of_charge]

    def value(self, x: np.ndarray) -> np.ndarray:
        return self.features(x) @ self.weights

    def gradient(self, x: np.ndarray) -> np.ndarray:
        angles, count = plaquette_angles(x), len(_SQUARED_MASSES)
        cos, sin, weights = np.cos(angles), np.sin(angles), self.weights.astype(x.dtype)
        kernel = np.tensordot(self.weights[:count], self._kernels, 1).astype(x.dtype)
        potential = irfft2(kernel * self._spectrum(cos, sin), self._shape, norm="ortho")
        slope = potential * (4 * cos - cos * cos + sin * sin) / 3
        slope += sin * (weights[count] + 2 * weights[count + 1] * (1 - cos))
        return np.stack([slope - np.roll(slope, 1, 2), np.roll(slope, 1, 1) - slope], 1)


class ModelTerm(CostlyTerm):
    def __init__(self, lattice: Lattice, model: Model) -> None:
        self._lattice, self._model = lattice, model

    def value(self, x: Array) -> Array:
        lattice = self._lattice
        return lattice.ops.asarray(self._model.value(lattice.links_to_numpy(x)), "float64")

    def _force(self, x: Array) -> Array:
        lattice = self._lattice
        return lattice.momenta_from_numpy(self._model.gradient(lattice.links_to_numpy(x)))

    def work(self) -> float:
        return _OPERATIONS_A_SITE * self._lattice.geometry.volume
