"""From meson correlators to effective masses, the pion's mass and the PCAC mass.

The correlators are arrays [t] of the whole time extent T.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize, special

from l2hmc.analysis.derived import Linear, derive, linearised
from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.replicas import by_replica

# The first times that have no contact term.
FIRST_TIMES = {"pion": 1, "pcac": 2}
# The entries of each kappa that the sampler's own entry repeats.
HEADLINES = ("pion_mass", "pion_fit", "pcac_mass", "pcac_fit", "condensate")

_LEAST_P_VALUE = 0.05
_SAMPLES_A_POINT, _MOST_POINTS = 10, 16  # a covariance needs many more samples than points
_LARGEST_MASS = 50.0


def effective_mass(pion: np.ndarray) -> np.ndarray:
    """For t below T/2: the m with which cosh m (T/2 - t) falls as C does from t to t + 1."""
    half = len(pion) // 2
    folded = (pion + np.roll(pion[::-1], 1))[: half + 1]

    def mass(distance: int, fall: float) -> float:
        def miss(m: float) -> float:
            near, far = (np.logaddexp(m * n, -m * n) for n in (distance, distance - 1))
            return near - far - fall

        return (
            optimize.brentq(miss, 0, _LARGEST_MASS, xtol=1e-15)
            if 0 < fall < _LARGEST_MASS - 1
            else math.nan
        )

    return np.array(list(map(mass, range(half, 0, -1), -np.diff(np.log(folded)))))


def effective_pcac_mass(pion: np.ndarray, axial: np.ndarray) -> np.ndarray:
    """For t from 0 to T/2: (A(t - 1) - A(t + 1)) / 4 C(t), with t and T - t added in both."""
    top, bottom = (a + np.roll(a[::-1], 1) for a in (np.roll(axial, 1) - np.roll(axial, -1), pion))
    return (top / (4 * bottom))[: len(pion) // 2 + 1]


def _constant(linear: Linear, first: int, last: int) -> tuple[Estimate | None, dict[str, Any]]:
    """The correlated fit of a constant to the values from `first` to `last`, and its facts."""
    own, dof = linear.part(slice(first, last + 1)), last - first
    if not np.isfinite(matrix := own.covariance()).all():
        return None, {}
    inverse = np.linalg.pinv(matrix, hermitian=True)
    weights = inverse.sum(0) / inverse.sum()
    misses = own.values - weights @ own.values
    chi2 = float(misses @ inverse @ misses) if dof else 0.0
    p_value = float(special.chdtrc(dof, chi2)) if dof else None
    facts = {"range": [first, last], "chi2": chi2, "dof": dof, "p_value": p_value}
    return own.weighted_sum(weights), facts


def plateau(
    linear: Linear, first: int
) -> tuple[list[Estimate | None], Estimate | None, dict[str, Any] | None]:
    """The estimates of a function of t, the fit to their plateau, and the facts of that fit.

    The fit starts one step after the first range that fits, and its range is fixed in the error.
    If none fits, the result is the last point, and its error includes the step to that point.
    """
    points = linear.estimates()
    if (last := first + [*points[first:], None].index(None) - 1) < first:
        return points, None, None
    samples = np.isfinite(linear.deviations[..., 0]).sum()
    most = int(np.clip(samples // _SAMPLES_A_POINT, 2, _MOST_POINTS))
    starts = range(first, max(last, first + 1))
    fits = [_constant(linear, start, min(start + most - 1, last)) for start in starts]
    if not (fits := [fit for fit in fits if fit[0]]):
        return points, None, None
    for number, (_, facts) in enumerate(fits):
        if (facts["p_value"] or 0) >= _LEAST_P_VALUE:
            value, facts = fits[min(number + 1, len(fits) - 1)]
            return points, value, facts | {"confirmed": True}
    step = points[last]["mean"] - points[starts[-1]]["mean"]
    value = estimate(points[last]["mean"], math.hypot(points[last]["error"], step))
    return points, value, fits[-1][1] | {"confirmed": False}


def _of_one_kappa(history: xr.Dataset, kappa: float) -> dict[str, Any]:
    pion, axial, condensate = (history[name].compute() for name in ("pion", "axial", "condensate"))
    failures = int((np.isnan(condensate) & np.isfinite(history["plaqs"])).sum())
    found = {"kappa": kappa, "failures": failures, "pion": derive(lambda a: a, pion)}
    found["condensate"] = gamma_method(condensate).mean
    for name, function, series in (
        ("pion", effective_mass, [pion]),
        ("pcac", effective_pcac_mass, [pion, axial]),
    ):
        keys = (f"effective_{name}_mass", f"{name}_mass", f"{name}_fit")
        found |= zip(keys, plateau(linearised(function, *series), FIRST_TIMES[name]), strict=True)
    if _is_negative(found["pcac_mass"]):
        found |= {"pion_mass": None, "pion_fit": None}
    return found


def _is_negative(mass: Estimate | None) -> bool:
    return bool(mass and mass["mean"] < -SIGMAS * mass["error"])


def meson_figures(history: xr.Dataset) -> dict[str, Any]:
    """The entries of the summary. With several kappas, each of the `HEADLINES` is a list."""
    every, kappas = int(history.attrs["mesons_every"]), np.atleast_1d(history.attrs["mesons_kappa"])
    history = by_replica(history.isel(draw=slice(None, None, every)).assign_attrs(flow_every=1))
    if len(kappas) > 1:
        each = [_of_one_kappa(history.isel(kappa=n), k) for n, k in enumerate(kappas.tolist())]
        return {"mesons": each} | {name: [own[name] for own in each] for name in HEADLINES}
    only, tau = _of_one_kappa(history, kappas.item()), gamma_method(history["condensate"]).tau_int
    tau = tau and estimate(every * tau["mean"], every * tau["error"])
    return {"mesons": [only], "tau_int_condensate": tau} | {name: only[name] for name in HEADLINES}


def meson_warnings(sampler: Mapping[str, Any]) -> Iterator[str]:
    for own in sampler.get("mesons", ()):
        at = f"at kappa={own['kappa']:g}"
        if own["failures"]:
            yield (
                f"the solver failed on {own['failures']} fields {at}, so those mesons have no "
                "estimates. That kappa may be too close to the critical one, or beyond it."
            )
        elif _is_negative(own["pcac_mass"]):
            yield f"the PCAC mass {at} is negative, so that kappa is beyond the critical one."
        elif not (own["pion_fit"] and own["pcac_fit"]):
            yield f"the correlators {at} are too few, or the lattice too short in time, for masses."
        elif unsure := [n for n in FIRST_TIMES if not own[f"{n}_fit"]["confirmed"]]:
            yield (
                f"the effective {' and '.join(unsure)} mass {at} has no plateau, so excited states "
                "may shift it. Use a lattice that is longer in time."
            )
