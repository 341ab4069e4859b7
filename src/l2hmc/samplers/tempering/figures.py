"""The figures of a tempered sampler."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis.gamma import gamma_method
from l2hmc.figures import Shown
from l2hmc.figures.style import colour, panels, points

_PATH_DRAWS = 400


def swaps(sampler: Shown) -> Figure:
    """The swap rate of each pair of rungs, and the round trips so far."""
    figure, (rates, trips) = panels(1, 2)
    history = sampler.history
    for pair, series in enumerate(history["swap_acc"].transpose("pair", ...)):
        found = gamma_method(series).mean or {"mean": float(series.mean()), "error": 0.0}
        rates.errorbar(pair, found["mean"], found["error"], **points(sampler.place))
    rates.set(xlabel="lower rung of the pair", ylabel="swaps accepted", ylim=(0, 1.02))
    done = history["round_trips"].values.sum(0).cumsum()
    trips.plot(np.r_[0, done], color=colour(sampler.place), linewidth=1)
    trips.set(xlabel="draw", ylabel="round trips of all chains", ylim=(0, max(1.05 * done[-1], 1)))
    for axis in (rates.xaxis, trips.xaxis, trips.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def replica_paths(sampler: Shown) -> Figure:
    """The rung of each replica of the first chain, over the last draws."""
    figure, (every, first) = panels(2, 1, sharex=True)
    rungs = sampler.history["rung"][0, -_PATH_DRAWS:]
    draws, replicas = rungs["draw"].values, np.arange(rungs.sizes["replica"])
    image = every.pcolormesh(draws, replicas, rungs.values.T, cmap="cividis", rasterized=True)
    figure.colorbar(image, ax=every, label="rung", ticks=MaxNLocator(4, integer=True))
    every.set_ylabel("replica")
    first.plot(draws, rungs[:, 0], color=colour(sampler.place), linewidth=0.8)
    first.set(xlabel="draw", ylabel="rung of replica 0", ylim=(-0.5, len(replicas) - 0.5))
    for axis in (every.yaxis, first.yaxis, first.xaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    return figure
