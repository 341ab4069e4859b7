"""Several runs side by side."""

import math
from collections.abc import Iterable

import pandas as pd
from matplotlib.figure import Figure

from l2hmc.analysis.released import BASELINE, LEARNED
from l2hmc.analysis.run import Run
from l2hmc.analysis.style import panels, points
from l2hmc.errors import ConfigError

AXES = {"beta": r"$\beta$", "volume": "lattice", "framework": "framework", "run": "run"}
_SETTINGS = ("group", "volume", "beta", "framework")


def compare_runs(runs: Iterable[Run]) -> pd.DataFrame:
    """A row for each sampler of each run. A figure that the data do not support is NaN."""
    rows = []
    for number, run in enumerate(runs, 1):
        record, summary = run.record, run.summary
        slow = summary["compared_on"]
        for name, sampler in summary["samplers"].items():
            gains, best = sampler["gain_over"], summary["samplers"].get(sampler["best_other"])
            row = {"run": number, "volume": "x".join(map(str, record["latvolume"]))}
            row |= {key: record[key] for key in ("group", "beta", "framework")}
            row["sampler"] = record["network"] if name == LEARNED else sampler["label"]
            row["best_other"] = best and best["label"]
            row |= {"observable": slow, "force_evals": sampler["force_evals"]}
            row["train_seconds"] = summary["train_seconds"] * sampler["trained"]
            for key, found in {
                "tau_int": sampler[f"tau_int_{slow}"],
                "ess_per_second": sampler[f"ess_{slow}_per_second"],
                "gain": gains.get(BASELINE, {}).get("per_second"),
                "gain_over_best": gains.get(sampler["best_other"], {}).get("per_second"),
            }.items():
                row[key] = found["mean"] if found else math.nan
                row[f"{key}_error"] = found["error"] if found else math.nan
            rows.append(row)
    return pd.DataFrame(rows)


def varied(frame: pd.DataFrame) -> list[str]:
    """The settings to plot against: those that differ, or else just the run's number."""
    return [key for key in AXES if key != "run" and frame[key].nunique() > 1] or ["run"]


def plot_comparison(frame: pd.DataFrame, against: str) -> Figure:
    """tau_int and the effective samples a second, for rows of `compare_runs`."""
    if against not in AXES:
        raise ConfigError(f"against={against!r}: use one of {', '.join(AXES)}")
    figure, axes = panels(1, 2)
    others = [key for key in _SETTINGS if key != against and frame[key].nunique() > 1]
    order = sorted(set(frame[against]), key=lambda value: (len(str(value)), value))
    places = {value: value if against == "beta" else n for n, value in enumerate(order)}
    frame = frame.assign(place=frame[against].map(places)).sort_values("place", kind="stable")
    slow = " or ".join(f"${name}$" for name in frame["observable"].unique())
    labels = {
        "tau_int": rf"$\tau_\mathrm{{int}}$ of {slow} (draws)",
        "ess_per_second": f"effective samples of {slow} per second",
    }
    groups = frame.groupby(["sampler", *others], sort=False)
    for series, ((sampler, *values), rows) in enumerate(groups):
        shown = [f"β = {value:g}" if isinstance(value, float) else value for value in values]
        style = points(series, joined=against in ("beta", "volume") and rows["place"].is_unique)
        for panel, key in zip(axes, labels, strict=True):
            drawn = panel.errorbar(rows["place"], rows[key], rows[f"{key}_error"], **style)
        drawn.set_label(", ".join(map(str, [sampler, *shown])))
    for panel, (key, label) in zip(axes, labels.items(), strict=True):
        scale = "log" if frame[key].max() > 30 * frame[key].min() else "linear"
        panel.set(xlabel=AXES[against], ylabel=label, yscale=scale)
        panel.margins(x=0.1)
        panel.tick_params(which="minor", labelleft=False)
        if against != "beta":
            panel.set_xticks(range(len(order)), map(str, order), parse_math=False)
    for text in figure.legend(frameon=False, loc="outside lower center", ncols=4).get_texts():
        text.set_parse_math(False)
    return figure
