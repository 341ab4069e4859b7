"""The Gamma method of U. Wolff, hep-lat/0306017, over chains with one common mean.

tau_int is 1/2 plus the sum of the autocorrelations, so N draws are worth N / (2 tau_int).
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.errors import ConfigError

Transform = Callable[[np.ndarray], np.ndarray]

_WINDOW_FACTOR = 2.0  # Wolff's S
_MIN_DRAWS = 8
_MIN_CHAINS_FOR_SCATTER = 4
_BLOCK_VALUES = 2**21


class Gamma(NamedTuple):
    mean: Estimate | None
    tau_int: Estimate | None  # None if the autocorrelations have not died within the data
    variance: float
    rho: np.ndarray
    window: int
    samples: int

    def rho_error(self, lags: int) -> np.ndarray:
        """Of the first `lags` autocorrelations (M. Luescher, hep-lat/0409106, appendix E)."""
        rho = np.r_[self.rho, np.zeros(2 * lags + self.window + 1)]
        errors = []
        for lag in range(lags):
            k = np.arange(1, lag + self.window + 1)
            errors.append(np.sum((rho[k + lag] + rho[abs(k - lag)] - 2 * rho[k] * rho[lag]) ** 2))
        return np.sqrt(np.array(errors) / self.samples)


def chain_blocks(series: Any, transform: Transform | None = None) -> Iterator[np.ndarray]:
    """A few chains of [chain, draw] at a time, so that a long history is never read whole."""
    chains, draws = series.shape
    size = max(1, _BLOCK_VALUES // max(draws, 1))
    for first in range(0, chains, size):
        block = np.asarray(series[first : first + size], dtype=np.float64)
        yield transform(block) if transform else block


def gamma_method(series: Any, transform: Transform | None = None) -> Gamma:
    """Of `transform(series)`, for anything that slices like an array [chain, draw], or [draw]."""
    if getattr(series, "ndim", 0) < 2:
        series = np.atleast_2d(series)
    if len(series.shape) != 2:
        raise ConfigError(f"a series is [chain, draw], not {list(series.shape)}")
    chains, draws = series.shape
    samples = chains * draws
    if not samples:
        return Gamma(None, None, 0.0, np.ones(1), 0, 0)
    means = np.concatenate([block.mean(1) for block in chain_blocks(series, transform)])
    mean, lags = means.mean(), max(draws // 2, 1)
    power, padded = 0.0, fft.next_fast_len(draws + lags, real=True)
    for block in chain_blocks(series, transform):
        power = power + np.sum(abs(fft.rfft(block - mean, padded)) ** 2, axis=0)
    covariance = fft.irfft(power, padded)[:lags] / (chains * (draws - np.arange(lags)))
    variance = float(covariance[0])
    if not variance > (1e-14 * mean) ** 2:
        return Gamma(None, None, 0.0, np.ones(1), 0, samples)

    rho = covariance / variance
    running = np.maximum(np.cumsum(rho) - 0.5, 0.5 + 1e-12)
    window = _window(running, samples) if draws >= _MIN_DRAWS else None
    if window is None:
        # Independent chains still give an error, however correlated each one is.
        enough = chains >= _MIN_CHAINS_FOR_SCATTER
        found = estimate(mean, means.std(ddof=1) / math.sqrt(chains)) if enough else None
        return Gamma(found, None, variance, rho, lags - 1, samples)
    tau = running[window] * (1 + (2 * window + 1) / samples) / (1 + 1 / samples)
    tau_error = 2 * running[window] * math.sqrt(abs(window + 0.5 - running[window]) / samples)
    error = math.sqrt(2 * tau * variance * (1 + 1 / samples) / samples)
    return Gamma(estimate(mean, error), estimate(tau, tau_error), variance, rho, window, samples)


def _window(running: np.ndarray, samples: int) -> int | None:
    """The first lag at which the bias from stopping is below the noise from going on."""
    windows, tau_int = np.arange(1, len(running)), running[1:]
    tau = _WINDOW_FACTOR / np.log((2 * tau_int + 1) / (2 * tau_int - 1))
    settled = np.exp(-windows / tau) < tau / np.sqrt(windows * samples)
    return int(windows[settled.argmax()]) if settled.any() else None
