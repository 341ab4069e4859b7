"""A summary as rows of text."""

from collections.abc import Mapping
from typing import Any

from l2hmc.analysis.estimate import show

_FLOW_ROWS = {
    "flowed E": "E",
    "tau_int(E)": "tau_int_E",
    "samples of E a second": "ess_E_per_second",
    "t0": "t0",
    "susceptibility": "chi_top",
}
_CHARGE_ROWS = ("Q^2", "tau_int(Q)", "samples of Q a second", "susceptibility")
_UNITS = {"per_second": "second", "per_force_eval": "force", "per_trajectory": "trajectory"}


def _bounded(sampler: Mapping[str, Any], name: str, bound: str, sign: str) -> str:
    if sampler[name] or "bounds" not in sampler:
        return show(sampler[name])
    reason = "frozen" if sampler["frozen"] else "too short"
    return f"{reason}: {sign} {sampler['bounds'][bound]:.3g}"


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _column(sampler: Mapping[str, Any], tabled: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each row's label and this sampler's cell, which is empty for what it does not record."""
    acceptance = show(sampler["acc"]) if sampler["acc"] else _number(sampler["acceptance"], ".3f")
    return [
        ("plaquette", show(sampler["plaqs"])),
        ("Q^2", "frozen" if sampler["frozen"] else show(sampler["Q2"])),
        ("exp(-dH)", show(sampler["exp_minus_dH"]) if "dH" in sampler else ""),
        ("acceptance", acceptance),
        ("tau_int(Q)", _bounded(sampler, "tau_int_Q", "tau_int_Q_above", ">")),
        (
            "samples of Q a second",
            _bounded(sampler, "ess_Q_per_second", "ess_Q_per_second_below", "<"),
        ),
        ("tau_int(plaquette)", show(sampler["tau_int_plaqs"])),
        *((label, show(sampler[key])) for label, key in _FLOW_ROWS.items() if key in sampler),
        *((label, show(sampler[key]) if key in sampler else "") for key, label in tabled.items()),
        ("round trips", str(sampler.get("total_round_trips", ""))),
        ("forces a trajectory", str(sampler["force_evals"] or "")),
        ("sweeps a draw", str(sampler.get("sweeps", ""))),
        ("chains x draws", f"{sampler['chains']} x {sampler['draws']}"),
        ("seconds", _number(sampler["seconds"], ".1f")),
        ("of which updating", _number(sampler["update_seconds"], ".1f")),
    ]


def comparison_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """The closing table, with a column for each sampler. The header comes first."""
    if not (samplers := list(summary["samplers"].values())):
        return []
    tabled = {key: label for sampler in samplers for key, label in sampler["tabled"].items()}
    tabled.pop("acc", None)  # it has a row already
    exact = {"exp(-dH)": "1"}
    if known := summary["exact"]:
        exact |= {"plaquette": f"{known['plaqs']:.7f}", "Q^2": f"{known['Q2']:.5f}"}
    hidden = _CHARGE_ROWS if summary["compared_on"] == "E" else ()
    rows = [["", *(sampler["label"] for sampler in samplers), "exact"]]
    for row in zip(*(_column(sampler, tabled) for sampler in samplers), strict=True):
        label, cells = row[0][0], [cell for _, cell in row]
        if any(cells) and label not in hidden:
            rows.append([label, *cells, exact.pop(label, "")])
    return rows


def verdict_lines(summary: Mapping[str, Any]) -> list[str]:
    """The lines under the table: each sampler's settings, the training, and the gains."""
    samplers, verdict, slow = summary["samplers"], summary["verdict"], summary["compared_on"]
    lines = [_settings(sampler) for sampler in samplers.values() if "settings" in sampler]
    if summary["train_seconds"]:
        even = verdict and verdict["break_even_samples"]
        repaid = f"; it pays for itself after {show(even)} effective samples" if even else ""
        lines.append(f"Training: {summary['train_seconds']:.1f} s, not counted in the gain{repaid}")
    if slow == "E":
        lines.append(
            "No topology is seen (the lattice is too small, the charge is frozen at 0, or there is "
            "no flow), so the samplers are judged on the flowed energy E, not on Q."
        )
    if len(samplers) > 1:
        lines.append(f"Verdict: {verdict_sentence(summary)}")
        for other, gain in samplers[verdict["sampler"]]["gain_over"].items():
            lines.append(f"Gain over {samplers[other]['label']} in {slow}: {_gains(gain)}")
    return lines


def verdict_sentence(summary: Mapping[str, Any]) -> str:
    """The gain of the verdict's sampler over the best other one. It needs two samplers."""
    verdict, samplers = summary["verdict"], summary["samplers"]
    label, other = (samplers[verdict[key]]["label"] for key in ("sampler", "against"))
    if "above" in (gain := verdict["gain"]):
        factor = f"more than {gain['above']['per_second']:.3g}"
    elif gain["per_second"]:
        factor = show(gain["per_second"])
    else:
        return f"the run is too short, or its charge too frozen, to compare {label} with {other}."
    return (
        f"{label} gives {factor} times the effective samples of {summary['compared_on']} "
        f"per second of the best other sampler, {other}."
    )


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_setting, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _settings(sampler: Mapping[str, Any]) -> str:
    settings = dict(sampler["settings"])
    tuned = ", ".join(settings.pop("tuned", [])) or "nothing"
    shown = (f"{key} {_setting(value)}" for key, value in settings.items())
    return f"{sampler['label']}: {', '.join(shown)} (tuned: {tuned})"


def _gains(gain: Mapping[str, Any]) -> str:
    bounds = gain.get("above", {})
    return ", ".join(
        (f"> {bounds[name]:.3g}" if bounds.get(name) else show(gain[name])) + f" per {unit}"
        for name, unit in _UNITS.items()
    )
