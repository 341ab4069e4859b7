"""From Wilson loops to Creutz ratios, the static potential, the string tension and r0.

Arrays of loops are [R, T], and their indices count from R = T = 1.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import integrate

from l2hmc.analysis.derived import Linear, derive, joined, linearised
from l2hmc.analysis.fits import Fit, asymptote, fit, is_clear, last_usable, most_points, plateau
from l2hmc.analysis.scales import Scales

SOMMER_LEVEL = 1.65  # of r^2 F(r) at r0 (hep-lat/9310022)
# For each column of loops, the number of axes along which one step of its distance goes.
_AXES = {"wilson_loops": 1, "wilson_loops_110": 2, "wilson_loops_111": 3}
_MOMENTA, _LATE = 2048, 1e5
_LEAST_SIGNAL = 5  # a loop is used while it lies this many errors above zero
_LEAST_DISTANCE, _MOST_POINTS = 2, 40  # of a fit in four dimensions


def effective_potential(loops: np.ndarray) -> np.ndarray:
    """ln W(R, T) / W(R, T + 1)."""
    return -np.diff(np.log(loops), axis=1)


def creutz_ratios(loops: np.ndarray) -> np.ndarray:
    """-ln [W(R, T) W(R-1, T-1) / W(R-1, T) W(R, T-1)]. A loop without area is 1."""
    return -np.diff(np.diff(np.pad(np.log(loops), [(1, 0), (1, 0)]), axis=0), axis=1)


@cache
def lattice_coulomb(r: int, c1: float = 0.0, axes: int = 1) -> float:
    """What takes the place of 1 / R at tree level, for r steps along this many axes at once.

    The propagator 1 / sum (k^2 - c1 k^4) is the integral over t of exp(-t sum ...), which is a
    product over the three directions. At late t it is that of the continuum.
    """
    angles = np.pi * (np.arange(_MOMENTA) + 0.5) / _MOMENTA
    squares = 4 * np.sin(angles / 2) ** 2

    def heat_kernel(log_t: float) -> float:
        decay = np.exp(-math.exp(log_t) * (squares - c1 * squares**2))
        return (
            math.exp(log_t)
            * np.mean(np.cos(r * angles) * decay) ** axes
            * np.mean(decay) ** (3 - axes)
        )

    early = integrate.quad(heat_kernel, -30, math.log(_LATE), limit=200)[0]
    distance = r * math.sqrt(axes)
    return 4 * math.pi * early + math.erf(distance / (2 * math.sqrt(_LATE))) / distance


class _Effective(NamedTuple):
    """The effective potential at one distance. Its `values` count from `first` to `last`."""

    values: Linear
    first: int
    last: int


class _Point(NamedTuple):
    """The potential at `steps` steps along this many `axes` at once."""

    steps: int
    axes: int
    effective: _Effective
    plateau: Fit

    @property
    def distance(self) -> float:
        return self.steps if self.axes == 1 else self.steps * math.sqrt(self.axes)


def string_gap(distance: float, tension: float) -> float:
    """From the ground state of a Nambu-Goto string to the next with its symmetry."""
    return math.sqrt((tension * distance) ** 2 + 4 * math.pi * tension) - tension * distance


def _points(series: xr.DataArray, axes: int, first: int) -> list[_Point]:
    """They end with the signal. `first` numbers the first effective potential that may count."""
    points = []
    for steps in range(1, series.shape[2] + 1):
        row = series[:, :, steps - 1]
        values = linearised(lambda w: -np.diff(np.log(w)), row)
        clear = [is_clear(loop, _LEAST_SIGNAL) for loop in derive(lambda w: w, row)]
        usable = [v and clear[t] and clear[t + 1] for t, v in enumerate(values.estimates())]
        found = plateau(*(effective := _Effective(values, first, last_usable(usable, first))))
        if not (found and found.parameters.estimates()[0]):
            break
        points.append(_Point(steps, axes, effective, found))
    return points


def _without_excited_state(points: list[_Point], c1: float) -> list[_Point]:
    """An excited state that hides in the errors of each plateau still raises all of them."""
    rough = _cornell_fit(points, c1, Scales()).get("string_tension")
    if not (rough and rough["mean"] > 0):
        return points
    fits = (asymptote(*p.effective, string_gap(p.distance, rough["mean"])) for p in points)
    return [p._replace(plateau=own or p.plateau) for p, own in zip(points, fits, strict=True)]


def _fitted(points: list[_Point], design: np.ndarray, dropped: int) -> Fit | None:
    """It leaves out up to `dropped` of the first points. Few draws serve only some of the rest."""
    data = joined([point.plateau.parameters for point in points])
    most = most_points(data, design.shape[1] + 2, _MOST_POINTS)
    ranges = [
        np.unique(np.linspace(first, len(points) - 1, most).round()).astype(int)
        for first in range(dropped + 1)
    ]
    return fit(data, design, ranges)


def _cornell_fit(points: list[_Point], c1: float, collected: Scales) -> dict[str, Any]:
    """V = sigma R + V0 - e [1/R]. Each range reaches down to half of the largest R, or nearly."""
    points = [point for point in points if point.distance >= _LEAST_DISTANCE]
    distances = [point.distance for point in points]
    if len(points) < 4:
        return {}
    design = np.array([[p.distance, 1, -lattice_coulomb(p.steps, c1, p.axes)] for p in points])
    dropped = min(len(points) - 4, int(np.searchsorted(distances, distances[-1] / 2, "right")))
    if not (own := _fitted(points, design, dropped)):
        return {}
    names = ("string_tension", "V0", "e", "sqrt_string_tension", "r0")
    derived = own.parameters.mapped(
        lambda sigma, v0, e: [sigma, v0, e, np.sqrt(sigma), np.sqrt((SOMMER_LEVEL - e) / sigma)]
    )
    found = collected.add(names, derived)
    if found["r0"] and found["r0"]["mean"] > distances[-1]:  # it would be an extrapolation
        found["r0"] = None
    covariance = np.nan_to_num(own.parameters.covariance()).tolist()
    return found | own.facts(distances) | {"c1": c1, "covariance": covariance}


def _linear_fit(points: list[_Point], collected: Scales) -> dict[str, Any]:
    """V = sigma R."""
    distances = [point.distance for point in points]
    if len(points) < 2 or not (own := _fitted(points, np.array(distances)[:, None], 0)):
        return {}
    return collected.add(["string_tension"], own.parameters) | own.facts(distances)


def loop_figures(
    history: xr.Dataset, c1: float = 0.0, collected: Scales | None = None
) -> dict[str, Any]:
    """The entries of the summary."""
    series, in_2d = history["wilson_loops"].compute(), len(history.attrs["latvolume"]) == 2
    # In two dimensions there are no excited states.
    points = [
        point
        for name, axes in _AXES.items()
        if name in history
        for point in _points(history[name].compute(), axes, 0 if in_2d else 1)
    ]
    points.sort(key=lambda point: point.distance)
    points = points if in_2d else _without_excited_state(points, c1)
    collected = collected or Scales()
    found = _linear_fit(points, collected) if in_2d else _cornell_fit(points, c1, collected)
    potential: list[dict[str, Any]] = []
    for point in points:
        steps, axes, _, own = point
        facts = own.facts(range(1, series.shape[3]))
        improved = {} if in_2d else {"R_improved": 1 / lattice_coulomb(steps, c1, axes)}
        place = {"R": point.distance, **improved, "direction": [1] * axes + [0] * (3 - axes)}
        fitted = {"V": own.parameters.estimates()[0], "plateau": facts.pop("range")}
        potential.append(place | fitted | facts)
    headline = ("string_tension",) if in_2d else ("string_tension", "sqrt_string_tension", "r0")
    return {name: found.pop(name, None) for name in headline} | {
        "wilson_loops": derive(lambda w: w, series),
        "creutz_ratios": derive(creutz_ratios, series),
        "effective_potential": derive(effective_potential, series),
        "potential": [point for point in potential if point["direction"][1] == 0],
        "off_axis_potential": [point for point in potential if point["direction"][1]],
        "potential_fit": found or None,
    }
