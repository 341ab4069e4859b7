"""Several runs side by side: any of their estimates, against any key in which they differ."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from l2hmc.configs.schema.defaults import defaults
from l2hmc.configs.schema.keys import flatten, show
from l2hmc.errors import ConfigError
from l2hmc.figures.style import panels, points
from l2hmc.report.export import is_estimate
from l2hmc.report.run import Run
from l2hmc.report.symbols import label_of, plain

# The columns that stand for keys, and come first.
_OWN_COLUMNS = {
    "annealing_schedule.beta_final": "beta",
    "dynamics.latvolume": "volume",
    "dynamics.group": "group",
    "framework": "framework",
}
# These often differ between all runs without being what was varied.
_INCIDENTAL = ("annealing_schedule.beta_init", "load", "seed", "name")
_LEGEND_CHARACTERS = 32  # that fit under one panel


def settings_of(run: Run) -> dict[str, Any]:
    """The run's keys. An analysis of files has only those that its record states."""
    if not run.folder.config.exists():
        return dict(run.record.get("keys", {}))
    return {key: a for key, a in flatten(run.folder.read_config()).items() if key != "outdir"}


def compare_runs(runs: Iterable[Run]) -> pd.DataFrame:
    """A row for each sampler of each run, with a column for each key that differs among the runs.

    A figure that the data do not support is NaN.
    """
    runs, rows = list(runs), []
    settings = [settings_of(run) for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own if key not in _OWN_COLUMNS)
    differing = [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]
    for number, (run, own) in enumerate(zip(runs, settings, strict=True), 1):
        record = run.record
        row = {"run": number, "volume": "x".join(map(str, record["latvolume"]))}
        row |= {key: record[key] for key in ("group", "beta", "framework")}
        row |= {key: _cell(own.get(key)) for key in differing} | {"name": run.name}
        rows += [row | _figures(run, name) for name in run.summary["samplers"]]
    return pd.DataFrame(rows)


def _cell(value: Any) -> Any:
    return value if type(value) in (int, float) else show(value)


def _figures(run: Run, name: str) -> dict[str, Any]:
    summary = run.summary
    sampler, slow = summary["samplers"][name], summary["compared_on"]
    gains, best = sampler["gain_over"], summary["samplers"].get(sampler["best_other"])
    row = {"sampler": run.record["network"] if name == "eval" else sampler["label"]}
    row["best_other"] = best and best["label"]
    row |= {"observable": slow, "force_evals": sampler["force_evals"]}
    row["train_seconds"] = summary["train_seconds"] * sampler["trained"]
    unresolved = {f"tau_int_{key}" for key in sampler.get("tau_int_below", ())}
    measured = {k: a for k, a in sampler.items() if is_estimate(a) and k not in unresolved}
    estimates: Mapping[str, Any] = {
        "tau_int": measured.get(f"tau_int_{slow}"),
        "ess_per_second": sampler[f"ess_{slow}_per_second"],
        "gain": gains.get("hmc", {}).get("per_second"),
        "gain_over_best": gains.get(sampler["best_other"], {}).get("per_second"),
    } | {key: a for key, a in measured.items() if key not in (*row, *defaults(), "run", "volume")}
    for key, found in estimates.items():
        row[key] = found["mean"] if found else math.nan
        row[f"{key}_error"] = found["error"] if found else math.nan
    return row


def _setting_columns(frame: pd.DataFrame) -> list[str]:
    keys = [column for column in frame if column in defaults() and column not in _INCIDENTAL]
    ordered = [*_OWN_COLUMNS.values(), *keys, *_INCIDENTAL]
    return [column for column in dict.fromkeys(ordered) if column in frame]


def varied(frame: pd.DataFrame, given: Iterable[str] = ()) -> list[str]:
    """The fewest settings, in order, that tell the runs apart as well as all, besides `given`."""
    chosen, known = list[str](), list(given)

    def kinds(columns: list[str]) -> int:
        return len(frame[columns].astype(str).drop_duplicates()) if columns else 1

    for column in _setting_columns(frame):
        if kinds([*known, *chosen, column]) > kinds([*known, *chosen]):
            chosen.append(column)
    return chosen


def plot_comparison(frame: pd.DataFrame, against: str, observable: str | None = None) -> Figure:
    """An estimate in rows of `compare_runs`, against any column.

    By default it draws tau_int and the effective samples a second.
    """
    against = _OWN_COLUMNS.get(against, against)
    if against not in frame:
        names = (column for column in frame if not column.endswith("_error"))
        raise ConfigError(f"against={against!r}: use one of {', '.join(names)}")
    estimates = [column for column in frame if f"{column}_error" in frame]
    if observable not in (None, *estimates):
        raise ConfigError(f"observable={observable!r}: use one of {', '.join(estimates)}")
    slow = " or ".join(f"${name}$" for name in frame["observable"].unique())
    labels = (
        {observable: label_of(observable)}
        if observable
        else {
            "tau_int": rf"$\tau_\mathrm{{int}}$ of {slow} (draws)",
            "ess_per_second": f"effective samples of {slow}\nper second",
        }
    )
    figure, axes = panels(1, len(labels))
    # An estimate differs between all runs, so the first setting that varies is taken to change it.
    is_measured = f"{against}_error" in frame
    others = varied(frame)[1:] if is_measured else varied(frame, [against])
    if is_measured and others and not frame.duplicated(["sampler", *others]).any():
        others = []
    numeric = against != "run" and pd.api.types.is_numeric_dtype(frame[against])
    names = frame[against].map(str)
    order = sorted(set(names), key=lambda name: (len(name), name))
    frame = frame.assign(place=frame[against] if numeric else names.map(order.index))
    groups = frame.sort_values("place", kind="stable").groupby(
        ["sampler", *others], sort=False, dropna=False
    )
    for series, ((sampler, *values), rows) in enumerate(groups):
        style = points(series, joined=(numeric or against == "volume") and rows["place"].is_unique)
        style["xerr"] = rows.get(f"{against}_error")
        for panel, key in zip(axes, labels, strict=True):
            drawn = panel.errorbar(rows["place"], rows[key], rows[f"{key}_error"], **style)
        shown = [_shown(*pair) for pair in zip(others, values, strict=True)]
        theory = [" or ".join(rows["group"].unique())] if not shown and "group" in rows else []
        drawn.set_label(", ".join([*(theory if sampler == "files" else [sampler]), *shown]))
    for panel, (key, label) in zip(axes, labels.items(), strict=True):
        spans_decades = frame[key].max() > 30 * frame[key].min() > 0
        panel.set(
            xlabel=label_of(against), ylabel=label, yscale="log" if spans_decades else "linear"
        )
        panel.margins(x=0.1)
        panel.tick_params(which="minor", labelleft=False)
        if not numeric:
            panel.set_xticks(range(len(order)), order, parse_math=False)
    longest = max(map(len, axes[-1].get_legend_handles_labels()[1]), default=1)
    columns = max(len(axes) * _LEGEND_CHARACTERS // max(longest, _LEGEND_CHARACTERS // 2), 1)
    figure.legend(frameon=False, loc="outside lower center", ncols=columns)
    return figure


def _shown(column: str, value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else plain(str(value))
    return (
        text
        if column in ("volume", "group", "framework", "name")
        else f"{label_of(column)} = {text}"
    )
