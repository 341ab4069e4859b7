"""Functions of several means, with errors that carry their correlations and autocorrelations.

Each is linearised about the means, and the Gamma method runs on that one series (hep-lat/0306017).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.analysis.gamma import gamma_method
from l2hmc.errors import ConfigError

# The derivatives are taken over this fraction of each mean's naive error. It is small because a
# function may cancel the errors of correlated means, and so be far from linear in each alone.
_STEP = 1e-3


def derive(function: Callable[..., ArrayLike], *series: ArrayLike) -> Any:
    """The estimate of `function(*means)`, for series [chain, draw, ...] of the same draws.

    A function that returns an array gives nested lists, with None for what has no finite error.
    """
    arrays = [np.asarray(one, np.float64) for one in series]
    if len({a.shape[:2] for a in arrays}) != 1 or arrays[0].ndim < 2 or not arrays[0].size:
        raise ConfigError("each series must be [chain, draw, ...], with the same chains and draws")
    data = np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], axis=2)
    ends, means = np.cumsum([a[0, 0].size for a in arrays])[:-1], data.mean((0, 1))
    data -= means

    def at(point: np.ndarray) -> np.ndarray:
        parts = (p.reshape(a.shape[2:]) for p, a in zip(np.split(point, ends), arrays, strict=True))
        with np.errstate(all="ignore"):
            return np.asarray(function(*parts), np.float64)

    values, steps = at(means), _STEP * data.std((0, 1)) / math.sqrt(data[..., 0].size)
    slopes = np.zeros((len(means), values.size))
    for index in np.flatnonzero(steps > 0):
        shift = steps[index] * (np.arange(len(means)) == index)
        with np.errstate(invalid="ignore"):
            slopes[index] = (at(means + shift) - at(means - shift)).ravel() / (2 * steps[index])

    def with_error(value: float, slope: np.ndarray) -> Estimate | None:
        if not (used := np.flatnonzero(slope)).size or not np.isfinite(slope).all():
            return None
        found = gamma_method(data[..., used] @ slope[used]).mean
        return found and estimate(value, found["error"])

    found = np.empty(values.size, object)
    found[:] = [with_error(*pair) for pair in zip(values.ravel(), slopes.T, strict=True)]
    return found.reshape(values.shape).tolist()
