"""A summary as rows of text."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from l2hmc.analysis.estimate import show

# The rows that appear only where a sampler has that estimate.
_FURTHER_ROWS = {
    "Q^2, improved": "Q2_improved",
    "t0": "t0",
    "t0, from the plaquette": "t0_plaq",
    "w0": "w0",
    "w0, from the plaquette": "w0_plaq",
    "susceptibility, rounded": "chi_top_rounded",
    "Q^2 at t0": "Q2_at_t0",
    "susceptibility": "chi_top",
    "susceptibility x t0^2": "chi_top_t0_squared",
    "susceptibility, improved": "chi_top_improved",
    "susceptibility, from slices": "chi_top_slices",
    "|Polyakov loop|": "polyakov_abs",
    "its susceptibility": "chi_polyakov",
    "string tension": "string_tension",
    "its square root": "sqrt_string_tension",
    "r0": "r0",
    "sqrt(string tension x t0)": "sqrt_sigma_t0",
    "r0 / sqrt(t0)": "r0_over_sqrt_t0",
    "glueball mass": "glueball_mass",
}
# Scripts look rows up by their short names. Readers get these.
_SPELLED_OUT = {
    "Q^2": "<Q^2>",
    "Q^2, rounded": "<Q^2>, Q rounded",
    "Q^2, unrounded": "<Q^2>, Q unrounded",
    "Q^2, improved": "<Q^2>, improved Q",
    "Q^2 at t0": "<Q^2> at flow time t0",
    "exp(-dH)": "<exp(-dH)>",
    "samples of Q a second": "effective samples of Q per second",
    "samples of E a second": "effective samples of E per second",
    "E": "energy density E",
    "flowed E": "energy density E after the flow",
    "susceptibility, rounded": "<Q^2> / V, Q rounded",
    "susceptibility": "topological susceptibility",
    "susceptibility x t0^2": "topological susceptibility x t0^2",
    "its susceptibility": "susceptibility of |Polyakov loop|",
    "its square root": "sqrt(string tension)",
    "round trips": "round trips of the replicas",
    "forces a trajectory": "force evaluations per draw",
    "sweeps a draw": "sweeps per draw",
    "of which updating": "seconds, not measuring",
}
_CHARGE_ROWS = ("Q^2", "tau_int(Q)", "samples of Q", "susceptibility")
_UNITS = {"per_second": "second", "per_force_eval": "force evaluation", "per_trajectory": "draw"}


def _tau_and_rate(sampler: Mapping[str, Any], name: str) -> list[tuple[str, str]]:
    """The two rows of an observable's speed. Where they are only bounded, the cells say so."""
    tau, rate = (sampler[key] for key in (f"tau_int_{name}", f"ess_{name}_per_second"))
    cells = [show(tau), show(rate)]
    if below := sampler.get("tau_int_below", {}).get(name):
        cells = [f"unresolved: < {below:.3g}", f"at least {show(rate)}"]
    elif name == "Q" and not tau and (bounds := sampler.get("bounds")):
        reason = "frozen" if sampler["frozen"] else "too short"
        most = bounds["ess_Q_per_second_below"]
        cells = [f"{reason}: > {bounds['tau_int_Q_above']:.3g}", f"{reason}: < {most or 0:.3g}"]
    timed = sampler["seconds"] is not None
    return [(f"tau_int({name})", cells[0]), (f"samples of {name} a second", cells[1] * timed)]


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _lengths(sampler: Mapping[str, Any]) -> str:
    fewest, most = min(sampler.get("lengths", [sampler["draws"]])), sampler["draws"]
    return f"({fewest} to {most})" if fewest < most else str(most)


def _quality(fit: Mapping[str, Any] | None, axis: str) -> str:
    form = "{chi2:.1f} / {dof}, {axis} = {range[0]:.3g} to {range[1]:.3g}"
    return form.format(**fit, axis=axis) if fit else ""


