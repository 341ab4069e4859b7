"""A diffusion model's proposals against the chain that they feed."""

import numpy as np
from matplotlib.figure import Figure

from l2hmc.analysis.estimate import chain_mean
from l2hmc.figures.style import colour, grid, points

_MOST_COORDINATES = 11
_SCATTERED = 1500
_CHAIN, _MODEL = 0, 1  # the places of their colours


def model_and_chain(proposals: np.ndarray, x: np.ndarray, bins: int) -> Figure:
    """`proposals` is [sample, dim], and `x` is [chain, draw, dim]."""
    shown, dim = min(x.shape[-1], _MOST_COORDINATES), x.shape[-1]
    figure, axes = grid(shown + (dim > 1))
    for index, panel in enumerate(axes[:shown]):
        edges = np.histogram_bin_edges(x[..., index], bins)
        model = np.histogram(proposals[:, index], edges)[0] / (len(proposals) * np.diff(edges))
        panel.stairs(model, edges, color=colour(_MODEL), label="model's proposals")
        density, error = chain_mean(
            np.array([np.histogram(c[:, index], edges, density=True)[0] for c in x])
        )
        panel.errorbar(
            (edges[1:] + edges[:-1]) / 2, density, error, label="chain", **points(_CHAIN)
        )
        panel.set(xlabel=f"$x_{{{index}}}$", ylabel="density", ylim=(0, None))
    if dim > 1:
        drawn = x.reshape(-1, dim)[:: max(x.size // dim // _SCATTERED, 1)]
        for cloud, place in ((proposals[:_SCATTERED], _MODEL), (drawn, _CHAIN)):
            axes[shown].scatter(
                cloud[:, 0], cloud[:, 1], s=2, color=colour(place), alpha=0.4, linewidths=0
            )
        axes[shown].set(xlabel="$x_0$", ylabel="$x_1$")
    figure.legend(
        *axes[0].get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=2
    )
    return figure
