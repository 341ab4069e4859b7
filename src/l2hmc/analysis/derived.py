"""Functions of several means, with errors that carry their correlations and autocorrelations.

Each is linearised about the means, and the Gamma method runs on that one series (hep-lat/0306017).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.spacing import as_chains
from l2hmc.errors import ConfigError

# The derivatives are taken over this fraction of each mean's naive error. It is small because a
# function may cancel the errors of correlated means, and so be far from linear in each alone.
_STEP = 1e-3


class Linear(NamedTuple):
    """A function of some means, linearised about them."""

    values: np.ndarray  # of the function at the means
    slopes: np.ndarray  # [mean, value]
    deviations: np.ndarray  # from the means: [chain, draw, mean]
    times: np.ndarray | None

    def _error(self, slope: np.ndarray) -> float:
        if not (used := np.flatnonzero(slope)).size or not np.isfinite(slope).all():
            return math.nan
        found = gamma_method(self.deviations[..., used] @ slope[used], times=self.times).mean
        return found["error"] if found else math.nan

    def estimates(self) -> Any:
        found = np.empty(self.values.size, object)
        found[:] = list(map(estimate, self.values.ravel(), map(self._error, self.slopes.T)))
        return found.reshape(self.values.shape).tolist()

    def part(self, chosen: slice) -> "Linear":
        """Some values of a vector."""
        return self._replace(values=self.values[chosen], slopes=self.slopes[:, chosen])

    def weighted_sum(self, weights: np.ndarray) -> Estimate | None:
        return estimate(self.values @ weights, self._error(self.slopes @ weights))

    def covariance(self) -> np.ndarray:
        """That of a vector. Each of its principal axes has its own autocorrelations."""
        changes = (self.deviations @ self.slopes).reshape(-1, self.values.size)
        changes = changes[np.isfinite(changes).all(1)]
        axes = np.linalg.eigh(changes.T @ changes).eigenvectors
        errors = np.array([self._error(self.slopes @ axis) for axis in axes.T])
        return (axes * errors**2) @ axes.T


def derive(function: Callable[..., ArrayLike], *series: ArrayLike) -> Any:
    """The estimate of `function(*means)`, for series [chain, draw, ...] of the same draws.

    A function that returns an array gives nested lists, with None for what has no finite error.
    A series may be complex, and its chains may differ in length.
    """
    return linearised(function, *series).estimates()


def linearised(function: Callable[..., ArrayLike], *series: ArrayLike) -> Linear:
    chains = list(map(as_chains, series))
    arrays = [np.asarray(one) for one, _ in chains]
    arrays = [np.ascontiguousarray(a, np.result_type(a, np.float64)) for a in arrays]
    if len({a.shape[:2] for a in arrays}) != 1 or arrays[0].ndim < 2 or not arrays[0].size:
        raise ConfigError("each series must be [chain, draw, ...], with the same chains and draws")
    times = next((own for _, own in chains if own is not None), None)
    # A complex number counts as its two parts.
    reals = [a.reshape(*a.shape[:2], -1).view(np.float64) for a in arrays]
    data, ends = np.concatenate(reals, axis=2), np.cumsum([a.shape[2] for a in reals])[:-1]
    drawn = data.reshape(-1, data.shape[2]) if times is None else data[times == times]
    means, steps = drawn.mean(0), _STEP * drawn.std(0) / math.sqrt(len(drawn))
    data -= means

    def at(point: np.ndarray) -> np.ndarray:
        parts = zip(np.split(point, ends), arrays, strict=True)
        with np.errstate(all="ignore"):
            value = np.asarray(function(*(p.view(a.dtype).reshape(a.shape[2:]) for p, a in parts)))
        if value.dtype.kind == "c":
            raise ConfigError("the function is complex: let it return its real and imaginary parts")
        return value.astype(np.float64)

    values = at(means)
    slopes = np.zeros((len(means), values.size))
    for index in np.flatnonzero(steps > 0):
        shift = steps[index] * (np.arange(len(means)) == index)
        with np.errstate(invalid="ignore"):
            slopes[index] = (at(means + shift) - at(means - shift)).ravel() / (2 * steps[index])
    return Linear(values, slopes, data, times)
