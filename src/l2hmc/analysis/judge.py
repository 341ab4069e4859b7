"""Which estimates the draws of one sampler support. Runs and gauge files are judged alike."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from l2hmc.analysis.diagnostics import Motion, chain_average, motion
from l2hmc.analysis.replicas import jumps_to_forget, without_swaps

# The columns that measure the charge, or its change.
CHARGES = ("intQ", "Q", "Q_improved", "sinQ", "dQint", "dQsin")

_LEAST_ACCEPTANCE, _FEWEST_DRAWS_TO_FAIL = 1e-3, 10
_CHANGES_A_REPLICA = 2
_MOST_SOLVER_FAILURES = 0.01  # of the trajectories


def solves_fail_often(failures: xr.DataArray | np.ndarray) -> bool:
    """Then the chains may avoid the fields with the smallest eigenvalues."""
    return bool(np.nanmean(failures) > _MOST_SOLVER_FAILURES)


def has_failed(plaquette: xr.DataArray, acceptance: xr.DataArray | None) -> bool:
    """Whether the chains of a sampler without replicas are stuck, and so no sample of anything."""
    if plaquette.size < _FEWEST_DRAWS_TO_FAIL:
        return False
    if acceptance is not None:
        return not chain_average(acceptance) >= _LEAST_ACCEPTANCE
    return plaquette.shape[1] >= _FEWEST_DRAWS_TO_FAIL and not motion(plaquette).changes.any()


class Charge(NamedTuple):
    motion: Motion
    frozen: bool  # then it has no estimates
    remembers_start: bool  # which is one reason to count it as frozen


def judged_charge(charge: xr.DataArray, replicas: int = 0, forgot_start: bool = False) -> Charge:
    """`charge` is in the order of `by_replica`. `replicas` counts the fields that share a start.

    Unless they forgot it while thermalising, the run must be so long that the start shifts <Q^2> by
    less than half its error.
    """
    moved = motion(without_swaps(charge))
    if moved.frozen or moved.changes.sum() < _CHANGES_A_REPLICA * replicas:
        return Charge(moved, True, False)
    if not replicas or forgot_start:
        return Charge(moved, False, False)
    square = chain_average(charge, np.square)
    remembers = moved.squared_jumps < max(jumps_to_forget(replicas, square), replicas**2 * square)
    return Charge(moved, remembers, remembers)
