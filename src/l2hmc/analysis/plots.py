"""The figures of the charge and the flow, and the list of all that a run has."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis import bias_plots, health_plots, replica_plots
from l2hmc.analysis.estimate import show
from l2hmc.analysis.flow import energy_curve, flowed_draws
from l2hmc.analysis.gamma import chain_blocks, gamma_method
from l2hmc.analysis.replicas import by_replica, is_tempered
from l2hmc.analysis.style import Shown, band, colour, grid, panels, points

Histories = Mapping[str, xr.Dataset]

_SERIES = {"Q": "intQ", "E": "E"}
_TRACE_DRAWS = 2000
_HISTOGRAM_BINS = 41


def _is_biased(history: xr.Dataset) -> bool:
    return "bias_levels" in history.attrs and "biased_lump" in history


def charge_traces(samplers: list[Shown], slow: str) -> Figure:
    """One chain of each sampler, over the same stretch of wall time."""
    figure, axes = panels(len(samplers), 1, sharex=True, sharey=True)
    paces = [s.summary["seconds"] / s.history.sizes["draw"] for s in samplers]
    draws = [min(s.history.sizes["draw"], _TRACE_DRAWS) for s in samplers]
    span = min(np.multiply(paces, draws))
    for panel, sampler, pace in zip(axes, samplers, paces, strict=True):
        charge = sampler.history[_SERIES[slow]][0, : max(round(span / pace), 1)].values
        times, title = pace * np.arange(len(charge)), f"first chain, {len(charge)} draws"
        if _is_biased(sampler.history):  # joining the draws would show swaps as changes
            first = sampler.history["rung"][0, : len(charge), 0].values == 0
            panel.step(times[first], charge[first], color=colour(sampler.place), linewidth=0.9)
            panel.step(times[~first], charge[~first], color="0.2", linewidth=0.7, linestyle="--")
            title += ", a line for each replica"
        else:
            panel.step(times, charge, color=colour(sampler.place), linewidth=0.7)
        panel.set_title(f"{sampler.label}: {title}", loc="left")
        panel.set_ylabel(f"${slow}$")
        panel.yaxis.set_major_locator(MaxNLocator(6, integer=slow == "Q"))
    axes[-1].set_xlabel("wall time (s)")
    return figure


def charge_histogram(samplers: list[Shown], exact: Mapping[str, Any]) -> Figure:
    figure, (panel,) = panels(1, 1)
    reach = int(max(abs(b).max() for s in samplers for b in chain_blocks(s.history["intQ"]))) + 1
    charges = np.arange(-reach, reach + 1, 1 + 2 * reach // _HISTOGRAM_BINS)
    if known := exact.get("Q_distribution"):
        panel.bar(known["Q"], known["p"], color="0.85", label="exact")
    for sampler in samplers:
        shares, series = [], sampler.history["intQ"]
        for q in charges:
            found = gamma_method(series, lambda a, q=q: 1.0 * (a == q))  # type: ignore[misc]
            if found.mean:
                shares.append((q, found.mean["mean"], found.mean["error"]))
            elif series[0, 0] == q:  # a charge that never changed has no error to show
                shares.append((q, float((series[:, 0] == q).mean()), 0.0))
        at, share, error = np.array(shares).reshape(-1, 3).T
        label = sampler.label + " (frozen)" * sampler.summary["frozen"]
        at = at + min(0.25, 0.8 / len(samplers)) * (sampler.place - (len(samplers) - 1) / 2)
        panel.errorbar(at, share, error, label=label, **points(sampler.place))
    panel.set(xlabel="$Q$", ylabel="probability", xlim=(-reach - 0.6, reach + 0.6))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_ylim(bottom=0)
    panel.legend(frameon=False)
    return figure


def autocorrelations(samplers: list[Shown], slow: str) -> Figure:
    figure, axes = grid(len(samplers), sharey=True)
    for panel, sampler in zip(axes, samplers, strict=True):
        found = gamma_method(sampler.history[_SERIES[slow]])
        count = min(len(found.rho), 5 * found.window // 4 + 2, 5000)
        every = sampler.history.attrs.get("flow_every", 1)
        lags, rho, error = every * np.arange(count), found.rho[:count], found.rho_error(count)
        panel.axhline(0, color="0.7", linewidth=0.7)
        band(panel, lags, rho, error, sampler.place)
        if measured := sampler.summary[f"tau_int_{slow}"]:
            panel.axvline(every * found.window, color="0.3", linestyle=":")
            panel.text(every * found.window, 0.9, "window ", ha="right", color="0.3")
        tau = rf"$\tau_\mathrm{{int}}$ = {show(measured)}"
        frozen = sampler.summary["frozen"] and slow == "Q"
        panel.set_title(f"{sampler.label}: {'frozen' if frozen else tau}", fontsize="medium")
        panel.set_xlabel("lag (draws)")
        if panel.get_subplotspec().is_first_col():
            panel.set_ylabel(f"autocorrelation of ${slow}$")
    return figure


def flow_curves(samplers: list[Shown]) -> Figure:
    figure, (panel,) = panels(1, 1)
    for sampler in samplers:
        curve = zip(sampler.history["flow_time"].values, energy_curve(sampler.history), strict=True)
        known = np.array([(t, e["mean"], e["error"]) for t, e in curve if e]).reshape(-1, 3).T
        style = points(sampler.place, joined=True)
        panel.errorbar(*known, label=sampler.label, fillstyle="none", **style)
    panel.set(xlabel="flow time $t / a^2$", ylabel=r"$t^2 \langle E \rangle$")
    panel.legend(frameon=False)
    return figure


def run_figures(
    histories: Histories, summary: Mapping[str, Any], record: Mapping[str, Any]
) -> dict[str, Callable[[], Figure]]:
    """How to draw every figure that the histories allow, by its name."""
    plots: list[partial[Figure]] = []
    entries, slow = summary["samplers"].items(), summary["compared_on"]
    whole = [Shown(name, n, histories[name], entry) for n, (name, entry) in enumerate(entries)]
    if whole:
        timed = [shown._replace(history=flowed_draws(shown.history)[0]) for shown in whole]
        flowed = [s._replace(history=flowed_draws(by_replica(s.history))[0]) for s in whole]
        plots.append(partial(charge_traces, timed, slow))
        plots.append(partial(charge_histogram, flowed, summary["exact"]))
        plots.append(partial(autocorrelations, flowed, slow))
        plots.append(partial(health_plots.thermalisation, whole, record))
        if with_energy := [shown for shown in whole if "dH" in shown.history]:
            plots.append(partial(health_plots.energy_change, with_energy))
        if all(shown.history.sizes.get("flow_time", 0) > 1 for shown in whole):
            plots.append(partial(flow_curves, flowed))
    if biased := [shown for shown in whole if _is_biased(shown.history)]:
        plots.append(partial(bias_plots.bias, biased[0]))
    if tempered := [s for s in whole if is_tempered(s.history) and not _is_biased(s.history)]:
        plots.append(partial(replica_plots.swaps, tempered[0]))
        plots.append(partial(replica_plots.replica_paths, tempered[0]))
    if "train" in histories:
        plots.append(partial(health_plots.training_curves, histories["train"]))
    traced = [history for history in histories.values() if "leapfrog" in history.dims]
    if traced:
        plots.append(partial(health_plots.along_trajectory, traced[-1]))
    return {plot.func.__name__: plot for plot in plots}
