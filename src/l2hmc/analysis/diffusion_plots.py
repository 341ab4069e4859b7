"""A diffusion model's proposals against the chain that they feed."""

import math

import numpy as np
from matplotlib.figure import Figure

from l2hmc.analysis.estimate import chain_mean
from l2hmc.analysis.style import COLOURS, panels, points

_MOST_COORDINATES = 11
_SCATTERED = 1500


def model_and_chain(proposals: np.ndarray, x: np.ndarray, bins: int) -> Figure:
    """`proposals` is [sample, dim], and `x` is [chain, draw, dim]."""
    shown, dim = min(x.shape[-1], _MOST_COORDINATES), x.shape[-1]
    columns = min(shown + (dim > 1), 3)
    figure, axes = panels(math.ceil((shown + (dim > 1)) / columns), columns)
    for index, panel in enumerate(axes[:shown]):
        edges = np.histogram_bin_edges(x[..., index], bins)
        model = np.histogram(proposals[:, index], edges)[0] / (len(proposals) * np.diff(edges))
        panel.stairs(model, edges, color=COLOURS["hmc"], label="model's proposals")
        density, error = chain_mean(
            np.array([np.histogram(c[:, index], edges, density=True)[0] for c in x])
        )
        panel.errorbar(
            (edges[1:] + edges[:-1]) / 2, density, error, label="chain", **points("eval")
        )
        panel.set(xlabel=f"$x_{{{index}}}$", ylabel="density", ylim=(0, None))
    if dim > 1:
        drawn = x.reshape(-1, dim)[:: max(x.size // dim // _SCATTERED, 1)]
        for cloud, name in ((proposals[:_SCATTERED], "hmc"), (drawn, "eval")):
            axes[shown].scatter(
                cloud[:, 0], cloud[:, 1], s=2, color=COLOURS[name], alpha=0.4, linewidths=0
            )
        axes[shown].set(xlabel="$x_0$", ylabel="$x_1$")
    for panel in axes[shown + 1 :]:
        panel.set_visible(False)
    figure.legend(
        *axes[0].get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=2
    )
    return figure
