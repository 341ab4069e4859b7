"""The result of one test of `l2hmc check`, and the statistics that it rests on."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.analysis.diagnostics import SIGMAS


class Finding(NamedTuple):
    name: str
    passed: bool
    detail: str


def within(name: str, differences: Iterable[ArrayLike], tolerance: float = 1e-8) -> Finding:
    """Passes if no difference exceeds the tolerance."""
    worst = float(np.max([np.max(np.abs(difference)) for difference in differences]))
    return Finding(name, worst <= tolerance, f"off by {worst:.1e}, of {tolerance:.0e} allowed")


def standard_errors(values: np.ndarray, step: float = 0.0) -> float:
    """How far the mean of independent values lies from 0, in its standard errors.

    For values that change only rarely and then by `step`, the error allows for one such change.
    """
    spread = np.sqrt(np.sum(values**2) + step**2)
    return float(abs(values.sum()) / spread) if spread else 0.0


def all_near_zero(name: str, distances: Mapping[str, float]) -> Finding:
    """Passes if none of these `standard_errors` is beyond a fluctuation."""
    worst = max(distances, key=lambda key: np.nan_to_num(distances[key], nan=np.inf))
    detail = f"the largest deviation is {distances[worst]:.1f} standard errors, in {worst}"
    return Finding(name, distances[worst] < SIGMAS, detail)
