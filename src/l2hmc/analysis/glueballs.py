"""The mass of the 0++ glueball, from the generalised eigenvalue problem C(1) v = lambda C(0) v.

C(t) is the matrix of the correlators of the operators, less their means. The vector of the largest
eigenvalue makes the operator that overlaps best with the lightest state (Luescher and Wolff, Nucl.
Phys. B 339 (1990) 222).
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.derived import derive, linearised
from l2hmc.analysis.fits import is_clear, last_usable, plateau
from l2hmc.analysis.masses import effective_mass
from l2hmc.analysis.scales import Scales
from l2hmc.analysis.slices import is_open

_LEAST_SIGNAL = 4  # a correlator is used while it lies this many errors above zero
_SMALLEST_EIGENVALUE = 1e-5  # of C(0) with 1 on its diagonal; below it the operators repeat
_FEWEST_DRAWS = 20


def _pairs(values: np.ndarray, lag: int, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """The values [..., t] at t and at t + lag."""
    if periodic:
        return values, np.roll(values, -lag, -1)
    return values[..., : values.shape[-1] - lag], values[..., lag:]


def _best_vector(operators: np.ndarray, periodic: bool) -> np.ndarray:
    """For operators [draw, operator, t] without their means."""
    sizes = operators.std((0, 2)) + 1e-300
    at_0, at_1 = (
        np.tensordot(a, b, ((0, 2), (0, 2))) / a[:, 0].size / np.outer(sizes, sizes)
        for a, b in (_pairs(operators, lag, periodic) for lag in (0, 1))
    )
    weights, axes = np.linalg.eigh(at_0)
    kept = weights > min(_SMALLEST_EIGENVALUE, weights[-1] - 1)
    basis = axes[:, kept] / np.sqrt(abs(weights[kept]) + 1e-300)
    return basis @ np.linalg.eigh(basis.T @ (at_1 + at_1.T) @ basis).eigenvectors[:, -1] / sizes


def glueball_figures(history: xr.Dataset, collected: Scales | None = None) -> dict[str, Any]:
    """Each half of the draws gets the vector of the other half, which cannot fit its noise."""
    column, periodic = history["glueball_operators"], not is_open(history)
    values, extent = (
        column.values.reshape(*column.shape[:2], -1, column.shape[-1]),
        column.shape[-1],
    )
    present = np.isfinite(values).all((2, 3))
    if present.sum() < _FEWEST_DRAWS:
        return {"glueball_mass": None, "glueball_fit": None}
    margin = max(extent // 4, 1) * (not periodic)
    drawn = values[present][..., margin : extent - margin].astype(np.float64)
    halves = np.array_split(drawn - drawn.mean((0, 2) if periodic else 0, keepdims=True), 2)
    best = np.full((*present.shape, drawn.shape[-1]), np.nan)
    best[present] = np.concatenate(
        [_best_vector(other, periodic) @ own for own, other in (halves, halves[::-1])]
    )
    lags = range(extent if periodic else drawn.shape[-1])
    products = np.stack([np.multiply(*_pairs(best, lag, periodic)).mean(-1) for lag in lags], -1)
    series = xr.DataArray(products, history["plaqs"].coords, ("chain", "draw", "t"))
    correlator = derive(lambda a: a[: extent // 2 + 1], series)
    effective = linearised(effective_mass if periodic else lambda a: -np.diff(np.log(a)), series)
    points = effective.estimates()
    usable = [
        a and is_clear(b, _LEAST_SIGNAL) for a, b in zip(points, correlator[1:], strict=False)
    ]
    found: dict[str, Any] = {"glueball_mass": None, "glueball_correlator": correlator}
    if own := plateau(effective, 0, last := last_usable(usable, 0)):
        found |= (collected or Scales()).add(["glueball_mass"], own.parameters)
    facts = own.facts() if own and found["glueball_mass"] else None
    return found | {"glueball_fit": facts, "effective_glueball_mass": points[: last + 2]}


def glueball_warnings(sampler: Mapping[str, Any]) -> Iterator[str]:
    if "glueball_fit" not in sampler:
        return
    if not sampler["glueball_fit"]:
        yield "the glueball's correlator is too noisy for a mass. It needs thousands of draws."
    elif not sampler["glueball_fit"]["confirmed"]:
        yield (
            "the glueball's signal ends before a plateau is confirmed, so its mass may be too "
            "high. More draws or other glueballs.steps would help."
        )
