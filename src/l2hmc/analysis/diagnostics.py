"""Signs that a chain's figures cannot be trusted."""

import math
from typing import Any, NamedTuple

import numpy as np

from l2hmc.analysis.gamma import Transform, chain_blocks, gamma_method

SIGMAS = 4.0  # a deviation beyond this is no fluctuation

_MIN_CHANGES = 10
# Beside chains that moved this often, one that never did is stuck, not unlucky.
_LIVELY_CHANGES = 100


class Motion(NamedTuple):
    changes: np.ndarray  # per chain
    squared_jumps: float
    transitions: int

    @property
    def frozen(self) -> bool:
        stuck = self.changes == 0
        if self.changes.sum() < _MIN_CHANGES or stuck.mean() >= 0.5:
            return True
        return bool(stuck.any() and np.median(self.changes[~stuck]) >= _LIVELY_CHANGES)

    def tau_int_lower_bound(self, variance: float) -> float:
        """A reversible chain has tau_int >= 2 var / <dQ^2> - 1/2.

        <dQ^2> is taken at its 95% upper limit, which is finite even if nothing ever moved.
        """
        most_jumps = self.squared_jumps + 2 * math.sqrt(self.squared_jumps) + 3
        return max(2 * variance * self.transitions / most_jumps - 0.5, 0.5)


def motion(charge: Any) -> Motion:
    """The jumps of a series [chain, draw]. Padding and chains of one draw do not count."""
    changes, squared, transitions = [], 0.0, 0
    for block in chain_blocks(charge):
        jumps = np.diff(block)
        known = jumps == jumps
        changes.append(np.sum(abs(jumps) > 0, axis=1)[known.any(1)])
        squared, transitions = squared + float(np.nansum(jumps**2)), transitions + int(known.sum())
    return Motion(np.concatenate(changes), squared, transitions)


def chain_average(series: Any, transform: Transform | None = None) -> float:
    """The plain mean of a series [chain, draw], without its padding."""
    total, count = 0.0, 0
    for block in chain_blocks(series, transform):
        with np.errstate(invalid="ignore"):
            total, count = total + np.nansum(block), count + int(np.sum(block == block))
    return float(total / count) if count else math.nan


def early_drift(series: Any, head: int, transform: Transform | None = None) -> float:
    """How far the first `head` draws lie from the second half, in standard errors."""
    chains, draws = series.shape
    late = gamma_method(series[:, draws // 2 :], transform)
    if late.mean is None or not 0 < head <= draws // 2:
        return 0.0
    early = chain_average(series[:, :head], transform)
    worth = max(head / (2 * late.tau_int["mean"]), 1.0) if late.tau_int else 1.0
    error = math.hypot(math.sqrt(late.variance / (chains * worth)), late.mean["error"])
    return abs(early - late.mean["mean"]) / error if error else 0.0
