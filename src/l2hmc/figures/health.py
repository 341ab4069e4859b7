"""Figures that show whether a sampler and its training behave."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis.estimate import chain_mean
from l2hmc.analysis.gamma import chain_blocks
from l2hmc.figures import Shown
from l2hmc.figures.style import GUIDE, band, grid, panels, points

_TRAINING_BINS = 100
_ENERGY_BINS = 30
_MOST_LINEAR_RANGE = 10
_MOST_VALUES = 2**20  # read for a figure that needs only a sample


def _latest(series: xr.DataArray) -> np.ndarray:
    draws = max(_MOST_VALUES * series.sizes["draw"] // series.size, 1)
    return series.isel(draw=slice(-draws, None)).values


def thermalisation(samplers: list[Shown], record: Mapping[str, Any]) -> Figure:
    figure, (panel,) = panels()
    for name, place, history, summary in samplers:
        before = np.reshape(record["stages"][name].get("thermalisation", []), (-1, 3)).T
        mean, error = chain_mean(history["plaqs"][:, : max(2 * before.shape[1], 100)].values)
        curve = np.concatenate([before, [np.arange(len(mean)), mean, error]], axis=1)
        band(panel, curve[0], curve[1], curve[2], place, summary["label"])
    panel.axvline(0, color="0.35", linestyle=":")
    if "plaqs" in record["exact"]:
        panel.axhline(record["exact"]["plaqs"], label="exact", **GUIDE)
    panel.set(xlabel="Monte Carlo time (draws)", ylabel="plaquette")
    figure.legend(frameon=False, loc="outside lower center", ncols=4)
    return figure


def energy_change(samplers: list[Shown]) -> Figure:
    figure, axes = grid(len(samplers))
    for panel, sampler in zip(axes, samplers, strict=True):
        dH = _latest(sampler.history["dH"]).ravel()
        if (finite := dH[np.isfinite(dH)]).size:
            low, high = np.quantile(finite, [0.002, 0.99])
            pad = 1e-9 * max(abs(high), 1)
            counts, edges = np.histogram(finite, _ENERGY_BINS, (low - pad, high + pad))
            unit, middles = 1 / (dH.size * np.diff(edges)), (edges[1:] + edges[:-1]) / 2
            panel.errorbar(middles, unit * counts, unit * np.sqrt(counts), **points(sampler.place))
        panel.axvline(0, **GUIDE)
        lost = f": {dH.size - finite.size} not finite" * (finite.size < dH.size)
        panel.set_title(sampler.label + lost, fontsize="medium")
        panel.set(xlabel=r"$\Delta H$", ylim=(0, None))
        if panel.get_subplotspec().is_first_col():
            panel.set_ylabel("density")
    return figure


def along_trajectory(history: xr.Dataset) -> Figure:
    figure, axes = panels(1, 2)
    energy, logdet = _latest(history["energy"]), _latest(history["logdet"])
    usable = np.isfinite(energy + logdet).all(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        curves = {"$H - H_0$": energy - energy[..., :1], "log-Jacobian": logdet}
    for panel, (label, values) in zip(axes, curves.items(), strict=True):
        per_chain = np.where(usable, values, 0).sum(1) / np.maximum(usable.sum(1), 1)
        mean, error = chain_mean(per_chain)
        panel.errorbar(np.arange(len(mean)), mean, error, **points(0, joined=True))
        panel.set(xlabel="leapfrog layer", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _fit_the_scale(panel: Any, loss: np.ndarray) -> None:
    """A loss that starts far above its later values gets a logarithmic scale beyond those."""
    if not (late := loss[len(loss) // 2 :][np.isfinite(loss[len(loss) // 2 :])]).size:
        return
    usual = float(np.median(abs(late)))
    if usual and np.nanmax(abs(loss)) > _MOST_LINEAR_RANGE * usual:
        panel.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(usual)), linscale=2)
        panel.set_ylim(bottom=np.nanmin(loss) - 0.3 * usual)
        panel.yaxis.set_major_formatter("{x:g}")


def training_curves(history: xr.Dataset) -> Figure:
    """Means over bins of steps, with their standard errors."""
    labels = {"loss": "loss", "acc": "acceptance", "dQint": r"$|\Delta Q|$", "beta": r"$\beta$"}
    if "depth" in history:
        labels = {"depth": "depth of the potential", "acc": "acceptance"}
        labels |= {"climbs": "climbs of the barrier", "spacing": "spacing of the sectors"}
    figure, axes = panels(2, 2, sharex=True)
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
        band(panel, steps, mean, error * (name != "beta"), 0)
        panel.set_ylabel(label)
        if name == "loss":
            _fit_the_scale(panel, mean)
    for panel in axes[2:]:
        panel.set_xlabel("training step" if "depth" in history else "optimizer step")
    return figure
