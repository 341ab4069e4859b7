"""The warnings on a sampler's figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.diagnostics import SIGMAS, early_drift
from l2hmc.analysis.estimate import Estimate, show
from l2hmc.analysis.flow import flowed_draws

_MIN_LENGTH_IN_TAU = 10
_MAX_TAU_ERROR = 0.25


def warnings_for(
    label: str,
    history: xr.Dataset,
    sampler: Mapping[str, Any],
    exact: Mapping[str, Any],
    slow: str = "Q",
) -> Iterator[str]:
    tau, draws = sampler[f"tau_int_{slow}"], sampler["draws"]
    if sampler["frozen"] and slow == "Q":
        yield (
            f"{label}: the charge is frozen, or the run too short to see it move. "
            "tau_int is only bounded, and Q^2 is not measured."
        )
    elif not tau:
        yield f"{label}: the run is too short to measure tau_int({slow}). Raise steps.test."
    elif draws < _MIN_LENGTH_IN_TAU * tau["mean"] or tau["error"] > _MAX_TAU_ERROR * tau["mean"]:
        yield (
            f"{label}: {draws} draws are too short a run for tau_int({slow}) = {show(tau)}, "
            "so the errors may be too small. Raise steps.test."
        )

    drifts = [early_drift(history["plaqs"], head) for head in (1, draws // 10)]
    if tau:
        flowed, every = flowed_draws(history)
        series, transform = (flowed["intQ"], np.square) if slow == "Q" else (flowed["E"], None)
        drifts.append(early_drift(series, draws // (10 * every), transform))
    if max(drifts) > SIGMAS:
        yield (
            f"{label}: the chains look unthermalised: their first draws lie {max(drifts):.0f} "
            "standard errors from their last. Raise steps.therm."
        )

    # Only an excess counts: the heavy tail often leaves the mean of a correct chain below 1.
    if (weight := sampler["exp_minus_dH"]) and weight["mean"] - 1 > SIGMAS * weight["error"]:
        yield (
            f"{label}: the mean of exp(-dH) is {show(weight)}, not 1. The chains are "
            "unthermalised, or rounding biases them: raise steps.therm, or use precision=float64."
        )

    for name in ("plaqs", "Q2"):
        found: Estimate | None = sampler[name]
        if found and name in exact and abs(found["mean"] - exact[name]) > SIGMAS * found["error"]:
            yield (
                f"{label}: {name} = {show(found)} misses the exact {exact[name]:.6f}. "
                "The chains are unthermalised or stuck: raise steps.therm."
            )


def correlated_files(sampler: Mapping[str, Any], every: int) -> Iterator[str]:
    """Warns if gauge files were saved less than 2 tau_int apart, for Q or the flowed energy."""
    taus = {name: sampler.get(f"tau_int_{name}") for name in ("Q", "E")}
    for name, tau in taus.items():
        if tau and 0 < every < 2 * (tau["mean"] - 2 * tau["error"]):
            yield (
                f"{sampler['label']}: the saved configurations are correlated, since they lie "
                f"{every} draws apart and tau_int({name}) = {show(tau)}. Raise save_gauge.every."
            )
            return
