"""The Polyakov loop as the order parameter of deconfinement."""

import math
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.derived import derive
from l2hmc.analysis.gamma import gamma_method


def has_polyakov_loop(history: xr.Dataset) -> bool:
    return "polyakov_re" in history and "polyakov_im" in history


def modulus(history: xr.Dataset) -> xr.DataArray:
    """|P| as [chain, draw], where P is the mean over space."""
    real = history["polyakov_re"]
    return real.copy(data=np.hypot(real.values, history["polyakov_im"].values))


def polyakov_figures(history: xr.Dataset) -> dict[str, Any]:
    """<|P|>, and its susceptibility: the spatial volume times the variance of |P|."""
    size, volume = modulus(history), math.prod(map(int, history.attrs["latvolume"][1:]))
    found = gamma_method(size)
    return {
        "polyakov_abs": found.mean,
        "tau_int_polyakov_abs": found.tau_int,
        "chi_polyakov": derive(lambda one, two: volume * (two - one**2), size, size**2),
    }
