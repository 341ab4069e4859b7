"""From Wilson loops to Creutz ratios, the static potential, the string tension and r0.

Arrays of loops are [R, T], and their indices count from R = T = 1.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import integrate

from l2hmc.analysis.derived import derive
from l2hmc.analysis.estimate import Estimate

SOMMER_LEVEL = 1.65  # of r^2 F(r) at r0 (hep-lat/9310022)

_MOMENTA, _LATE = 2048, 1e5
_LEAST_SIGNAL = 5  # a loop is used while it lies this many errors above zero
_SIGMAS = 2  # a difference within this is no sign of excited states


class Plateau(NamedTuple):
    """The weighted mean of the effective potential at one R, over some T."""

    r: int
    times: np.ndarray
    weights: np.ndarray
    confirmed: bool  # whether the next T agrees with the first

    def __call__(self, loops: np.ndarray) -> float:
        return effective_potential(loops)[self.r - 1, self.times - 1] @ self.weights


def effective_potential(loops: np.ndarray) -> np.ndarray:
    """ln W(R, T) / W(R, T + 1)."""
    return -np.diff(np.log(loops), axis=1)


def creutz_ratios(loops: np.ndarray) -> np.ndarray:
    """-ln [W(R, T) W(R-1, T-1) / W(R-1, T) W(R, T-1)]. A loop without area is 1."""
    return -np.diff(np.diff(np.pad(np.log(loops), [(1, 0), (1, 0)]), axis=0), axis=1)


@cache
def lattice_coulomb(r: int, c1: float = 0.0) -> float:
    """What takes the place of 1 / R along an axis, at tree level of the action with this c1.

    The propagator 1 / sum (k^2 - c1 k^4) is the integral over t of exp(-t sum ...), which is a
    product over the three directions. At late t it is that of the continuum.
    """
    angles = np.pi * (np.arange(_MOMENTA) + 0.5) / _MOMENTA
    squares = 4 * np.sin(angles / 2) ** 2

    def heat_kernel(log_t: float) -> float:
        decay = np.exp(-math.exp(log_t) * (squares - c1 * squares**2))
        return math.exp(log_t) * np.mean(np.cos(r * angles) * decay) * np.mean(decay) ** 2

    early = integrate.quad(heat_kernel, -30, math.log(_LATE), limit=200)[0]
    return 4 * math.pi * early + math.erf(r / (2 * math.sqrt(_LATE))) / r


def _is_significant(found: Estimate | None, sigmas: float) -> bool:
    return bool(found and abs(found["mean"]) > sigmas * found["error"])


def _plateaus(series: xr.DataArray, loops: list, effective: list, first_time: int) -> list[Plateau]:
    """Each begins where the effective potential stops falling, and ends with the signal."""
    falls, plateaus = derive(lambda w: np.diff(effective_potential(w), axis=1), series), []
    for r, row in enumerate(effective, 1):
        clear = [w and w["mean"] > _LEAST_SIGNAL * w["error"] for w in loops[r - 1]]
        usable = [bool(v and clear[t] and clear[t + 1]) for t, v in enumerate(row)]
        if (last := [*usable, False].index(False)) < first_time:
            break
        first = first_time
        while first < last and _is_significant(falls[r - 1][first - 1], _SIGMAS):
            first += 1
        # The errors grow fast with T and are correlated, so later times add little.
        times = np.arange(first, min(first + 2, last) + 1)
        weights = np.array([row[t - 1]["error"] ** -2 for t in times])
        plateaus.append(Plateau(r, times, weights / weights.sum(), first < last))
    return plateaus


def _fit(
    plateaus: list[Plateau], errors: list[float], terms: Callable[[int], list[float]]
) -> Callable[[np.ndarray], np.ndarray]:
    """The least-squares coefficients of these terms of R, as a function of the mean loops."""
    scale = 1 / np.array(errors)[:, None]
    solver = np.linalg.pinv(scale * [terms(plateau.r) for plateau in plateaus]) * scale.T
    return lambda loops: solver @ [plateau(loops) for plateau in plateaus]


def _cornell_fit(
    series: xr.DataArray, plateaus: list[Plateau], errors: list[float], c1: float
) -> dict[str, Any]:
    """V = sigma R + V0 - e / R from R = 2, or from a later R if sigma then changes clearly.

    Each fit has at least four points, and so one degree of freedom.
    """
    fits = [
        _fit(plateaus[skip:], errors[skip:], lambda r: [r, 1, -lattice_coulomb(r, c1)])
        for skip in range(1, len(plateaus) - 3)
    ]
    if not fits:
        return {}
    changes = derive(lambda w: np.diff([fit(w)[0] for fit in fits]), series)
    chosen = [*(_is_significant(change, _SIGMAS) for change in changes), False].index(False)

    def parameters(loops: np.ndarray) -> list[float]:
        sigma, offset, coulomb = fits[chosen](loops)
        return [sigma, offset, coulomb, np.sqrt(sigma), np.sqrt((SOMMER_LEVEL - coulomb) / sigma)]

    names = ("string_tension", "V0", "e", "sqrt_string_tension", "r0")
    found = dict(zip(names, derive(parameters, series), strict=True))
    if found["r0"] and found["r0"]["mean"] > plateaus[-1].r:  # it would be an extrapolation
        found["r0"] = None
    return found | {
        "range": [chosen + 2, plateaus[-1].r],
        "dof": len(plateaus) - chosen - 4,
        "c1": c1,
    }


def loop_figures(history: xr.Dataset, c1: float = 0.0) -> dict[str, Any]:
    """The entries of the summary. The choices of ranges are held fixed in the errors."""
    series, in_2d = history["wilson_loops"].compute(), len(history.attrs["latvolume"]) == 2
    loops, effective = derive(lambda w: w, series), derive(effective_potential, series)
    # In two dimensions there are no excited states.
    plateaus = _plateaus(series, loops, effective, 1 if in_2d else 2)
    values = derive(lambda w: [plateau(w) for plateau in plateaus], series)
    plateaus = plateaus[: [*values, None].index(None)]
    errors = [value["error"] for value in values[: len(plateaus)]]
    fit: dict[str, Any] = {}
    if not in_2d:
        fit = _cornell_fit(series, plateaus, errors, c1)
    elif len(plateaus) > 1:
        (tension,) = derive(_fit(plateaus, errors, lambda r: [r]), series)
        fit = {"string_tension": tension, "range": [1, plateaus[-1].r], "dof": len(plateaus) - 1}
    potential = [
        {
            "R": p.r,
            "V": value,
            "plateau": [int(p.times[0]), int(p.times[-1])],
            "confirmed": p.confirmed,
        }
        for p, value in zip(plateaus, values, strict=False)
    ]
    headline = ("string_tension",) if in_2d else ("string_tension", "sqrt_string_tension", "r0")
    return {name: fit.pop(name, None) for name in headline} | {
        "wilson_loops": loops,
        "creutz_ratios": derive(creutz_ratios, series),
        "effective_potential": effective,
        "potential": potential,
        "potential_fit": fit or None,
    }
