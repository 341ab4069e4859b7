"""The figures of the charge."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis.estimate import show
from l2hmc.analysis.gamma import chain_blocks, gamma_method
from l2hmc.figures import Shown
from l2hmc.figures.style import band, colour, grid, panels, points

_SERIES = {"Q": "intQ", "E": "E"}
_TRACE_DRAWS = 2000
_HISTOGRAM_BINS = 41


def _traces(samplers: list[Shown], slow: str, paces: list[float], span: float, axis: str) -> Figure:
    """The first chain of each sampler up to `span`, where a draw takes that sampler's pace."""
    figure, axes = panels(len(samplers), 1, sharex=True, sharey=True)
    for panel, sampler, pace in zip(axes, samplers, paces, strict=True):
        charge = sampler.history[_SERIES[slow]][0, : max(round(span / pace), 1)].values
        times = pace * np.arange(len(charge))
        style = {"color": colour(sampler.place), "linewidth": 0.7}
        if sampler.history.sizes.get("replica") == 2:  # one line would show swaps as changes
            first = sampler.history["rung"][0, : len(charge), 0].values == 0
            panel.step(times[first], charge[first], label="replica 0", **style)
            style |= {"color": "0.2", "linestyle": "--"}
            panel.step(times[~first], charge[~first], label="replica 1", **style)
            panel.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
        else:
            panel.step(times, charge, **style)
        panel.set_title(sampler.label, loc="left", fontsize="medium")
        panel.set_ylabel("$Q$" if slow == "Q" else "$a^4 E$")
        panel.yaxis.set_major_locator(MaxNLocator(6, integer=slow == "Q"))
    axes[-1].set_xlabel(axis)
    return figure


def charge_traces(samplers: list[Shown], slow: str) -> Figure:
    """One chain of each sampler, over the same stretch of wall time."""
    paces = [s.summary["seconds"] / s.history.sizes["draw"] for s in samplers]
    draws = [min(s.history.sizes["draw"], _TRACE_DRAWS) for s in samplers]
    return _traces(samplers, slow, paces, min(np.multiply(paces, draws)), "wall time (s)")


def charge_history(samplers: list[Shown], slow: str) -> Figure:
    """The same over Monte Carlo time."""
    paces = [float(s.history.attrs.get("flow_every", 1)) for s in samplers]
    return _traces(samplers, slow, paces, _TRACE_DRAWS * paces[0], "Monte Carlo time (draws)")


def charge_histogram(samplers: list[Shown], exact: Mapping[str, Any]) -> Figure:
    figure, (panel,) = panels(1, 1)
    blocks = (block for sampler in samplers for block in chain_blocks(sampler.history["intQ"]))
    reach = int(max(np.nanmax(abs(block)) for block in blocks)) + 1
    charges = np.arange(-reach, reach + 1, 1 + 2 * reach // _HISTOGRAM_BINS)
    if known := exact.get("Q_distribution"):
        panel.bar(known["Q"], known["p"], color="0.85", label="exact")
    for number, sampler in enumerate(samplers):
        shares, series = [], sampler.history["intQ"]
        for q in charges:
            found = gamma_method(series, lambda a, q=q: 1.0 * (a == q))  # type: ignore[misc]
            if found.mean:
                shares.append((q, found.mean["mean"], found.mean["error"]))
        at, share, error = np.array(shares).reshape(-1, 3).T
        at = at + min(0.25, 0.8 / len(samplers)) * (number - (len(samplers) - 1) / 2)
        panel.errorbar(at, share, error, label=sampler.label, **points(sampler.place))
    panel.set(xlabel="$Q$", ylabel="$P(Q)$", xlim=(-reach - 0.6, reach + 0.6))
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
        if below := sampler.summary.get("tau_int_below", {}).get(slow):
            tau = rf"$\tau_\mathrm{{int}} < {below:.3g}$"
        panel.set_title(f"{sampler.label}: {tau}", fontsize="medium")
        panel.set_xlabel("lag (draws)")
        if panel.get_subplotspec().is_first_col():
            panel.set_ylabel(rf"$\rho_{slow}$")
    return figure
