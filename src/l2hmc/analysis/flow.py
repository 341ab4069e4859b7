"""What the Wilson flow adds to a summary: the flowed energy, t0 and the susceptibility."""

import math
from typing import Any

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline

from l2hmc.analysis.estimate import Estimate, estimate, ratio
from l2hmc.analysis.gamma import gamma_method

T0_LEVEL = 0.3


def flowed_draws(history: xr.Dataset) -> tuple[xr.Dataset, int]:
    """The draws that have a charge, and their spacing."""
    every = int(history.attrs.get("flow_every", 1))
    return history.isel(draw=slice(None, None, every)), every


def energy_curve(history: xr.Dataset) -> list[Estimate | None]:
    """t^2 <E> at each flow time."""
    times, energies = history["flow_time"].values, history["flow_E"]
    found = [gamma_method(energies.isel(flow_time=index)).mean for index in range(len(times))]
    return [
        e and estimate(t**2 * e["mean"], t**2 * e["error"])
        for t, e in zip(times, found, strict=True)
    ]


def reference_scale(history: xr.Dataset) -> Estimate | None:
    """t0, where t^2 <E> first reaches 0.3 (arXiv:1006.4518). None if the flow stops short of it."""
    times, curve = history["flow_time"].values, energy_curve(history)
    known = [point for point in curve if point]
    if len(times) < 3 or len(known) < len(times):
        return None
    spline = CubicSpline(times, [point["mean"] for point in known])
    crossings = spline.solve(T0_LEVEL, extrapolate=False)
    if not len(crossings):
        return None
    error = np.interp(crossings[0], times, [point["error"] for point in known])
    return estimate(crossings[0], error / abs(spline(crossings[0], 1)))


def flow_figures(history: xr.Dataset, squared_charge: Estimate | None) -> dict[str, Any]:
    volume = math.prod(map(int, history.attrs["latvolume"]))
    return {
        "E": gamma_method(history["E"]).mean,
        "t0": reference_scale(history),
        "chi_top": ratio(squared_charge, estimate(volume, 0.0)),
    }
