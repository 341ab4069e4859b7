"""The figures of the flow, the Polyakov loop and the static potential."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis.estimate import show
from l2hmc.analysis.flow import energy_curve, flow_level
from l2hmc.analysis.potential import lattice_coulomb
from l2hmc.figures import Shown
from l2hmc.figures.style import GUIDE, band, colour, grid, panels, points, with_errors

_MOST_POINTS = 5000
_MOST_RELATIVE_ERROR = 0.1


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
            mean, error = np.transpose(curve)
            band(panel, times, mean, error, sampler.place + offset, ", ".join(words))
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
    """ln W(R, T) / W(R, T + 1) against T, and the fit to each plateau."""
    figure, (panel,) = panels()
    for place, point in enumerate(sampler.summary["potential"]):
        row = sampler.summary["effective_potential"][point["R"] - 1]
        row = [v if v and v["error"] < _MOST_RELATIVE_ERROR * v["mean"] else None for v in row]
        with_errors(
            panel, range(1, len(row) + 1), row, label=f"$R / a = {point['R']}$", **points(place)
        )
        ends = np.add(point["plateau"], [-0.2, 0.2])
        band(panel, ends, np.full(2, point["V"]["mean"]), np.full(2, point["V"]["error"]), place)
    panel.set(xlabel="$T / a$", ylabel=r"$a V_\mathrm{eff}(R, T)$")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(frameon=False, loc="outside right center", reverse=True)
    return figure


def static_potential(samplers: list[Shown], exact: Mapping[str, Any]) -> Figure:
    figure, (panel,) = panels()
    for _, place, _, found in samplers:
        distances, values = zip(*((p["R"], p["V"]) for p in found["potential"]), strict=True)
        with_errors(panel, distances, values, label=found["label"], **points(place))
        fit, tension = found["potential_fit"], found["string_tension"]
        if fit and tension and fit.get("e") and fit["V0"]:
            r = np.linspace(fit["range"][0], fit["range"][1], 50)
            coulomb = np.array([n * lattice_coulomb(n, fit["c1"]) for n in distances])
            curve = fit["V0"]["mean"] + tension["mean"] * r
            curve -= fit["e"]["mean"] * np.interp(r, distances, coulomb) / r
            label = rf"$a\sqrt{{\sigma}}$ = {show(found['sqrt_string_tension'])}"
            label += f", $r_0 / a$ = {show(found['r0'])}" * bool(found["r0"])
            panel.plot(r, curve, color=colour(place), linewidth=0.8, label=label)
    if tension := exact.get("string_tension"):
        panel.plot([0, distances[-1]], [0, tension * distances[-1]], label="exact", **GUIDE)
    panel.set(xlabel="$R / a$", ylabel="$a V(R)$")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False)
    return figure
