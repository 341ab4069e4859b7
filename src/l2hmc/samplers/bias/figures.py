"""The figure of the learned bias."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.replicas import by_replica
from l2hmc.figures import Shown
from l2hmc.figures.style import colour, panels, points

_REPLICAS = {"lump": "plain replica, which is measured", "biased_lump": "biased replica"}


def bias(sampler: Shown) -> Figure:
    """The potential, and below it the distribution of the lump height in both replicas."""
    figure, (upper, lower) = panels(2, 1, sharex=True)
    history = by_replica(sampler.history)
    is_own = "bias_coordinate" in history.attrs
    heights = (
        np.array(history.attrs["bias_coordinate"])
        if is_own
        else np.exp(history.attrs["bias_levels"])
    )
    upper.plot(heights, history.attrs["bias"], color="0.2", linewidth=1.2)
    upper.set(ylabel="learned potential $V$", xscale="linear" if is_own else "log")

    edges, shown = heights[::2], []
    for place, (name, label) in enumerate(_REPLICAS.items()):
        bins = np.clip(np.digitize(history[name], edges), 1, len(edges) - 1)
        filled = np.unique(bins)
        shares = [gamma_method(1.0 * (bins == number)).mean for number in filled]
        share = [np.mean(bins == number) for number in filled]
        error = [found["error"] if found else 0.0 for found in shares]
        middles = heights[2 * filled - 1]
        lower.errorbar(middles, share, error, label=label, **points(place))
        lower.bar(
            edges[filled - 1],
            share,
            np.diff(edges)[filled - 1],
            align="edge",
            color=colour(place),
            alpha=0.2,
        )
        shown += [*np.take(heights, 2 * filled[[0, -1]] + [-5, 3], mode="clip")]
    lower.set(xlabel="coordinate" if is_own else "lump height $H$", ylabel="share of the draws")
    lower.set_xlim(min(shown), max(shown))
    if not is_own:
        lower.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        lower.xaxis.set_major_formatter("{x:g}")
    lower.legend(frameon=False)
    return figure