def _meson_rows(sampler: Mapping[str, Any], kappas: list[float]) -> Iterator[tuple[str, str]]:
    found = {own["kappa"]: own for own in sampler.get("mesons", ())}
    if len(kappas) == 1:
        yield "kappa of the mesons", f"{kappas[0]:g}" * bool(found)
    for kappa in kappas:
        own, suffix = found.get(kappa), f", kappa {kappa:g}" * (len(kappas) > 1)
        for name, label in (("pion", "pion mass"), ("pcac", "PCAC mass")):
            fit = own and own[f"{name}_fit"]
            yield label + suffix, show(own[f"{name}_mass"]) if own else ""
            yield f"chi^2 / dof of the {label}{suffix}", _quality(fit, "t")
        yield "condensate" + suffix, show(own["condensate"]) if own else ""


def _column(
    sampler: Mapping[str, Any], tabled: Mapping[str, str], kappas: list[float]
) -> list[tuple[str, str]]:
    """Each row's label and this sampler's cell, which is empty for what it does not record."""
    acceptance = _number(sampler["acceptance"], ".3f")
    if sampler["acc"] and sampler["acc"]["mean"] >= 1e-3:
        acceptance = show(sampler["acc"])
    charges = [("Q^2", "Q2")]
    energy = []
    if "E" in sampler:
        charges = [("Q^2, rounded", "Q2"), ("Q^2, unrounded", "Q2_unrounded")]
        label = "flowed E" if sampler["flow_time"] else "E"
        energy = [(label, show(sampler["E"])), *_tau_and_rate(sampler, "E")]
    frozen = sampler["frozen"] and not sampler.get("failure")
    return [
        ("plaquette", show(sampler["plaqs"])),
        *((label, "frozen" if frozen else show(sampler.get(key))) for label, key in charges),
        ("exp(-dH)", show(sampler["exp_minus_dH"]) if "dH" in sampler else ""),
        ("acceptance", acceptance),
        *_tau_and_rate(sampler, "Q"),
        ("tau_int(plaquette)", show(sampler["tau_int_plaqs"])),
        *energy,
        *(
            (label, show(sampler[key]) if sampler.get(key) else "")
            for label, key in _FURTHER_ROWS.items()
        ),
        ("chi^2 / dof of the potential", _quality(sampler.get("potential_fit"), "R")),
        ("chi^2 / dof of the glueball mass", _quality(sampler.get("glueball_fit"), "t")),
        *_meson_rows(sampler, kappas),
        *((label, show(sampler[key]) if key in sampler else "") for key, label in tabled.items()),
        ("round trips", str(sampler.get("total_round_trips", ""))),
        ("forces a trajectory", str(sampler["force_evals"] or "")),
        ("sweeps a draw", str(sampler.get("sweeps", ""))),
        ("chains x draws", f"{sampler['chains']} x {_lengths(sampler)}"),
        ("seconds", _number(sampler["seconds"], ".1f")),
        ("of which updating", _number(sampler["update_seconds"], ".1f")),
    ]


def comparison_rows(summary: Mapping[str, Any], spelled_out: bool = True) -> list[list[str]]:
    """The closing table, with a column for each sampler. The header comes first."""
    if not (samplers := list(summary["samplers"].values())):
        return []
    tabled = {key: label for sampler in samplers for key, label in sampler["tabled"].items()}
    kappas = list(dict.fromkeys(own["kappa"] for s in samplers for own in s.get("mesons", ())))
    tabled.pop("acc", None)  # it has a row already
    exact = {"exp(-dH)": "1"}
    if known := summary["exact"]:
        exact |= {"plaquette": f"{known['plaqs']:.7f}", "Q^2": f"{known['Q2']:.5f}"}
        exact["string tension"] = _number(known.get("string_tension"), ".6f")
    hidden = _CHARGE_ROWS if summary["compared_on"] == "E" else ()
    rows = [["", *(sampler["label"] for sampler in samplers), "exact"]]
    for row in zip(*(_column(sampler, tabled, kappas) for sampler in samplers), strict=True):
        label, cells = row[0][0], [cell for _, cell in row]
        if any(cells) and not label.startswith(hidden):
            shown = _SPELLED_OUT.get(label, label) if spelled_out else label
            rows.append([shown, *cells, exact.pop(label, "")])
    return rows


