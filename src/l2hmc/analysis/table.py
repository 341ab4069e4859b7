"""A summary as rows of text."""

from collections.abc import Mapping
from typing import Any

from l2hmc.analysis.estimate import show
from l2hmc.analysis.summary import LABELS, every_sampler


def _bounded(sampler: Mapping[str, Any], name: str, bound: str, sign: str) -> str:
    if sampler[name] or "bounds" not in sampler:
        return show(sampler[name])
    reason = "frozen" if sampler["frozen"] else "too short"
    return f"{reason}: {sign} {sampler['bounds'][bound]:.3g}"


_FLOW_ROWS = {
    "flowed E": "E",
    "tau_int(E)": "tau_int_E",
    "samples of E a second": "ess_E_per_second",
    "t0": "t0",
    "susceptibility": "chi_top",
}
_MOVE_ROWS = {"hops accepted": "winding_acc", "diffusion accepted": "diffusion_acc"}
_CHARGE_ROWS = ("Q^2", "tau_int(Q)", "samples of Q a second", "susceptibility")


def _column(sampler: Mapping[str, Any]) -> dict[str, str]:
    return {
        "plaquette": show(sampler["plaqs"]),
        "Q^2": "frozen" if sampler["frozen"] else show(sampler["Q2"]),
        "exp(-dH)": show(sampler["exp_minus_dH"]),
        "acceptance": show(sampler["acc"]) if sampler["acc"] else f"{sampler['acceptance']:.3f}",
        "tau_int(Q)": _bounded(sampler, "tau_int_Q", "tau_int_Q_above", ">"),
        "samples of Q a second": _bounded(
            sampler, "ess_Q_per_second", "ess_Q_per_second_below", "<"
        ),
        "tau_int(plaquette)": show(sampler["tau_int_plaqs"]),
        **{label: show(sampler[key]) for label, key in _FLOW_ROWS.items() if key in sampler},
        **{label: show(sampler[key]) for label, key in _MOVE_ROWS.items() if key in sampler},
        "forces a trajectory": str(sampler["force_evals"]),
        "chains x draws": f"{sampler['chains']} x {sampler['draws']}",
        "seconds": f"{sampler['seconds']:.1f}",
    }


def comparison_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """The header comes first."""
    columns = {LABELS[name]: _column(sampler) for name, sampler in every_sampler(summary).items()}
    if not columns:
        return []
    exact = {"exp(-dH)": "1"}
    if known := summary["exact"]:
        exact |= {"plaquette": f"{known['plaqs']:.7f}", "Q^2": f"{known['Q2']:.5f}"}
    hidden = _CHARGE_ROWS if summary["compared_on"] == "E" else ()
    names = [name for name in next(iter(columns.values())) if name not in hidden]
    rows = [[name, *(c[name] for c in columns.values()), exact.get(name, "")] for name in names]
    return [["", *columns, "exact"], *rows]


def verdict_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = []
    if hmc := summary["samplers"].get("hmc"):
        chosen = hmc["settings"]
        lines.append(
            f"HMC: {chosen['integrator']}, {chosen['nleapfrog']} steps of {chosen['eps']:.4g} "
            f"(tuned: {', '.join(chosen['tuned']) or 'nothing'})"
        )
    if summary["train_seconds"]:
        even = summary["break_even_samples"]
        repaid = f"; it pays for itself after {show(even)} effective samples" if even else ""
        lines.append(f"Training: {summary['train_seconds']:.1f} s, not counted in the gain{repaid}")
    if summary["compared_on"] == "E":
        lines.append(
            "No topology is seen (the lattice is too small, the charge is frozen at 0, or there is "
            "no flow), so the samplers are judged on the flowed energy E, not on Q."
        )
    if len(summary["samplers"]) == 2:
        lines.append(f"Gain over HMC in {summary['compared_on']}: {_gains(summary['gain'])}")
    if summary["winding"] and hmc:
        lines.append(f"A winding hop, with no training, gains {_gains(summary['winding']['gain'])}")
    return lines


def _gains(gain: Mapping[str, Any]) -> str:
    units = {"per_second": "second", "per_force_eval": "force", "per_trajectory": "trajectory"}
    return ", ".join(
        (f"> {gain['above'][name]:.3g}" if "above" in gain else show(gain[name])) + f" per {unit}"
        for name, unit in units.items()
    )
