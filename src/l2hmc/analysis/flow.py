"""What the Wilson flow adds to a summary: the scales t0 and w0, and the susceptibility."""

import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline, PPoly

from l2hmc.analysis.derived import Linear, linearised
from l2hmc.analysis.estimate import Estimate, estimate, ratio
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.scales import Scales
from l2hmc.analysis.slices import is_open, slice_correlator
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


def flow_figures(
    history: xr.Dataset,
    squared_charge: Estimate | None,
    collected: Scales | None = None,
    reach: int = 0,
) -> dict[str, Any]:
    """`squared_charge` is that of the rounded charge, and None if the charge is frozen.

    An open lattice has its susceptibility from the slices, whose correlator has this `reach`.
    """
    volume, times = math.prod(map(int, history.attrs["latvolume"])), history["flow_time"].values
    level, every = flow_level(history), int(history.attrs.get("flow_every", 1))
    add = partial((collected or Scales()).add, every=every)
    found: dict[str, Any] = {"E": gamma_method(history["E"]).mean, "flow_time": float(times[-1])}
    found |= dict.fromkeys(("Q2_at_t0", "chi_top", "chi_top_t0_squared", "chi_top_rounded"))
    if not is_open(history):
        found["chi_top_rounded"] = ratio(squared_charge, estimate(volume, 0.0))
    if found["chi_top_rounded"] and "intQ" in history:
        add(["chi_top_rounded"], linearised(lambda a: [a / volume], history["intQ"] ** 2))
    for suffix in ("", "_plaq"):
        if (energy := history.get(f"flow_E{suffix}")) is not None:
            both = linearised(lambda mean: scales(times, mean, level), energy)
            found |= add([f"t0{suffix}", f"w0{suffix}"], both)
    for name, column in (("Q2_unrounded", "Q"), ("Q2_improved", "Q_improved")):
        if column in history:
            found[name] = squared_charge and gamma_method(history[column], np.square).mean
    if not (found["t0"] and squared_charge and "flow_Q" in history):
        return found

    def at_t0(series: xr.DataArray) -> Linear:
        """The mean of a series along the flow at t0, and that times t0^2."""

        def both(energy: np.ndarray, curve: np.ndarray) -> np.ndarray:
            t0 = scales(times, energy, level)[0]
            return CubicSpline(series[series.dims[-1]].values, curve)(t0) * np.array([1, t0**2])

        return linearised(both, history["flow_E"], series)

    density = history["flow_Q"] ** 2 / volume
    found["Q2_at_t0"] = at_t0(volume * density).estimates()[0]
    if is_open(history):
        correlator = slice_correlator(history, "flow_Q_slice")
        density = correlator[..., : reach + 1].sum("d", skipna=False)
    elif "flow_Q_improved" in history:
        found |= add(
            ["chi_top_improved"], at_t0(history["flow_Q_improved"] ** 2 / volume).part([0])
        )
    return found | add(["chi_top", "chi_top_t0_squared"], at_t0(density))