def shown_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """The same, without the column of exact values if there are none."""
    rows = comparison_rows(summary)
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def failure_lines(summary: Mapping[str, Any]) -> list[str]:
    samplers = summary["samplers"].values()
    return [f"{s['label']} FAILED: {s['failure']}" for s in samplers if s.get("failure")]


def closing_text(title: str, summary: Mapping[str, Any], width: int | None = None) -> str:
    """Any failure, then the table and the verdict."""
    lines = [*failure_lines(summary), title]
    if rows := shown_rows(summary):
        table = Table(*rows[0], box=box.HORIZONTALS)
        for column in table.columns:
            column.overflow = "fold"
        for row in rows[1:]:
            table.add_row(*map(Text, row))
        page = io.StringIO()
        Console(file=page, width=width, force_jupyter=False).print(table)
        lines += [line.rstrip() for line in page.getvalue().splitlines()]
        lines.append(
            "Brackets hold the error of the last digits. 2 tau_int draws make one effective sample."
        )
    return "\n".join([*lines, *verdict_lines(summary)])


def verdict_lines(summary: Mapping[str, Any]) -> list[str]:
    """The lines under the table: each sampler's settings, the training, and the gains."""
    samplers, verdict, slow = summary["samplers"], summary["verdict"], summary["compared_on"]
    lines = [_settings(sampler) for sampler in samplers.values() if "settings" in sampler]
    if summary["train_seconds"]:
        even = verdict and verdict["break_even_samples"]
        repaid = f"; it pays for itself after {show(even)} effective samples" if even else ""
        lines.append(f"Training: {summary['train_seconds']:.1f} s, not counted in the gain{repaid}")
    if slow == "E" and any(sampler["flow_time"] for sampler in samplers.values()):
        lines.append(
            "Q stays at 0: the volume is too small for Q to vary, or Q is frozen. So the samplers "
            "are compared on the energy density E after the flow."
        )
    elif slow == "E":
        lines.append(
            "Without a Wilson flow Q is only noise, so the samplers are compared on the energy "
            "density E."
        )
    if len(samplers) > 1:
        lines.append(f"Verdict: {verdict_sentence(summary)}")
        for other, gain in samplers[verdict["sampler"]]["gain_over"].items():
            lines.append(
                f"Gain over {samplers[other]['label']}, in effective samples of {slow}: "
                + _gains(gain)
            )
    return lines


def verdict_sentence(summary: Mapping[str, Any]) -> str:
    """The gain of the verdict's sampler over the best other one. It needs two samplers."""
    verdict, samplers = summary["verdict"], summary["samplers"]
    pair = [samplers[verdict[key]] for key in ("sampler", "against")]
    label, other = (sampler["label"] for sampler in pair)
    if failed := [sampler["label"] for sampler in pair if sampler.get("failure")]:
        return f"there is no gain to quote, because {' and '.join(failed)} failed."
    if "above" in (gain := verdict["gain"]):
        factor = f"more than {gain['above']['per_second']:.3g}"
    elif gain["per_second"]:
        factor = show(gain["per_second"])
    else:
        return f"the run is too short, or its charge too frozen, to compare {label} with {other}."
    short = [sampler["label"] for sampler in pair if sampler.get("too_short")]
    doubt = f" The run is too short for the tau_int of {' and '.join(short)}, so this is rough."
    doubt *= bool(short) and "above" not in gain
    return (
        f"{label} gives {factor} times as many effective samples of {summary['compared_on']} "
        f"per second as the best other sampler, {other}.{doubt}"
    )


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_setting, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _settings(sampler: Mapping[str, Any]) -> str:
    settings = dict(sampler["settings"])
    tuned = ", ".join(settings.pop("tuned", [])) or "nothing"
    shown = (f"{key} {_setting(value)}" for key, value in settings.items())
    return f"Settings of {sampler['label']}: {', '.join(shown)} (the tuner chose: {tuned})"


def _gains(gain: Mapping[str, Any]) -> str:
    bounds = gain.get("above", {})
    known = [
        (f"> {bounds[name]:.3g}" if bounds.get(name) else show(gain[name])) + f" per {unit}"
        for name, unit in _UNITS.items()
        if bounds.get(name) or gain[name]
    ]
    return ", ".join(known) or "not measurable in this run"
