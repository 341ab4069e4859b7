"""Functions of several means, with errors that carry their correlations and autocorrelations.

Each is linearised about the means, and the Gamma method runs on that one series (hep-lat/0306017).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from l2hmc.analysis.estimate import estimate
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.spacing import as_chains
from l2hmc.errors import ConfigError

# The derivatives are taken over this fraction of each mean's naive error. It is small because a
# function may cancel the errors of correlated means, and so be far from linear in each alone.
_STEP = 1e-3
_SMALLEST_EIGENVALUE = 1e-12  # of a matrix of correlations; a smaller one is rounding


class Linear(NamedTuple):
    """A function of some means, linearised about them."""

    values: np.ndarray  # of the function at the means
    slopes: np.ndarray  # [mean, value]
    deviations: np.ndarray  # from the means: [chain, draw, mean]
    times: np.ndarray | None
    shifts: np.ndarray  # [source, value]: those by one error of each further, independent source

    @staticmethod
    def independent(values: ArrayLike, errors: ArrayLike) -> "Linear":
        """Numbers that come from no series, and have no correlations."""
        values = np.asarray(values, float)
        nothing = (np.zeros((0, values.size)), np.zeros((1, 0, 0)), None)
        return Linear(values, *nothing, np.diag(np.asarray(errors, float)))

    def fluctuations(self) -> np.ndarray:
        """[chain, draw, value]: the deviations of the values, to first order."""
        used = np.flatnonzero(self.slopes.any(1))
        return self.deviations[..., used] @ self.slopes[used]

    @property
    def samples(self) -> float:
        """The number of draws. It is infinite without a series."""
        return int(np.isfinite(self.deviations[..., :1]).sum()) or math.inf

    def independent_samples(self) -> float:
        """About the number of independent draws that the values of a vector rest on."""
        if not len(self.slopes):
            return math.inf
        errors = np.array(list(map(self._statistical, self.slopes.T)))
        return float(np.median(np.nanvar(self.fluctuations(), (0, 1)) / errors**2))

    def _statistical(self, slope: np.ndarray) -> float:
        if not len(slope):
            return 0.0
        if not (used := np.flatnonzero(slope)).size or not np.isfinite(slope).all():
            return math.nan
        found = gamma_method(self.deviations[..., used] @ slope[used], times=self.times).mean
        return found["error"] if found else math.nan

    def errors(self) -> np.ndarray:
        statistical = np.array(list(map(self._statistical, self.slopes.T)))
        return np.hypot(statistical, np.linalg.norm(self.shifts, axis=0))

    def estimates(self) -> Any:
        found = np.empty(self.values.size, object)
        found[:] = list(map(estimate, self.values.ravel(), self.errors()))
        return found.reshape(self.values.shape).tolist()

    def part(self, chosen: Any) -> "Linear":
        """Some of the flattened values, as a vector."""
        own = (self.values.ravel()[chosen], self.slopes[:, chosen])
        return Linear(*own, self.deviations, self.times, self.shifts[:, chosen])

    def times_matrix(self, matrix: np.ndarray) -> "Linear":
        """The vector of values times a matrix [value, new value]."""
        own = (self.values @ matrix, self.slopes @ matrix)
        return Linear(*own, self.deviations, self.times, self.shifts @ matrix)

    def mapped(self, function: Callable[..., ArrayLike]) -> "Linear":
        """The vector `function(*values)`."""
        steps = np.diag(1e-6 * abs(self.values) + 1e-300)
        with np.errstate(all="ignore"):
            ahead, behind = (
                np.array([function(*point) for point in self.values + a]) for a in (steps, -steps)
            )
            found = self.times_matrix((ahead - behind) / (2 * steps.sum(1, keepdims=True)))
            return found._replace(values=np.array(function(*self.values), float))

    def covariance(self) -> np.ndarray:
        """That of a vector. Each of its principal axes has its own autocorrelations."""
        matrix = self.shifts.T @ self.shifts
        if not len(self.slopes):
            return matrix
        changes = self.fluctuations().reshape(-1, self.values.size)
        changes = changes[np.isfinite(changes).all(1)]
        sizes = np.linalg.norm(changes, axis=0) + 1e-300
        weights, axes = np.linalg.eigh((changes / sizes).T @ (changes / sizes))
        axes = axes[:, weights > _SMALLEST_EIGENVALUE]
        errors = np.array([self._statistical(self.slopes @ (axis / sizes)) for axis in axes.T])
        shifts = sizes[:, None] * axes * errors
        return matrix + shifts @ shifts.T


def joined(parts: Sequence[Linear], spacings: Sequence[int] = ()) -> Linear:
    """Vectors from the same chains as one. Each was measured at every `spacings[n]`th draw.

    The draws between two that have all of them count as one.
    """
    period, series = math.lcm(*spacings), [part.fluctuations() for part in parts]
    counts = [period // every for every in spacings] or [1] * len(parts)
    length = min(a.shape[1] // count for a, count in zip(series, counts, strict=True))
    binned = [
        a[:, : length * count].reshape(len(a), length, count, a.shape[2]).mean(2)
        for a, count in zip(series, counts, strict=True)
    ]
    values = np.concatenate([part.values for part in parts])
    shifts = block_diag(*(part.shifts for part in parts))
    return Linear(values, np.eye(len(values)), np.concatenate(binned, 2), parts[0].times, shifts)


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
    return Linear(values, slopes, data, times, np.zeros((0, values.size)))
