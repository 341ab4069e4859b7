"""The Gamma method of U. Wolff, hep-lat/0306017, over chains with one common mean.

tau_int is 1/2 plus the sum of the autocorrelations, so N draws are worth N / (2 tau_int).
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.analysis.spacing import as_chains
from l2hmc.errors import ConfigError

Transform = Callable[[np.ndarray], np.ndarray]

_WINDOW_FACTOR = 2.0  # Wolff's S
_MIN_DRAWS = 8
_MIN_CHAINS_FOR_SCATTER = 4
_BLOCK_VALUES = 2**21
_LONGEST_GRID = 2**24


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


def gamma_method(
    series: Any, transform: Transform | None = None, times: np.ndarray | None = None
) -> Gamma:
    """Of `transform(series)`, for anything that slices like an array [chain, draw], or [draw].

    Chains may differ in length. Those of an analysis of files bring their own `times`.
    """
    series, own_times = as_chains(series)
    series = np.atleast_2d(series) if len(series.shape) < 2 else series
    if len(series.shape) != 2:
        raise ConfigError(f"a series is [chain, draw], not {list(series.shape)}")
    if getattr(series.dtype, "kind", "") == "c":
        raise ConfigError("the series is complex: take its real or imaginary part, or use derive")
    if not math.prod(series.shape):
        return Gamma(None, None, 0.0, np.ones(1), 0, 0)
    times = own_times if times is None else times
    sums = _even(series, transform) if times is None else _uneven(series, transform, times)
    mean, variance, samples = sums.mean, float(sums.covariance[0]), int(sums.pairs[0])
    if not variance > (1e-14 * mean) ** 2:
        return Gamma(None, None, 0.0, np.ones(1), 0, samples)

    rho = sums.covariance / variance
    running = np.maximum(np.cumsum(rho) - 0.5, 0.5 + 1e-12)
    window = _window(running, samples) if series.shape[1] >= _MIN_DRAWS else None
    if window is None:
        # Independent chains still give an error, however correlated each one is.
        chains, found = len(sums.deviations), None
        if chains >= _MIN_CHAINS_FOR_SCATTER:
            scatter = math.sqrt(np.sum(sums.deviations**2) * chains / (chains - 1))
            found = estimate(mean, scatter / samples)
        return Gamma(found, None, variance, rho, len(rho) - 1, samples)
    # Each pair of draws adds its covariance to the variance of the mean.
    shares = sums.pairs[1 : window + 1] / samples
    of_mean = max(0.5 + shares @ rho[1 : window + 1], 0.5) + sums.coincident / samples
    unbiased, tau = 1 + (2 * window + 1) / samples, running[window]
    tau_error = 2 * tau * math.sqrt(abs(window + 0.5 - tau) / (samples * shares.mean() or 1))
    error = math.sqrt(2 * of_mean * unbiased * variance / samples)
    tau_int = estimate(tau * unbiased / (1 + 1 / samples), tau_error)
    return Gamma(estimate(mean, error), tau_int, variance, rho, window, samples)


class _Sums(NamedTuple):
    mean: float
    deviations: np.ndarray  # each chain's sum of them
    covariance: np.ndarray  # at each lag
    pairs: np.ndarray  # of draws, at each lag
    coincident: float = 0.0  # pairs of two draws at one time


def _lagged_products(blocks: Iterable[np.ndarray], length: int, lags: int) -> np.ndarray:
    padded = fft.next_fast_len(length + lags, real=True)
    power = sum(np.sum(abs(fft.rfft(block, padded)) ** 2, axis=0) for block in blocks)
    return fft.irfft(power, padded)[:lags]


def _even(series: Any, transform: Transform | None) -> _Sums:
    chains, draws = series.shape
    means = np.concatenate([block.mean(1) for block in chain_blocks(series, transform)])
    mean, lags = means.mean(), max(draws // 2, 1)
    products = _lagged_products((b - mean for b in chain_blocks(series, transform)), draws, lags)
    covariance = products / (chains * (draws - np.arange(lags)))
    return _Sums(mean, draws * (means - mean), covariance, np.full(lags, chains * draws))


def _uneven(series: Any, transform: Transform | None, times: np.ndarray) -> _Sums:
    """Each draw counts at the whole time that is nearest to its own."""
    rows = (row for block in chain_blocks(series, transform) for row in block)
    present = [(row[t == t], t[t == t]) for row, t in zip(rows, times, strict=True)]
    if not (present := [(values, t) for values, t in present if len(t)]):
        return _Sums(0.0, np.zeros(0), np.zeros(1), np.zeros(1))
    values = np.concatenate([chain for chain, _ in present])
    mean, counts, sums = values.mean(), [], []
    # No lag that is summed spans a longer gap.
    longest = min(len(values), max(_LONGEST_GRID // len(values), 2))
    for chain, t in present:
        places = np.floor(np.r_[0, np.minimum(np.diff(t), longest).cumsum()] + 0.5).astype(int)
        counts.append(np.bincount(places)[None])
        sums.append(np.bincount(places, chain - mean)[None])
    length = max(count.size for count in counts)
    products, pairs = (_lagged_products(a, length, max(length // 2, 1)) for a in (sums, counts))
    pairs = pairs.round()
    coincident = (pairs[0] - len(values)) / 2
    products[0], pairs[0] = np.sum((values - mean) ** 2), len(values)
    seen = np.flatnonzero(pairs)
    covariance = np.interp(np.arange(len(pairs)), seen, products[seen] / pairs[seen])
    return _Sums(mean, np.array([total.sum() for total in sums]), covariance, pairs, coincident)


def _window(running: np.ndarray, samples: int) -> int | None:
    """The first lag at which the bias from stopping is below the noise from going on."""
    windows, tau_int = np.arange(1, len(running)), running[1:]
    tau = _WINDOW_FACTOR / np.log((2 * tau_int + 1) / (2 * tau_int - 1))
    settled = np.exp(-windows / tau) < tau / np.sqrt(windows * samples)
    return int(windows[settled.argmax()]) if settled.any() else None
