"""From meson correlators to effective masses, the pion's mass and the PCAC mass.

The correlators are arrays [t] of the whole time extent T.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from l2hmc.analysis.derived import derive, linearised
from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.analysis.fits import last_usable, plateau
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.replicas import by_replica
from l2hmc.analysis.scales import Scales
from l2hmc.analysis.slices import is_open

# The first times that have no contact term.
FIRST_TIMES = {"pion": 1, "pcac": 2}
# The entries of each kappa that the sampler's own entry repeats.
HEADLINES = ("pion_mass", "pion_fit", "pcac_mass", "pcac_fit", "condensate")

_SMALLEST_MASS, _LARGEST_MASS = 1e-9, 50.0


@np.errstate(divide="ignore", invalid="ignore")
def effective_mass(pion: np.ndarray, is_open: bool = False) -> np.ndarray:
    """For t below T/2: the m with which cosh m (T/2 - t) falls as C does from t to t + 1.

    From the middle of an open lattice, the folded correlator falls as sinh m (T/2 - 1/2 - t).
    """
    half = len(pion) // 2
    folded = (pion + np.roll(pion[::-1], 1))[: half + 1]

    def mass(distance: float, fall: float) -> float:
        def miss(m: float) -> float:
            near, far = (np.log1p(sign * math.exp(-2 * m * n)) for n in (distance, distance - 1))
            return m + near - far - fall

        has_root = distance >= 1 and miss(_SMALLEST_MASS) < 0 < miss(_LARGEST_MASS)
        return (
            optimize.brentq(miss, _SMALLEST_MASS, _LARGEST_MASS, xtol=1e-15)
            if has_root
            else math.nan
        )

    sign, distances = -1 if is_open else 1, np.arange(half, 0, -1) + (len(pion) % 2 - is_open) / 2
    return np.array(list(map(mass, distances, -np.diff(np.log(folded)))))


def effective_pcac_mass(pion: np.ndarray, axial: np.ndarray) -> np.ndarray:
    """For t from 0 to T/2: (A(t - 1) - A(t + 1)) / 4 C(t), with t and T - t added in both."""
    top, bottom = (a + np.roll(a[::-1], 1) for a in (np.roll(axial, 1) - np.roll(axial, -1), pion))
    return (top / (4 * bottom))[: len(pion) // 2 + 1]


def _of_one_kappa(history: xr.Dataset, kappa: float, add: Callable[..., dict]) -> dict[str, Any]:
    pion, axial, condensate = (history[name].compute() for name in ("pion", "axial", "condensate"))
    failures = int((np.isnan(condensate) & np.isfinite(history["plaqs"])).sum())
    found = {"kappa": kappa, "failures": failures, "pion": derive(lambda a: a, pion)}
    found["condensate"], extent = gamma_method(condensate).mean, pion.sizes["t"]
    # Near an open end, excited states come back.
    stop = extent // 2 - max(extent // 8, 2) if is_open(history) else None
    for name, function, series in (
        ("pion", partial(effective_mass, is_open=is_open(history)), [pion]),
        ("pcac", effective_pcac_mass, [pion, axial]),
    ):
        effective, first = linearised(function, *series), FIRST_TIMES[name]
        points = found[f"effective_{name}_mass"] = effective.estimates()[:stop]
        own = plateau(effective, first, last_usable(points, first))
        found |= add([f"{name}_mass"], own.parameters) if own else {f"{name}_mass": None}
        found[f"{name}_fit"] = own.facts() if own and found[f"{name}_mass"] else None
    if _is_negative(found["pcac_mass"]):
        found |= {"pion_mass": None, "pion_fit": None}
    return found


def _is_negative(mass: Estimate | None) -> bool:
    return bool(mass and mass["mean"] < -SIGMAS * mass["error"])


def meson_figures(history: xr.Dataset, collected: Scales | None = None) -> dict[str, Any]:
    """The entries of the summary. With several kappas, each of the `HEADLINES` is a list."""
    every, kappas = int(history.attrs["mesons_every"]), np.atleast_1d(history.attrs["mesons_kappa"])
    history = by_replica(history.isel(draw=slice(None, None, every)).assign_attrs(flow_every=1))
    if len(kappas) > 1:
        each = [
            _of_one_kappa(history.isel(kappa=n), k, Scales().add)
            for n, k in enumerate(kappas.tolist())
        ]
        return {"mesons": each} | {name: [own[name] for own in each] for name in HEADLINES}
    only = _of_one_kappa(history, kappas.item(), partial((collected or Scales()).add, every=every))
    tau = gamma_method(history["condensate"]).tau_int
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
