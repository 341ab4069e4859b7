"""The figures of the flow, the Polyakov loop, the potential, the glueball and the slices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import CubicSpline

from l2hmc.analysis.estimate import show
from l2hmc.analysis.fits import error_band
from l2hmc.analysis.flow import energy_curve, flow_level
from l2hmc.figures import Shown
from l2hmc.figures.style import (
    GUIDE,
    band,
    colour,
    fit_quality,
    grid,
    level,
    panels,
    points,
    with_errors,
)

_MOST_POINTS, _CURVE_POINTS = 5000, 120
_MOST_RELATIVE_ERROR = 0.1


def _smooth(times: np.ndarray, curve: np.ndarray) -> tuple[np.ndarray, ...]:
    """More times, with the mean and the error on the spline that gives t0."""
    known = np.isfinite(curve).all(1)
    if known.sum() < 2:
        return times, *curve.T
    fine = np.linspace(
        times[0], times[-1], (len(times) - 1) * (_CURVE_POINTS // len(times) + 1) + 1
    )
    return fine, *CubicSpline(times[known], curve[known])(fine).T


def flow_curves(samplers: list[Shown]) -> Figure:
    """t^2 <E>, with t0 marked."""
    figure, (panel,) = panels()
    for sampler in samplers:
        history, times = sampler.history, sampler.history["flow_time"].values
        forms = {"flow_E": ("clover", 0), "flow_E_plaq": ("plaquette", len(samplers))}
        for column in (column for column in forms if column in history):
            curve = [
                (e["mean"], e["error"]) if e else (np.nan,) * 2
                for e in energy_curve(history, column)
            ]
            form, offset = forms[column]
            words = [sampler.label] * (len(samplers) > 1 or "flow_E_plaq" not in history)
            words += [form] * ("flow_E_plaq" in history)
            at, mean, error = _smooth(times, np.array(curve))
            band(panel, at, mean, error, sampler.place + offset, ", ".join(words))
    if t0 := next((s.summary["t0"] for s in samplers if s.summary["t0"]), None):
        panel.axhline(flow_level(samplers[0].history), **GUIDE)
        panel.axvline(t0["mean"], **GUIDE)
        place = {"xytext": (-4, 4), "textcoords": "offset points", "ha": "right"}
        panel.annotate(f"$t_0 / a^2$ = {show(t0)}", (t0["mean"], 0), **place)
    panel.set(
        xlabel="$t / a^2$", ylabel=r"$t^2 \langle E(t) \rangle$", xlim=(0, None), ylim=(0, None)
    )
    panel.legend(frameon=False)
    return figure


def polyakov_loop(samplers: list[Shown]) -> Figure:
    """Its mean over space at each draw, in the complex plane."""
    figure, axes = grid(len(samplers), sharex=True, sharey=True)
    reach = 1e-3
    for panel, sampler in zip(axes, samplers, strict=True):
        stride = -(-sampler.history["polyakov_re"].size // _MOST_POINTS)
        re, im = (
            sampler.history[f"polyakov_{part}"].values.ravel()[::stride] for part in ("re", "im")
        )
        panel.plot(re, im, ".", color=colour(sampler.place), markersize=2.5, markeredgewidth=0)
        reach = max(reach, 1.1 * np.nanmax(np.hypot(re, im)))
        panel.set(xlabel=r"$\mathrm{Re}\,P$", ylabel=r"$\mathrm{Im}\,P$", aspect="equal")
        panel.set_title(sampler.label * (len(samplers) > 1), fontsize="medium")
        panel.locator_params(nbins=5)
    axes[0].set(xlim=(-reach, reach), ylim=(-reach, reach))
    return figure


def effective_potential(sampler: Shown) -> Figure:
    """ln W(R, T) / W(R, T + 1) against T, and the fitted V(R) over each range."""
    figure, (panel,) = panels()
    for place, point in enumerate(sampler.summary["potential"]):
        row = sampler.summary["effective_potential"][point["R"] - 1]
        row = [v if v and v["error"] < _MOST_RELATIVE_ERROR * v["mean"] else None for v in row]
        with_errors(
            panel, range(1, len(row) + 1), row, label=f"$R / a = {point['R']}$", **points(place)
        )
        level(panel, np.add(point["plateau"], [-0.2, 0.2]), point["V"], place)
    panel.set(xlabel="$T / a$", ylabel=r"$a V_\mathrm{eff}(R, T)$")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(frameon=False, loc="outside right center", reverse=True)
    return figure


def static_potential(samplers: list[Shown], exact: Mapping[str, Any]) -> Figure:
    """With a fit, each point loses the lattice's part of the Coulomb term, e (1/R - [1/R])."""
    figure, (panel,) = panels()
    for _, place, _, found in samplers:
        fit, tension = found["potential_fit"] or {}, found["string_tension"]
        coulomb = fit["e"]["mean"] if tension and fit.get("e") and fit["V0"] else 0.0
        for key, words in (("potential", ""), ("off_axis_potential", ", off the axes")):
            if own := found[key]:
                shifts = [coulomb * (1 / p.get("R_improved", p["R"]) - 1 / p["R"]) for p in own]
                values = [
                    p["V"] | {"mean": p["V"]["mean"] + a} for p, a in zip(own, shifts, strict=True)
                ]
                style = points(place) | ({"markerfacecolor": "white"} if words else {})
                with_errors(
                    panel, [p["R"] for p in own], values, label=found["label"] + words, **style
                )
        if not (fit and tension):
            continue
        r, label = (
            np.linspace(fit["range"][0], fit["range"][1], 50),
            rf"$a^2 \sigma$ = {show(tension)}",
        )
        curve: Any = (tension["mean"] * r, tension["error"] * r)
        if coulomb:
            parameters = [tension["mean"], fit["V0"]["mean"], coulomb]
            curve = error_band(parameters, fit["covariance"], np.c_[r, r**0, -1 / r])
            label += f", $r_0 / a$ = {show(found['r0'])}" * bool(found["r0"])
        band(panel, r, curve[0], curve[1], place, f"{label}\n{fit_quality(fit)}")
    if tension := exact.get("string_tension"):
        most = samplers[-1].summary["potential"][-1]["R"]
        panel.plot([0, most], [0, tension * most], label="exact", **GUIDE)
    panel.set(xlabel="$R / a$", ylabel="$a V(R)$")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False, fontsize="small")
    return figure


