"""Chains of unequal length or uneven spacing.

They are held as [chain, draw], padded at their ends. Beside them stand their times, which count
the closest usual spacing of any chain, and are NaN in the padding.
"""

from collections import Counter
from typing import Any

import numpy as np

from l2hmc.errors import ConfigError


def usual_step(trajectories: np.ndarray) -> int:
    """The most common step of one chain, or 0 if it has none."""
    counts = Counter(step for step in np.diff(trajectories).tolist() if step > 0)
    return min(counts, key=lambda step: (-counts[step], step), default=0)


def closest_step(chains: list[np.ndarray]) -> int:
    return min(filter(None, map(usual_step, chains)), default=1)


def times_of(series: Any) -> np.ndarray | None:
    """Those of a column in an analysis of files. None if all its chains are even and alike."""
    coords = getattr(series, "coords", {})
    if "trajectory" not in coords or "chain_of_file" not in coords or series.dims[:1] != ("chain",):
        return None
    present = coords["chain_of_file"].values >= 0
    if present.ndim != 2:
        return None
    chains = [row[kept] for row, kept in zip(coords["trajectory"].values, present, strict=True)]
    unit, times = closest_step(chains), np.full(present.shape, np.nan)
    for row, chain in zip(times, chains, strict=True):
        numbered = usual_step(chain)
        row[: len(chain)] = (chain - chain[0]) / unit if numbered else np.arange(len(chain))
    return None if (times == np.arange(present.shape[1])).all() else times


def as_chains(series: Any) -> tuple[Any, np.ndarray | None]:
    """A series that slices like an array, and its times. A list may hold chains of any lengths."""
    if hasattr(series, "shape") and getattr(series.dtype, "kind", "") != "O":
        return series, times_of(series)
    try:
        chains = [np.asarray(chain) for chain in series]
        if len({chain.shape for chain in chains}) < 2:
            return np.asarray(chains), None
        lengths = np.array(list(map(len, chains)))
        present = np.arange(lengths.max()) < lengths[:, None]
        values = np.concatenate(chains)
    except (TypeError, ValueError):
        raise ConfigError(
            "a series is [chain, draw, ...], and only its lengths may differ"
        ) from None
    padded = np.full(present.shape + values.shape[1:], np.nan, np.result_type(values, np.float64))
    padded[present] = values
    return padded, np.where(present, np.arange(lengths.max()), np.nan)
