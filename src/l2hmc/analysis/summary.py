"""The figures of summary.json."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.diagnostics import SIGMAS, early_drift, motion
from l2hmc.analysis.estimate import Estimate, estimate, ratio, show
from l2hmc.analysis.gamma import chain_blocks, gamma_method

FORMAT = 1
LABELS = {"eval": "learned", "hmc": "HMC"}

_MIN_LENGTH_IN_TAU = 10
_MAX_TAU_ERROR = 0.25


def summarise_sampler(
    history: xr.Dataset, seconds: float, force_evals: int, exact: Mapping[str, Any]
) -> dict[str, Any]:
    charge = history["intQ"]
    chains, draws = charge.shape
    moved, found = motion(charge), gamma_method(charge)
    tau = None if moved.frozen else found.tau_int
    rate = chains * draws / (2 * seconds)
    summary: dict[str, Any] = {
        "acceptance": float(sum(b.sum() for b in chain_blocks(history["acc"])) / charge.size),
        "seconds": seconds,
        "force_evals": force_evals,
        "chains": chains,
        "draws": draws,
        "frozen": moved.frozen,
        "acc": gamma_method(history["acc"]).mean,
        "plaqs": gamma_method(history["plaqs"]).mean,
        "Q2": None if moved.frozen else gamma_method(charge, np.square).mean,
        "exp_minus_dH": gamma_method(history["dH"], lambda dH: np.exp(np.minimum(-dH, 300))).mean,
        "tau_int_Q": tau,
        "ess_Q_per_second": ratio(estimate(rate, 0.0), tau),
    }
    if tau is None:
        bound = moved.tau_int_lower_bound(exact.get("Q2", found.variance))
        summary["bounds"] = {"tau_int_Q_above": bound, "ess_Q_per_second_below": rate / bound}
    return summary


def compare(learned: Mapping[str, Any] | None, hmc: Mapping[str, Any] | None) -> dict[str, Any]:
    """The gains, or lower bounds on them where only HMC is too slow to be measured."""
    if not (learned and hmc):
        return dict.fromkeys(("per_second", "per_force_eval", "per_trajectory"))

    def seconds_a_sample(sampler: Mapping[str, Any]) -> float:
        return sampler["seconds"] / (sampler["chains"] * sampler["draws"])

    costs = {
        "per_second": seconds_a_sample(hmc) / seconds_a_sample(learned),
        "per_force_eval": hmc["force_evals"] / learned["force_evals"],
        "per_trajectory": 1.0,
    }
    tau = learned["tau_int_Q"]
    gain: dict[str, Any] = {name: ratio(hmc["tau_int_Q"], tau, c) for name, c in costs.items()}
    if tau and "bounds" in hmc:
        least = hmc["bounds"]["tau_int_Q_above"] / (tau["mean"] + 2 * tau["error"])
        gain["above"] = {name: least * cost for name, cost in costs.items()}
    return gain


def warnings_for(
    label: str, history: xr.Dataset, sampler: Mapping[str, Any], exact: Mapping[str, Any]
) -> Iterator[str]:
    tau, draws = sampler["tau_int_Q"], sampler["draws"]
    if sampler["frozen"]:
        yield (
            f"{label}: the charge is frozen, or the run too short to see it move. "
            "tau_int is only bounded, and Q^2 is not measured."
        )
    elif not tau:
        yield f"{label}: the run is too short to measure tau_int(Q). Raise steps.test."
    elif draws < _MIN_LENGTH_IN_TAU * tau["mean"] or tau["error"] > _MAX_TAU_ERROR * tau["mean"]:
        yield (
            f"{label}: {draws} draws are too short a run for tau_int(Q) = {show(tau)}, "
            "so the errors may be too small. Raise steps.test."
        )

    drifts = [early_drift(history["plaqs"], head) for head in (1, draws // 10)]
    if tau:
        drifts.append(early_drift(history["intQ"], draws // 10, np.square))
    if max(drifts) > SIGMAS:
        yield (
            f"{label}: the chains look unthermalised: their first draws lie {max(drifts):.0f} "
            "standard errors from their last. Raise steps.therm."
        )

    for name in ("plaqs", "Q2"):
        found: Estimate | None = sampler[name]
        if found and name in exact and abs(found["mean"] - exact[name]) > SIGMAS * found["error"]:
            yield (
                f"{label}: {name} = {show(found)} misses the exact {exact[name]:.6f}. "
                "The chains are unthermalised or stuck: raise steps.therm."
            )