def effective_glueball_mass(samplers: list[Shown]) -> Figure:
    """Its value at t + 1/2 joins t and t + 1."""
    figure, (panel,) = panels()
    for _, place, _, found in samplers:
        values, fit = found["effective_glueball_mass"], found["glueball_fit"]
        with_errors(
            panel, 0.5 + np.arange(len(values)), values, label=found["label"], **points(place)
        )
        label = f"$a m$ = {show(found['glueball_mass'])}, {fit_quality(fit)}"
        level(panel, np.add(fit["range"], [0.2, 0.8]), found["glueball_mass"], place, label)
    panel.set(xlabel="$t / a$", ylabel="effective $a m_{0^{++}}$", xlim=(0, None))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False, fontsize="small")
    return figure


def time_slices(samplers: list[Shown]) -> Figure:
    """E of each slice, and the susceptibility against the reach of its sum."""
    figure, (left, right) = panels(1, 2)
    for _, place, history, found in samplers:
        energy, sums = found["E_slice"], found.get("chi_top_by_reach", [])
        with_errors(left, range(len(energy)), energy, label=found["label"], **points(place))
        with_errors(right, range(len(sums)), sums, **points(place))
        if (middle := found["slice_ranges"].get("plateau")) and found.get("E"):
            level(left, np.add(middle, [-0.5, 0.5]), found["E"], place)
        if chi := found["chi_top_slices"]:
            level(right, [found["slice_ranges"]["reach"] - 0.5, len(sums) - 0.5], chi, place)
        unit = f"a^{len(history.attrs['latvolume'])}"
    left.set(xlabel="$x_0 / a$", ylabel=f"${unit} E(x_0)$")
    right.set(xlabel="reach of the sum, in slices", ylabel=rf"${unit} \chi_\mathrm{{top}}$")
    for panel in (left, right):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    left.legend(frameon=False, fontsize="small")
    return figure
