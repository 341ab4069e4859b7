"""The warnings on a sampler's figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.diagnostics import SIGMAS, early_drift
from l2hmc.analysis.estimate import Estimate, show
from l2hmc.analysis.flow import flowed_draws
from l2hmc.analysis.glueballs import glueball_warnings
from l2hmc.analysis.judge import has_failed, solves_fail_often
from l2hmc.analysis.masses import meson_warnings
from l2hmc.analysis.replicas import is_tempered
from l2hmc.analysis.slices import is_open, slice_warnings

_MIN_LENGTH_IN_TAU = 10
_MAX_TAU_ERROR = 0.25
# Charges that lie anywhere would be 0.29 from an integer.
_MOST_DISTANCE_FROM_INTEGERS = 0.15


def failure(history: xr.Dataset, remedy: str | None) -> str | None:
    """Why the draws are no sample of anything, if they are not, and what would mend it."""
    if "solver_failures" in history and solves_fail_often(history["solver_failures"]):
        return (
            f"the solver failed in {int(history['solver_failures'].sum())} of its "
            f"{history['solver_failures'].size} trajectories, so it gives no estimates. Raise "
            "quarks.max_iterations, or use a kappa further below the critical one."
        )
    if is_tempered(history) or not has_failed(history["plaqs"], history.get("acc")):
        return None
    remedy = remedy or "Make its steps smaller."
    return f"it accepted next to nothing, so its chains are stuck and give no estimates. {remedy}"


def is_too_short(sampler: Mapping[str, Any], name: str) -> bool:
    """Whether the run is too short for the tau_int of this observable to be trusted."""
    tau = sampler[f"tau_int_{name}"]
    return not tau or (
        sampler["draws"] < _MIN_LENGTH_IN_TAU * tau["mean"]
        or tau["error"] > _MAX_TAU_ERROR * tau["mean"]
    )


def warnings_for(
    label: str,
    history: xr.Dataset,
    sampler: Mapping[str, Any],
    exact: Mapping[str, Any],
    slow: str = "Q",
) -> Iterator[str]:
    if sampler.get("failure"):
        return
    longer, later = "Raise steps.test.", "Raise steps.therm."
    if sampler["seconds"] is None:
        longer, later = "It needs more files.", "Leave out the first files of each chain."
    for text in (
        *_on_the_length(sampler, slow, longer),
        *_on_the_equilibrium(history, sampler, exact, slow, later),
        *_on_the_flow(history, sampler, slow),
        *_on_the_potential(sampler),
        *meson_warnings(sampler),
        *glueball_warnings(sampler),
        *slice_warnings(sampler),
    ):
        yield f"{label}: {text}"


def _on_the_length(sampler: Mapping[str, Any], slow: str, longer: str) -> Iterator[str]:
    tau, draws = sampler[f"tau_int_{slow}"], sampler["draws"]
    if sampler.get("remembers_start") and slow == "Q":
        yield (
            "the fields may still remember the charge that they started with, so Q has no "
            f"estimates. {'Raise steps.therm.' if sampler['seconds'] else longer}"
        )
    elif sampler["frozen"] and slow == "Q":
        yield (
            "the charge is frozen, or the run is too short to see it move. So <Q^2> cannot be "
            f"measured, and tau_int(Q) has only a lower bound. {longer}"
        )
    elif not tau:
        yield f"the run is too short to measure tau_int({slow}). {longer}"
    elif is_too_short(sampler, slow):
        yield (
            f"{draws} draws are too short a run for tau_int({slow}) = {show(tau)}, "
            f"so the errors may be too small. {longer}"
        )
    if bound := sampler.get("tau_int_below", {}).get(slow):
        yield (
            f"tau_int({slow}) is below {bound:.3g} and not resolved, because flow.every measures "
            f"{slow} too seldom. The effective samples per second are then a lower bound. "
            "Lower flow.every."
        )


def _on_the_equilibrium(
    history: xr.Dataset, sampler: Mapping[str, Any], exact: Mapping[str, Any], slow: str, later: str
) -> Iterator[str]:
    draws = sampler["draws"]
    drifts = [early_drift(history["plaqs"], head) for head in (1, draws // 10)]
    if sampler[f"tau_int_{slow}"]:
        flowed, every = flowed_draws(history)
        series, transform = (flowed["intQ"], np.square) if slow == "Q" else (flowed["E"], None)
        drifts.append(early_drift(series, draws // (10 * every), transform))
    if max(drifts) > SIGMAS:
        yield (
            f"the chains look unthermalised: their first draws lie {max(drifts):.0f} "
            f"standard errors from their last. {later}"
        )

    # Only an excess counts: the heavy tail often leaves the mean of a correct chain below 1.
    if (weight := sampler["exp_minus_dH"]) and weight["mean"] - 1 > SIGMAS * weight["error"]:
        yield (
            f"the mean of exp(-dH) is {show(weight)}, not 1. The chains are "
            "unthermalised, or rounding biases them: raise steps.therm, or use precision=float64."
        )

    for name, shown in (("plaqs", "the plaquette"), ("Q2", "<Q^2>")):
        found: Estimate | None = sampler[name]
        if found and name in exact and abs(found["mean"] - exact[name]) > SIGMAS * found["error"]:
            yield (
                f"{shown} = {show(found)} misses the exact {exact[name]:.6f}. "
                f"The chains are unthermalised or stuck. {later}"
            )


def _on_the_flow(history: xr.Dataset, sampler: Mapping[str, Any], slow: str) -> Iterator[str]:
    if "Q" not in history or is_open(history) or not (sampler["flow_time"] or slow == "Q"):
        return
    distance = np.sqrt(np.nanmean((history["Q"].values - history["intQ"].values) ** 2))
    both = f" So <Q^2> is {show(sampler['Q2'])} if Q is rounded, and "
    both = f"{both}{show(sampler['Q2_unrounded'])} if not." * bool(sampler["Q2"])
    if distance > _MOST_DISTANCE_FROM_INTEGERS:
        yield (
            f"Q is not near integers at flow time {sampler['flow_time']:g}: it lies {distance:.2f} "
            f"from the nearest, as a root mean square.{both} Raise flow.time, or use a finer "
            "lattice."
        )


def _on_the_potential(sampler: Mapping[str, Any]) -> Iterator[str]:
    if "potential" not in sampler:
        return
    if not sampler["string_tension"]:
        yield (
            "the loops are too few or too noisy for a string tension. In 4D its fit needs V(R) at "
            "four distances from R = 2 on: use more draws or a larger lattice."
        )
    elif unsure := [str(point["R"]) for point in sampler["potential"] if not point["confirmed"]]:
        yield (
            f"at R = {', '.join(unsure)} the signal ends before a plateau is confirmed, so V(R) "
            "may be too high. More smearing or more draws would help."
        )
    if (fit := sampler["potential_fit"]) and not fit["confirmed"]:
        yield (
            f"the potential fits badly, with chi^2 / dof = {fit['chi2']:.1f} / {fit['dof']}, so "
            "the errors of the string tension and of r0 may be too small."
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
