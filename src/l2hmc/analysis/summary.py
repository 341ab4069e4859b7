"""The figures of summary.json."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.diagnostics import SIGMAS, early_drift, motion
from l2hmc.analysis.estimate import Estimate, estimate, ratio, show
from l2hmc.analysis.flow import flow_figures, flowed_draws
from l2hmc.analysis.gamma import chain_blocks, gamma_method

FORMAT = 1
LABELS = {"eval": "learned", "hmc": "HMC", "winding": "HMC + winding"}

_MIN_LENGTH_IN_TAU = 10
_MAX_TAU_ERROR = 0.25
_MIN_Q2 = 0.05


def summarise_run(record: Mapping[str, Any], histories: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """From what progress.json holds, and the histories that it counts."""
    stages, exact, samplers = record["stages"], record["exact"], {}
    for name in filter(histories.__contains__, LABELS):
        stage = stages[name]
        found = summarise_sampler(histories[name], stage["seconds"], stage["force_evals"], exact)
        samplers[name] = found | ({"settings": stage["settings"]} if "settings" in stage else {})
    slow = slow_observable(samplers)
    warnings = [
        warning
        for name, sampler in samplers.items()
        for warning in warnings_for(LABELS[name], histories[name], sampler, exact, slow)
    ]
    if skipped := record["skipped_steps"]:
        warnings.append(
            f"training skipped {skipped} of {stages['train']['step']} steps, whose gradients were "
            "not finite. Lower dynamics.eps or learning_rate.lr_init."
        )
    train_seconds = stages["train"]["seconds"] + stages["train"].get("setup_seconds", 0.0)
    rates = [samplers.get(name, {}).get(f"ess_{slow}_per_second") for name in ("eval", "hmc")]
    if winding := samplers.pop("winding", None):
        winding["gain"] = compare(winding, samplers.get("hmc"))
    return {
        "format": FORMAT,
        "name": record["name"],
        "beta": record["beta"],
        "train_seconds": train_seconds,
        "skipped_steps": skipped,
        "exact": exact,
        "samplers": samplers,
        "winding": winding,
        "compared_on": slow,
        "gain": compare(samplers.get("eval"), samplers.get("hmc")),
        "break_even_samples": break_even(train_seconds, *rates),
        "warnings": warnings,
    }


def every_sampler(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The two that are compared, and the winding hop that stands beside them."""
    return summary["samplers"] | ({"winding": summary["winding"]} if summary["winding"] else {})


def break_even(seconds: float, learned: Estimate | None, hmc: Estimate | None) -> Estimate | None:
    """The effective samples after which the time saved equals that of the training."""
    if not (seconds and learned and hmc):
        return None
    saved = 1 / hmc["mean"] - 1 / learned["mean"]
    error = math.hypot(*(rate["error"] / rate["mean"] ** 2 for rate in (learned, hmc)))
    return ratio(estimate(seconds, 0.0), estimate(saved, error)) if saved > 2 * error else None


def summarise_sampler(
    history: xr.Dataset, seconds: float, force_evals: int, exact: Mapping[str, Any]
) -> dict[str, Any]:
    flowed, every = flowed_draws(history)
    charge, (chains, draws) = flowed["intQ"], history["acc"].shape
    moved, found = motion(charge), gamma_method(charge)
    tau = None if moved.frozen else in_trajectories(found.tau_int, every)
    plaquette, rate = gamma_method(history["plaqs"]), chains * draws / (2 * seconds)
    summary: dict[str, Any] = {
        "acceptance": float(sum(b.sum() for b in chain_blocks(history["acc"])) / (chains * draws)),
        "seconds": seconds,
        "force_evals": force_evals,
        "chains": chains,
        "draws": draws,
        "frozen": moved.frozen,
        "acc": gamma_method(history["acc"]).mean,
        "plaqs": plaquette.mean,
        "tau_int_plaqs": plaquette.tau_int,
        "Q2": None if moved.frozen else gamma_method(charge, np.square).mean,
        "exp_minus_dH": gamma_method(history["dH"], lambda dH: np.exp(np.minimum(-dH, 300))).mean,
        "tau_int_Q": tau,
        "ess_Q_per_second": ratio(estimate(rate, 0.0), tau),
    }
    for name in map(str, history):
        if name.endswith("_acc"):  # of a move that follows the trajectory
            summary[name] = gamma_method(history[name]).mean
    if tau is None:
        bound = every * moved.tau_int_lower_bound(exact.get("Q2", found.variance))
        summary["bounds"] = {"tau_int_Q_above": bound, "ess_Q_per_second_below": rate / bound}
    if "E" in history:
        tau = in_trajectories(gamma_method(flowed["E"]).tau_int, every)
        summary |= flow_figures(flowed, summary["Q2"])
        summary |= {"tau_int_E": tau, "ess_E_per_second": ratio(estimate(rate, 0.0), tau)}
        # Unflowed, the clover charge is noise; and a small box has hardly any other charge than 0.
        squares = sum(np.sum(block**2) for block in chain_blocks(charge)) / charge.size
        summary["holds_topology"] = bool(history["flow_time"][-1] > 0 and squares >= _MIN_Q2)
    return summary


def in_trajectories(tau: Estimate | None, every: int) -> Estimate | None:
    return tau and estimate(every * tau["mean"], every * tau["error"])


def slow_observable(samplers: Mapping[str, Any]) -> str:
    """What the samplers are compared on: "Q", or "E" if none of them sees any topology."""
    return (
        "Q"
        if any(s.get("holds_topology", True) for s in samplers.values()) or not samplers
        else "E"
    )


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
    key = "tau_int_" + slow_observable({"eval": learned, "hmc": hmc})
    tau = learned[key]
    gain: dict[str, Any] = {name: ratio(hmc[key], tau, cost) for name, cost in costs.items()}
    if tau and key == "tau_int_Q" and "bounds" in hmc:
        least = hmc["bounds"]["tau_int_Q_above"] / (tau["mean"] + 2 * tau["error"])
        gain["above"] = {name: least * cost for name, cost in costs.items()}
    return gain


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
