"""The learned term of the Hamiltonian. It depends on the level ln H of the lump height H."""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import logsumexp

from l2hmc.lattice.lumps import Smearing

# Stored potentials are the values at these levels, so they must never change.
LEVEL_STEP = 0.1
LEVELS = LEVEL_STEP * np.arange(-62, 1)


def nearest_level(levels: np.ndarray) -> np.ndarray:
    """Indexes `LEVELS`."""
    inside = np.clip(np.nan_to_num(levels), LEVELS[0], LEVELS[-1])
    return np.rint((inside - LEVELS[0]) / LEVEL_STEP).astype(int)


class Potential:
    """A smooth curve through the `values` at the `LEVELS`, and flat beyond them."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self._curve = values, PchipInterpolator(LEVELS, values)

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        return self._curve(np.clip(levels, LEVELS[0], LEVELS[-1]))

    def energy(self, levels: np.ndarray) -> np.ndarray:
        """-ln of the mean of exp(-V) over the last axis."""
        return math.log(levels.shape[-1]) - logsumexp(-self(levels), -1)

    def slope(self, levels: np.ndarray) -> np.ndarray:
        inside = np.clip(levels, LEVELS[0], LEVELS[-1])
        return np.where(inside == levels, self._curve(inside, 1), 0.0)


class Bias(NamedTuple):
    """The biased distribution is exp(-S - V), where V is the potential at the field's level.

    A `local` one has a level for each hypercube, and exp(-V) is the mean over those.
    """

    smearing: Smearing
    potential: Potential
    local: bool = False
