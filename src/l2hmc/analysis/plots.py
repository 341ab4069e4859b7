"""The figures of a run. They use no pyplot, and so no display and no global state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis.estimate import show
from l2hmc.analysis.flow import energy_curve, flowed_draws
from l2hmc.analysis.gamma import chain_blocks, gamma_method
from l2hmc.analysis.summary import LABELS

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"eval": "#0072B2", "hmc": "#D55E00", "train": "#009E73"}
Histories = Mapping[str, xr.Dataset]

_SERIES = {"Q": "intQ", "E": "E"}
_TRACE_DRAWS = 2000
_TRAINING_BINS = 100
_HISTOGRAM_BINS = 41


def _panels(title: str, rows: int, columns: int, **shared: Any) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(8, 1.6 + 2 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False, fontsize="medium")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def charge_traces(samplers: Histories, summary: Mapping[str, Any], title: str) -> Figure:
    """One chain of each sampler over the same stretch of wall time, which is the fair axis."""
    figure, axes = _panels(title, len(samplers), 1, sharex=True, sharey=True)
    slow = summary["compared_on"]
    pace = {
        name: summary["samplers"][name]["seconds"] / h.sizes["draw"] for name, h in samplers.items()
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


def charge_histogram(samplers: Histories, summary: Mapping[str, Any], title: str) -> Figure:
    figure, (panel,) = _panels(title, 1, 1)
    reach = int(max(abs(b).max() for h in samplers.values() for b in chain_blocks(h["intQ"]))) + 1
    charges = np.arange(-reach, reach + 1, 1 + 2 * reach // _HISTOGRAM_BINS)
    if exact := summary["exact"].get("Q_distribution"):
        panel.bar(exact["Q"], exact["p"], color="0.85", label="exact")
    for offset, (name, history) in enumerate(samplers.items()):
        points = []
        for q in charges:
            found = gamma_method(history["intQ"], lambda a, q=q: 1.0 * (a == q))  # type: ignore[misc]
            if found.mean:
                points.append((q, found.mean["mean"], found.mean["error"]))
            elif history["intQ"][0, 0] == q:  # a charge that never changed has no error to show
                points.append((q, float((history["intQ"][:, 0] == q).mean()), 0.0))
        at, share, error = np.array(points).reshape(-1, 3).T
        label = LABELS[name] + (" (frozen)" if summary["samplers"][name]["frozen"] else "")
        at = at + 0.3 * (offset - (len(samplers) - 1) / 2)
        style = {"fmt": "os"[offset], "markersize": 4, "capsize": 2, "color": COLOURS[name]}
        panel.errorbar(at, share, error, label=label, **style)
    panel.set(xlabel="$Q$", ylabel="probability", xlim=(-reach - 0.6, reach + 0.6))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_ylim(bottom=0)
    panel.legend(frameon=False)
    return figure


def autocorrelations(samplers: Histories, summary: Mapping[str, Any], title: str) -> Figure:
    figure, axes = _panels(title, 1, len(samplers), sharey=True)
    slow = summary["compared_on"]
    for panel, (name, history) in zip(axes, samplers.items(), strict=True):
        found, sampler = gamma_method(history[_SERIES[slow]]), summary["samplers"][name]
        count = min(len(found.rho), 5 * found.window // 4 + 2, 5000)
        every = history.attrs.get("flow_every", 1)
        lags, rho, error = every * np.arange(count), found.rho[:count], found.rho_error(count)
        panel.axhline(0, color="0.7", linewidth=0.7)
        panel.plot(lags, rho, color=COLOURS[name])
        panel.fill_between(lags, rho - error, rho + error, color=COLOURS[name], alpha=0.3, lw=0)
        if measured := sampler[f"tau_int_{slow}"]:
            panel.axvline(every * found.window, color="0.3", linestyle=":")
            panel.text(every * found.window, 0.9, "window ", ha="right", color="0.3")
        tau = rf"$\tau_\mathrm{{int}}$ = {show(measured)}"
        frozen = sampler["frozen"] and slow == "Q"
        panel.set_title(f"{LABELS[name]}: {'frozen' if frozen else tau}", loc="left")
        panel.set_xlabel("lag (trajectories)")
    axes[0].set_ylabel(f"autocorrelation of ${slow}$")
    return figure


def flow_curves(samplers: Histories, title: str) -> Figure:
    figure, (panel,) = _panels(title, 1, 1)
    for marker, (name, history) in zip("os", samplers.items(), strict=False):
        curve = zip(history["flow_time"].values, energy_curve(history), strict=True)
        points = np.array([(t, e["mean"], e["error"]) for t, e in curve if e]).reshape(-1, 3).T
        style = {"fmt": marker + "-", "markersize": 4, "capsize": 2, "fillstyle": "none"}
        panel.errorbar(*points, color=COLOURS[name], label=LABELS[name], linewidth=0.7, **style)
    panel.set(xlabel="flow time $t / a^2$", ylabel=r"$t^2 \langle E \rangle$")
    panel.legend(frameon=False)
    return figure


def training_curves(history: xr.Dataset, title: str) -> Figure:
    """Means over bins of steps, with their standard errors."""
    labels = {"loss": "loss", "acc": "acceptance", "dQint": r"$|\Delta Q|$", "beta": r"$\beta$"}
    figure, axes = _panels(title, 2, 2, sharex=True)
    draws = history.sizes["draw"]
    edges = np.linspace(0, draws, min(_TRAINING_BINS, draws) + 1).astype(int)

    def binned(name: str) -> tuple[np.ndarray, np.ndarray]:
        series = history[name]
        if "chain" in series.dims:
            values = sum(block.sum(0) for block in chain_blocks(series)) / series.sizes["chain"]
        else:
            values = series.values
        bins = [part[np.isfinite(part)] for part in np.split(values, edges[1:-1])]
        bins = [part if len(part) else np.full(1, np.nan) for part in bins]
        errors = [part.std() / np.sqrt(max(len(part) - 1, 1)) for part in bins]
        return np.array([part.mean() for part in bins]), np.array(errors)

    steps, _ = binned("step")
    for panel, (name, label) in zip(axes, labels.items(), strict=True):
        mean, error = binned(name)
        panel.plot(steps, mean, color=COLOURS["train"])
        if name != "beta":
            panel.fill_between(steps, mean - error, mean + error, color=COLOURS["train"], alpha=0.3)
        panel.set_ylabel(label)
    for panel in axes[2:]:
        panel.set_xlabel("optimizer step")
    return figure


def run_figures(histories: Histories, summary: Mapping[str, Any], title: str) -> dict[str, Figure]:
    """Every figure that the histories allow, by its file's stem."""
    figures = {}
    if samplers := {name: flowed_draws(histories[name])[0] for name in summary["samplers"]}:
        for draw in (charge_traces, charge_histogram, autocorrelations):
            figures[draw.__name__] = draw(samplers, summary, title)
        if all(history.sizes.get("flow_time", 0) > 1 for history in samplers.values()):
            figures["flow_curves"] = flow_curves(samplers, title)
    if "train" in histories:
        figures["training_curves"] = training_curves(histories["train"], title)
    return figures
