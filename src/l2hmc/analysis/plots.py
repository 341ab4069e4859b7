"""The figures of the charge and the flow, and the list of all that a run has."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis import health_plots
from l2hmc.analysis.estimate import show
from l2hmc.analysis.flow import energy_curve, flowed_draws
from l2hmc.analysis.gamma import chain_blocks, gamma_method
from l2hmc.analysis.style import COLOURS, band, panels, points
from l2hmc.analysis.summary import LABELS, every_sampler

Histories = Mapping[str, xr.Dataset]

_SERIES = {"Q": "intQ", "E": "E"}
_TRACE_DRAWS = 2000
_HISTOGRAM_BINS = 41


def charge_traces(samplers: Histories, summary: Mapping[str, Any]) -> Figure:
    """One chain of each sampler over the same stretch of wall time, which is the fair axis."""
    figure, axes = panels(len(samplers), 1, sharex=True, sharey=True)
    slow = summary["compared_on"]
    pace = {
        name: every_sampler(summary)[name]["seconds"] / h.sizes["draw"]
        for name, h in samplers.items()
    }
    span = min(pace[name] * min(h.sizes["draw"], _TRACE_DRAWS) for name, h in samplers.items())
    for panel, (name, history) in zip(axes, samplers.items(), strict=True):
        charge = history[_SERIES[slow]][0, : max(round(span / pace[name]), 1)].values
        panel.step(pace[name] * np.arange(len(charge)), charge, color=COLOURS[name], linewidth=0.7)
        panel.set_title(f"{LABELS[name]}: first chain, {len(charge)} draws", loc="left")
        panel.set_ylabel(f"${slow}$")
        panel.yaxis.set_major_locator(MaxNLocator(6, integer=slow == "Q"))
    axes[-1].set_xlabel("wall time (s)")
    return figure


def charge_histogram(samplers: Histories, summary: Mapping[str, Any]) -> Figure:
    figure, (panel,) = panels(1, 1)
    reach = int(max(abs(b).max() for h in samplers.values() for b in chain_blocks(h["intQ"]))) + 1
    charges = np.arange(-reach, reach + 1, 1 + 2 * reach // _HISTOGRAM_BINS)
    if exact := summary["exact"].get("Q_distribution"):
        panel.bar(exact["Q"], exact["p"], color="0.85", label="exact")
    for offset, (name, history) in enumerate(samplers.items()):
        shares = []
        for q in charges:
            found = gamma_method(history["intQ"], lambda a, q=q: 1.0 * (a == q))  # type: ignore[misc]
            if found.mean:
                shares.append((q, found.mean["mean"], found.mean["error"]))
            elif history["intQ"][0, 0] == q:  # a charge that never changed has no error to show
                shares.append((q, float((history["intQ"][:, 0] == q).mean()), 0.0))
        at, share, error = np.array(shares).reshape(-1, 3).T
        label = LABELS[name] + (" (frozen)" if every_sampler(summary)[name]["frozen"] else "")
        at = at + 0.25 * (offset - (len(samplers) - 1) / 2)
        panel.errorbar(at, share, error, label=label, **points(name))
    panel.set(xlabel="$Q$", ylabel="probability", xlim=(-reach - 0.6, reach + 0.6))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_ylim(bottom=0)
    panel.legend(frameon=False)
    return figure


def autocorrelations(samplers: Histories, summary: Mapping[str, Any]) -> Figure:
    figure, axes = panels(1, len(samplers), sharey=True)
    slow = summary["compared_on"]
    for panel, (name, history) in zip(axes, samplers.items(), strict=True):
        found, sampler = gamma_method(history[_SERIES[slow]]), every_sampler(summary)[name]
        count = min(len(found.rho), 5 * found.window // 4 + 2, 5000)
        every = history.attrs.get("flow_every", 1)
        lags, rho, error = every * np.arange(count), found.rho[:count], found.rho_error(count)
        panel.axhline(0, color="0.7", linewidth=0.7)
        band(panel, lags, rho, error, name)
        if measured := sampler[f"tau_int_{slow}"]:
            panel.axvline(every * found.window, color="0.3", linestyle=":")
            panel.text(every * found.window, 0.9, "window ", ha="right", color="0.3")
        tau = rf"$\tau_\mathrm{{int}}$ = {show(measured)}"
        frozen = sampler["frozen"] and slow == "Q"
        panel.set_title(f"{LABELS[name]}: {'frozen' if frozen else tau}", fontsize="medium")
        panel.set_xlabel("lag (trajectories)")
    axes[0].set_ylabel(f"autocorrelation of ${slow}$")
    return figure


def flow_curves(samplers: Histories) -> Figure:
    figure, (panel,) = panels(1, 1)
    for name, history in samplers.items():
        curve = zip(history["flow_time"].values, energy_curve(history), strict=True)
        known = np.array([(t, e["mean"], e["error"]) for t, e in curve if e]).reshape(-1, 3).T
        panel.errorbar(*known, label=LABELS[name], fillstyle="none", **points(name, joined=True))
    panel.set(xlabel="flow time $t / a^2$", ylabel=r"$t^2 \langle E \rangle$")
    panel.legend(frameon=False)
    return figure


def run_figures(
    histories: Histories, summary: Mapping[str, Any], record: Mapping[str, Any]
) -> dict[str, Callable[[], Figure]]:
    """How to draw every figure that the histories allow, by its name."""
    plots: list[partial[Figure]] = []
    if whole := {name: histories[name] for name in LABELS if name in histories}:
        flowed = {name: flowed_draws(history)[0] for name, history in whole.items()}
        plots += [partial(f, flowed, summary) for f in (charge_traces, charge_histogram)]
        plots.append(partial(autocorrelations, flowed, summary))
        plots.append(partial(health_plots.thermalisation, whole, record))
        plots.append(partial(health_plots.energy_change, whole))
        if all(history.sizes.get("flow_time", 0) > 1 for history in flowed.values()):
            plots.append(partial(flow_curves, flowed))
    if "train" in histories:
        plots.append(partial(health_plots.training_curves, histories["train"]))
    traced = [histories[name] for name in ("eval", "train") if "energy" in histories.get(name, ())]
    if traced:
        plots.append(partial(health_plots.along_trajectory, traced[0]))
    return {plot.func.__name__: plot for plot in plots}
