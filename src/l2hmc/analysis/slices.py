"""The susceptibility from the correlator of the charges of time slices.

chi is the sum of <Q(t) Q(t + d)> over |d| <= reach, over the spatial volume (Bruno, Schaefer and
Sommer, arXiv:1406.5363). It needs no change of the whole charge.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.derived import derive, linearised
from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.scales import Scales
from l2hmc.time_slices import plateau_margin

# In units of the root of the flow time: the usual reach, and the least one that is trusted.
_USUAL_REACH, _LEAST_REACH = 5, 4


def is_open(history: xr.Dataset) -> bool:
    return history.attrs.get("boundary") == "open"


def slice_correlator(history: xr.Dataset, column: str) -> xr.DataArray:
    """The mean of Q(t) Q(t + d) + Q(t) Q(t - d) over t and the spatial volume, for d from 0.

    Each pair counts once. On an open lattice t lies in the middle, and t +- d between the ends.
    """
    charges, (extent, *space) = history[column].values, history.attrs["latvolume"]
    margin = plateau_margin(extent) * is_open(history)
    middle, found = slice(margin, extent - margin), []
    for d in range(margin or extent // 2 + 1):
        partners = sum(np.roll(charges, shift, -1) for shift in {d, -d % extent})
        found.append((charges * partners)[..., middle].mean(-1) / math.prod(space))
    along = history[column].isel(t=0, drop=True)
    return xr.DataArray(np.stack(found, -1), along.coords, (*along.dims, "d"))


def _flow_radius(history: xr.Dataset) -> float:
    return math.sqrt(history["flow_time"][-1]) if "flow_time" in history.dims else 0.0


def slice_figures(history: xr.Dataset, scales: Scales, every: int, frozen: bool) -> dict[str, Any]:
    """The reach grows from its usual value while twice as much would change chi clearly."""
    energy, correlator = history["E_slice"].compute(), slice_correlator(history, "Q_slice")
    sums, most = linearised(np.cumsum, correlator), correlator.sizes["d"] - 1
    reach = min(max(math.ceil(_USUAL_REACH * _flow_radius(history)), 1), most)
    while reach < most:
        rest = sums.part([reach, min(2 * reach, most)]).times_matrix(np.array([[-1], [1]]))
        if not abs(rest.values[0]) > 2 * rest.errors()[0]:
            break
        reach += 1
    found: dict[str, Any] = {"E_slice": derive(lambda a: a, energy), "chi_top_slices": None}
    if not frozen:
        found |= scales.add(["chi_top_slices"], sums.part([reach]), every)
        found["chi_top_by_reach"] = sums.estimates()
    found["slice_ranges"] = {"reach": reach}
    if is_open(history):
        extent = energy.sizes["t"]
        margin = plateau_margin(extent)
        edge = min(margin, (extent - 3) // 2)  # of the plateau, or beside one of two slices
        found["slice_ranges"] |= {
            "plateau": [margin, extent - 1 - margin],
            "too_short": bool(reach < _LEAST_REACH * _flow_radius(history)),
            "edge_excess": derive(
                lambda a: a[[edge, -1 - edge]].mean() / a[edge + 1 : -1 - edge].mean() - 1, energy
            ),
        }
    return found


def slice_warnings(sampler: Mapping[str, Any]) -> Iterator[str]:
    facts, longer = sampler.get("slice_ranges", {}), "Use a lattice that is longer in time."
    excess = facts.get("edge_excess")
    if sampler.get("flow_time") and excess and abs(excess["mean"]) > SIGMAS * excess["error"]:
        yield (
            "E is not flat over the middle third of the lattice, so the open ends shift it and "
            f"the scales. {longer}"
        )
    if facts.get("too_short"):
        yield (
            f"the correlator of the slices' charges is cut off after {facts['reach']} slices, "
            f"which the flow still joins, so the susceptibility is too small. {longer}"
        )
