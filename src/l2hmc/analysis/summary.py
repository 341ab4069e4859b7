"""The figures of summary.json."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import xarray as xr

from l2hmc.analysis import gains
from l2hmc.analysis.advice import advice
from l2hmc.analysis.bulk import wrong_phase
from l2hmc.analysis.diagnostics import chain_average, motion
from l2hmc.analysis.estimate import Estimate, estimate, ratio
from l2hmc.analysis.flow import LEAST_SQUARED_CHARGE, flow_figures, flowed_draws
from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.glueballs import glueball_figures
from l2hmc.analysis.judge import CHARGES, judged_charge
from l2hmc.analysis.masses import meson_figures
from l2hmc.analysis.polyakov import has_polyakov_loop, polyakov_figures
from l2hmc.analysis.potential import loop_figures
from l2hmc.analysis.replicas import (
    by_replica,
    is_tempered,
    replica_count,
)
from l2hmc.analysis.scales import DIMENSIONS, Scales
from l2hmc.analysis.slices import slice_figures
from l2hmc.analysis.spacing import closest_step, times_of
from l2hmc.analysis.warnings import correlated_files, failure, is_too_short, warnings_for

FORMAT = 2

# The keys of a sampler's entry that are not estimates of a column.
_FIGURES = {
    *("label", "trained", "tabled", "settings", "gain_over", "best_other", "bounds"),
    *("seconds", "update_seconds", "force_evals", "sweeps", "chains", "draws", "turns"),
    *("frozen", "acceptance", "Q_changes", "total_round_trips"),
    *("Q", "Q2", "Q_unrounded", "exp_minus_dH", "holds_topology", "E", "t0", "chi_top"),
    *("chi_top_rounded", "remembers_start", "lengths", "spacing"),
    *("failure", "too_short", "flow_time", "w0", "t0_plaq", "w0_plaq", "chi_top_t0_squared"),
    *("Q2_unrounded", "Q2_improved", "Q2_at_t0", "polyakov_abs", "chi_polyakov"),
    *("wilson_loops", "creutz_ratios", "effective_potential", "potential", "potential_fit"),
    *("string_tension", "sqrt_string_tension", "r0"),
    *("off_axis_potential", "correlations", "slice_ranges", "chi_top_by_reach", *DIMENSIONS),
    *("glueball_fit", "glueball_correlator", "effective_glueball_mass"),
    *("mesons", "pion_mass", "pion_fit", "pcac_mass", "pcac_fit"),
}


def is_figure(name: str) -> bool:
    """Whether a sampler's entry uses this key itself, so that no user's column may have it."""
    return name in _FIGURES or name.startswith(("tau_int_", "ess_"))


class Declarations(Protocol):
    """What a kind of sampler adds to the judging of histories, as `BuiltIn` describes it."""

    def recognises(self, history: xr.Dataset) -> bool: ...

    def warnings(self, history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]: ...

    def remedy(self, stage: Mapping[str, Any]) -> str | None: ...


def summarise_run(
    record: Mapping[str, Any],
    histories: Mapping[str, xr.Dataset],
    declared: Sequence[Declarations] = (),
) -> dict[str, Any]:
    """The summary of what progress.json holds, and of the histories that it counts."""
    stages, exact = record["stages"], record["exact"]
    samplers = {
        name: _sampler_entry(stages[name], history, record, declared)
        for name, history in histories.items()
        if name != "train"
    }
    slow = gains.slow_observable(samplers)
    warnings = [f"{s['label']}: {s['failure']}" for s in samplers.values() if s["failure"]]
    warnings += record.get("notices", [])
    for name, sampler in samplers.items():
        others = {other: entry for other, entry in samplers.items() if other != name}
        sampler["gain_over"] = {
            n: gains.compare(sampler, entry, slow) for n, entry in others.items()
        }
        sampler["too_short"] = is_too_short(sampler, slow)
        sampler["best_other"] = gains.best_other(samplers, name, slow)
        warnings += warnings_for(sampler["label"], histories[name], sampler, exact, slow)
        for own in [kind for kind in declared if kind.recognises(histories[name])][:1]:
            warnings += (
                f"{sampler['label']}: {text}" for text in own.warnings(histories[name], sampler)
            )
        warnings += correlated_files(sampler, stages[name].get("saved_every", 0))
    warnings += advice(record, samplers)
    if skipped := record["skipped_steps"]:
        warnings.append(
            f"training skipped {skipped} of {stages['train']['step']} steps, whose gradients were "
            "not finite. Lower dynamics.eps or learning_rate.lr_init."
        )
    train_seconds = stages["train"]["seconds"] + stages["train"].get("setup_seconds", 0.0)
    return {
        "format": FORMAT,
        "name": record["name"],
        "beta": record["beta"],
        "train_seconds": train_seconds,
        "skipped_steps": skipped,
        "exact": exact,
        "samplers": samplers,
        "compared_on": slow,
        "verdict": gains.verdict(samplers, slow, train_seconds),
        "warnings": warnings,
    }


def _sampler_entry(
    stage: Mapping[str, Any],
    history: xr.Dataset,
    record: Mapping[str, Any],
    declared: Sequence[Declarations],
) -> dict[str, Any]:
    exact, c1 = record["exact"], record["effective_c1"]
    seconds, measuring = stage["seconds"], stage.get("measuring_seconds")
    entry = {"label": str(stage["label"]), "trained": "updates" in stage}
    if turns := stage.get("turns"):
        seconds = history.sizes["draw"] * float(np.mean(turns))
        measuring = measuring and measuring * seconds / stage["seconds"]
    clock_error = gains.clock_error(turns, [1.0] * len(turns)) if turns else 0.0
    known = {key: stage[key] for key in ("forgot_start", "frozen") if key in stage}
    known["collected"] = collected = Scales()
    entry |= summarise_sampler(history, seconds, stage["force_evals"], exact, clock_error, **known)
    if "wilson_loops" in history:
        entry |= loop_figures(by_replica(history), c1, collected)
    if "glueball_operators" in history:
        entry |= glueball_figures(by_replica(history), collected)
    if "mesons_kappa" in history.attrs and {"pion", "axial", "condensate"} <= {*history}:
        entry |= meson_figures(history, collected)
    entry |= collected.figures(entry)
    remedies = [remedy for kind in declared if (remedy := kind.remedy(stage))]
    entry["failure"] = failure(history, remedies[-1] if remedies else None) if seconds else None
    entry["failure"] = entry["failure"] or wrong_phase(record, history)
    if entry["failure"]:
        entry = _without_estimates(entry)
    entry["update_seconds"] = None if measuring is None else seconds - measuring
    entry["tabled"] = {name: str(text) for name, text in stage["tabled"].items() if name in history}
    return entry | {key: stage[key] for key in ("settings", "sweeps", "turns") if key in stage}


def _without_estimates(entry: dict[str, Any]) -> dict[str, Any]:
    """Stuck chains have means too, but those say nothing of the theory."""
    kept = {
        key: a
        for key, a in entry.items()
        if not isinstance(a, list) and key not in ("bounds", "slice_ranges", "correlations")
    }
    estimates = [key for key, a in kept.items() if isinstance(a, dict)]
    return kept | dict.fromkeys(estimates) | {"frozen": True, "tau_int_below": {}}


def summarise_sampler(
    history: xr.Dataset,
    seconds: float | None,
    force_evals: int,
    exact: Mapping[str, Any],
    clock_error: float = 0.0,
    forgot_start: bool = False,
    frozen: bool = False,
    collected: Scales | None = None,
) -> dict[str, Any]:
    """The figures of one sampler that need no other.

    `seconds` is the time of its draws, and `clock_error` the relative error of that. `frozen`
    says that the charge of a part of the chains is.
    """
    history = by_replica(history)
    flowed, every = flowed_draws(history)
    charge, (chains, draws) = flowed["intQ"], history["plaqs"].shape
    columns = column_estimates(history)
    # Without a tau_int the error is the scatter of the chains, which misses their common start.
    by_scatter = bool(seconds and not exact and columns["tau_int_intQ"] is None and chains > 1)
    judged = judged_charge(charge, replica_count(history) or chains * by_scatter, forgot_start)
    moved, frozen = judged.motion, frozen or judged.frozen
    if "Q" in columns:
        columns["tau_int_Q_unrounded"] = columns["tau_int_Q"]
    if frozen:
        of_charge = (*CHARGES, "Q_unrounded")
        columns |= {name: None for name in columns if name.removeprefix("tau_int_") in of_charge}
    tau = columns["tau_int_intQ"]
    half_pace = chains * draws / (2 * seconds) if seconds else math.nan
    rate = estimate(half_pace, half_pace * clock_error)
    summary: dict[str, Any] = {
        "seconds": seconds,
        "force_evals": force_evals,
        "chains": chains,
        "draws": draws,
        "frozen": frozen,
        "remembers_start": judged.remembers_start,
        "Q_changes": int(moved.changes.sum()),
        "acceptance": chain_average(history["acc"]) if "acc" in history else None,
        "acc": None,
        "exp_minus_dH": None,
        **columns,
        "Q2": None if frozen else gamma_method(charge, np.square).mean,
        "tau_int_Q": tau,
        "ess_Q_per_second": ratio(rate, tau),
    }
    if times_of(charge) is not None:
        present = history["chain_of_file"].values >= 0
        numbers = [
            row[kept] for row, kept in zip(history["trajectory"].values, present, strict=True)
        ]
        summary |= {"lengths": present.sum(1).tolist(), "spacing": closest_step(numbers)}
    if is_tempered(history):
        summary["total_round_trips"] = int(history["round_trips"].sum())
    if "dH" in history:
        weights = gamma_method(history["dH"], lambda dH: np.exp(np.minimum(-dH, 300)))
        summary["exp_minus_dH"] = weights.mean
    if tau is None:
        variance = exact["Q2"] if "Q2" in exact else gamma_method(charge).variance
        bound = history.attrs.get("flow_every", 1) * moved.tau_int_lower_bound(variance)
        most = rate and float(rate["mean"] / bound)
        summary["bounds"] = {"tau_int_Q_above": float(bound), "ess_Q_per_second_below": most}
    if "Q_slice" in history and "E_slice" in history:
        summary |= slice_figures(flowed, collected or Scales(), every, frozen)
    if "E" in history:
        reach = summary.get("slice_ranges", {}).get("reach", 0)
        summary |= flow_figures(flowed, summary["Q2"], collected, reach)
        summary["ess_E_per_second"] = ratio(rate, summary["tau_int_E"])
        # Without a flow the clover charge is noise, and in a small volume it is nearly always 0.
        varies = chain_average(charge, np.square) >= LEAST_SQUARED_CHARGE
        summary["holds_topology"] = bool(history["flow_time"][-1] > 0 and varies)
        summary["tau_int_below"] = _unresolved(summary, every)
    if has_polyakov_loop(history):
        summary |= polyakov_figures(history)
    return summary


def _unresolved(summary: Mapping[str, Any], every: int) -> dict[str, float]:
    """Upper bounds on each tau_int that lies at its floor, half the spacing of the flows."""
    taus = {name: summary[f"tau_int_{name}"] for name in ("Q", "E")}
    return {
        name: tau["mean"] + 2 * tau["error"]
        for name, tau in taus.items()
        if every > 1 and tau and tau["mean"] - 2 * tau["error"] <= every / 2
    }


def column_estimates(history: xr.Dataset) -> dict[str, Estimate | None]:
    """`<column>` and `tau_int_<column>`, in draws, for each scalar column.

    A column that never changes has no tau_int. Its error is 0 if the chains do move and it is not
    the change of a frozen charge.
    """
    flowed, every = flowed_draws(history)
    found: dict[str, Estimate | None] = {}
    chains_move = bool(motion(history["plaqs"][:1]).changes.any())
    for name, series in history.items():
        if series.dims != ("chain", "draw"):
            continue
        # A column that needs the flow is NaN at the draws between two flows.
        spacing = every if every > 1 and np.isnan(series[0, 1:2]).any() else 1
        series = flowed[name] if spacing > 1 else series
        with np.errstate(invalid="ignore", over="ignore"):
            gamma = gamma_method(series)
        tau = gamma.tau_int
        found[str(name)] = gamma.mean
        if not gamma.variance and chains_move and name != "dQint":
            found[str(name)] = estimate(chain_average(series), 0.0)
        found[f"tau_int_{name}"] = tau and estimate(spacing * tau["mean"], spacing * tau["error"])
    return found
