"""What the Wilson flow adds to a summary: the scales t0 and w0, and the susceptibility."""

import math
from typing import Any

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline, PPoly

from l2hmc.analysis.derived import derive
from l2hmc.analysis.estimate import Estimate, estimate, ratio
from l2hmc.analysis.gamma import gamma_method
from l2hmc.groups import GROUPS, Group

_CHI_T0_SQUARED = 6.7e-4  # in SU(3) (arXiv:1506.06052). It depends little on N
LEAST_SQUARED_CHARGE = 0.05  # below this <Q^2>, a volume is too small for the charge to matter


def expected_squared_charge(group: Group, energy: float, time: float, volume: int) -> float:
    """A rough <Q^2> = chi V from E at one flow time, taking t^2 E to grow in proportion to t."""
    return _CHI_T0_SQUARED * volume * (time * energy / group.flow_level) ** 2


def flow_level(history: xr.Dataset) -> float:
    """The level that defines t0 (arXiv:1006.4518) and w0 (arXiv:1203.4469) in its group."""
    return GROUPS[history.attrs["group"]].flow_level


def flowed_draws(history: xr.Dataset) -> tuple[xr.Dataset, int]:
    """The draws that have a charge, and their spacing."""
    every = int(history.attrs.get("flow_every", 1))
    return history.isel(draw=slice(None, None, every)), every


def energy_curve(history: xr.Dataset, column: str = "flow_E") -> list[Estimate | None]:
    """t^2 <E> at each flow time."""
    times, energies = history["flow_time"].values, history[column]
    found = [gamma_method(energies.isel(flow_time=index)).mean for index in range(len(times))]
    return [
        e and estimate(t**2 * e["mean"], t**2 * e["error"])
        for t, e in zip(times, found, strict=True)
    ]


def _rise(curve: PPoly, level: float) -> float:
    """Where the curve rises through the level and then stays above it, or NaN."""
    crossings = curve.solve(level, extrapolate=False)
    rises = crossings[curve(crossings, 1) > 0]
    return rises[-1] if len(rises) and curve(curve.x[-1]) >= level else math.nan


def scales(times: np.ndarray, energy: np.ndarray, level: float) -> tuple[float, float]:
    """t0 and w0 from <E> at these flow times. Each is NaN if the flow stops short of it."""
    if len(times) < 3 or not np.isfinite(energy).all():
        return math.nan, math.nan
    curve = CubicSpline(times, times**2 * energy)
    return _rise(curve, level), math.sqrt(_rise(CubicSpline(times, times * curve(times, 1)), level))


def flow_figures(history: xr.Dataset, squared_charge: Estimate | None) -> dict[str, Any]:
    """`squared_charge` is that of the rounded charge, and None if the charge is frozen."""
    volume, times = math.prod(map(int, history.attrs["latvolume"])), history["flow_time"].values
    level = flow_level(history)
    found = {
        "E": gamma_method(history["E"]).mean,
        "chi_top_rounded": ratio(squared_charge, estimate(volume, 0.0)),
        "flow_time": float(times[-1]),
    }
    for suffix in ("", "_plaq"):
        if (energy := history.get(f"flow_E{suffix}")) is not None:
            both = derive(lambda mean: scales(times, mean, level), energy)
            found |= {f"t0{suffix}": both[0], f"w0{suffix}": both[1]}
    for name, column in (("Q2_unrounded", "Q"), ("Q2_improved", "Q_improved")):
        if column in history:
            found[name] = squared_charge and gamma_method(history[column], np.square).mean

    def at_t0(energy: np.ndarray, squares: np.ndarray) -> tuple[float, float, float]:
        t0 = scales(times, energy, level)[0]
        square = float(CubicSpline(times, squares)(t0))
        return square, square / volume, square * t0**2 / volume

    names = ("Q2_at_t0", "chi_top", "chi_top_t0_squared")
    found |= dict.fromkeys(names)
    if found["t0"] and squared_charge and "flow_Q" in history:
        squares = np.square(history["flow_Q"].values)
        found |= zip(names, derive(at_t0, history["flow_E"], squares), strict=True)
    return found
