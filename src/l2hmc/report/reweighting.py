"""The peak of a susceptibility, by reweighting runs at several betas.

The method is the multiple histogram of Ferrenberg and Swendsen, without bins. Errors come from a
jackknife over blocks of consecutive draws.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import optimize, special

from l2hmc.analysis.estimate import Estimate, estimate, show
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.judge import CHARGES
from l2hmc.analysis.polyakov import has_polyakov_loop, modulus
from l2hmc.analysis.replicas import by_replica
from l2hmc.errors import ConfigError
from l2hmc.figures.style import GUIDE, band, panels, points
from l2hmc.report.comparison import settings_of
from l2hmc.report.run import Run

_BLOCKS, _CURVE_POINTS = 12, 61
_LEAST_BLOCK_IN_TAU = 4
_MOST_GAP = 4  # between neighbours' mean actions, in their standard deviations


@dataclass(frozen=True, eq=False)
class Peak:
    """`curve` is the reweighted susceptibility, and `points` has that of each run by itself."""

    observable: str
    beta: Estimate | None  # None if the highest point lies at an end of the betas
    height: Estimate | None
    warnings: list[str]
    curve: pd.DataFrame = field(repr=False)
    points: pd.DataFrame = field(repr=False)

    def __str__(self) -> str:
        found = f"peaks at beta = {show(self.beta)}, with a height of {show(self.height)}"
        said = found if self.beta else "has no peak between these betas"
        return " ".join([f"The susceptibility of {self.observable} {said}.", *self.warnings])

    def figure(self) -> Figure:
        figure, (panel,) = panels()
        curve = self.curve
        band(panel, curve["beta"], curve["chi"], curve["chi_error"], 0, "reweighted")
        panel.errorbar(*(self.points[name] for name in self.points), label="each run", **points(1))
        if self.beta:
            panel.axvline(self.beta["mean"], label=rf"$\beta_c$ = {show(self.beta)}", **GUIDE)
        symbol = (
            "P"
            if self.observable == "polyakov_abs"
            else rf"\mathrm{{{self.observable.replace('_', ' ')}}}"
        )
        panel.set(xlabel=r"$\beta$", ylabel=rf"$\chi_{symbol}$", ylim=(0, None))
        panel.locator_params(axis="x", nbins=5)
        panel.legend(frameon=False, loc="upper left", fontsize="small")
        return figure


class _Pool:
    """The draws of all runs, with the weights that carry them to any beta."""

    def __init__(
        self, betas: np.ndarray, actions: list[np.ndarray], values: list[np.ndarray]
    ) -> None:
        self._values, counts = np.concatenate(values), np.array(list(map(len, actions)))
        action = np.concatenate(actions)
        self._action = action - action.mean()
        exponents = np.log(counts)[:, None] - betas[:, None] * self._action

        def objective(free: np.ndarray) -> tuple[float, np.ndarray]:
            """It is convex in the free energies, and least where they are consistent."""
            terms = exponents + free[:, None]
            total = special.logsumexp(terms, 0)
            slope = np.exp(terms - total).sum(1) - counts
            return (total.sum() - counts @ free) / len(action), slope / len(action)

        means = np.array([a.mean() for a in actions]) - action.mean()
        guess = np.r_[0, np.cumsum(np.diff(betas) * (means[1:] + means[:-1]) / 2)]
        free = optimize.minimize(objective, guess, jac=True, tol=1e-8).x
        self._density = special.logsumexp(exponents + free[:, None], 0)

    def variance(self, beta: float) -> float:
        weights = special.softmax(-beta * self._action - self._density)
        return float(weights @ (self._values - weights @ self._values) ** 2)

    def curve_and_peak(self, grid: np.ndarray) -> np.ndarray:
        """The variance on the grid, and then the place and height of its maximum."""
        curve = np.array(list(map(self.variance, grid)))
        near = grid[np.clip(curve.argmax() + np.array([-1, 1]), 0, len(grid) - 1)]
        options = {"xatol": 1e-4 * (grid[1] - grid[0])}
        best = optimize.minimize_scalar(lambda b: -self.variance(b), bounds=near, options=options)
        return np.r_[curve, best.x, -best.fun]


def _draws(run: Run, observable: str) -> list[tuple[Any, ...]]:
    """For each sampler: its action over beta and its observable, chain by chain, and tau_int."""
    shape, keys = run.record["latvolume"], settings_of(run)
    if keys.get("c1") or keys.get("action_terms") or run.record["beta"] is None:
        raise ConfigError(f"{run.folder.path}: reweighting needs a known beta and Wilson's action")
    plaquettes, found = math.prod(shape) * math.comb(len(shape), 2), []
    for name in (name for name, entry in run.summary["samplers"].items() if not entry["failure"]):
        history = by_replica(run.histories[name])
        if observable == "polyakov_abs" and has_polyakov_loop(history):
            values = modulus(history)
        elif observable in history and history[observable].dims == ("chain", "draw"):
            values = history[observable]
        else:
            raise ConfigError(f"{run.folder.path}: {name} has no observable {observable}")
        if run.summary["samplers"][name]["frozen"] and observable in CHARGES:
            raise ConfigError(f"{run.folder.path}: the charge of {name} is frozen")
        values = values.isel(draw=np.isfinite(values.values).any(0)).astype(float)
        action = plaquettes * (1 - history["plaqs"].sel(draw=values["draw"]).values.astype(float))
        present = np.isfinite(values.values)
        found.append((action[present], values.values[present], gamma_method(values).tau_int))
    return found


def susceptibility_peak(runs: Iterable[Run], observable: str = "polyakov_abs") -> Peak:
    """Of a scalar column or `polyakov_abs`, from runs on one lattice with Wilson's action.

    The susceptibility is the variance times the volume, which for `polyakov_abs` is that of space.
    """
    runs = list(runs)
    found = [(run.record["beta"], *pair) for run in runs for pair in _draws(run, observable)]
    found = sorted((entry for entry in found if entry[1].size >= 2 * _BLOCKS), key=lambda e: e[0])
    if (
        len({(run.record["group"], *run.record["latvolume"]) for run in runs}) != 1
        or len({e[0] for e in found}) < 2
    ):
        raise ConfigError(
            f"a peak needs one group and lattice at two or more betas, "
            f"each with {2 * _BLOCKS} draws or more"
        )
    if any(run.record["quarks"] != runs[0].record["quarks"] for run in runs):
        raise ConfigError("a peak needs runs with the same quarks")
    betas = np.array([beta for beta, *_ in found])
    volume = math.prod(runs[0].record["latvolume"][observable.startswith("polyakov") :])
    grid = np.linspace(betas[0], betas[-1], _CURVE_POINTS)

    def figures(left_out: int) -> np.ndarray:
        def kept(series: np.ndarray) -> np.ndarray:
            return series.ravel()[np.arange(series.size) * _BLOCKS // series.size != left_out]

        actions, values = ([kept(entry[n]) for entry in found] for n in (1, 2))
        return np.r_[[v.var() for v in values], _Pool(betas, actions, values).curve_and_peak(grid)]

    scale = np.r_[np.full(len(betas) + len(grid), volume), 1, volume]
    means = scale * figures(-1)
    errors = scale * math.sqrt(_BLOCKS - 1) * np.std([figures(n) for n in range(_BLOCKS)], 0)
    table = pd.DataFrame({"beta": np.r_[betas, grid], "chi": means[:-2], "chi_error": errors[:-2]})
    inside = 0 < table["chi"][len(betas) :].argmax() < len(grid) - 1
    beta, height = (estimate(means[n], errors[n]) if inside else None for n in (-2, -1))
    curve = table[len(betas) :].reset_index(drop=True)
    warnings = list(_doubts(found))
    if not inside:
        end, more = ("lowest", "lower") if curve["chi"].argmax() == 0 else ("highest", "higher")
        warnings.insert(0, f"It is largest at the {end} beta of the runs: add {more} ones.")
    return Peak(observable, beta, height, warnings, curve, table[: len(betas)])


def _doubts(found: list[tuple[Any, ...]]) -> Iterable[str]:
    for (low, first, *_), (high, second, *_) in pairwise(found):
        if abs(first.mean() - second.mean()) > _MOST_GAP * max(first.std(), second.std()):
            yield f"The actions at beta {low:g} and {high:g} hardly overlap: add one between."
    for beta, _, values, tau in found:
        if not tau or values.size < _BLOCKS * _LEAST_BLOCK_IN_TAU * tau["mean"]:
            yield (
                f"At beta {beta:g} the run is short for its tau_int of {show(tau)}, "
                "so the error may be too small."
            )
