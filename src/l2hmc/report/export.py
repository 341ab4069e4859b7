"""Results and the data of figures, as tables in CSV and LaTeX."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from l2hmc.analysis.estimate import estimate, show
from l2hmc.report.symbols import symbol
from l2hmc.storage.files import save_figure, write_text

_MOST_LATEX_ROWS = 500
_LOOP_TABLES = ("wilson_loops", "creutz_ratios", "effective_potential")
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_LATEX_NAMES = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX_NAMES |= {"<": "textless", ">": "textgreater", "|": "textbar"}


def is_estimate(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"mean", "error"}


def result_tables(summary: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """Each row has a `value` and its `error`, and the `exact` value where one is known."""
    rows: dict[str, list[dict[str, Any]]] = {}
    for sampler, entry in summary["samplers"].items():
        for table, labels, found, exact in _results(entry, summary["exact"]):
            row = {"sampler": sampler, **labels, "value": found["mean"], "error": found["error"]}
            rows.setdefault(table, []).append(row | {"exact": exact})
    return {name: pd.DataFrame(own).dropna(axis=1, how="all") for name, own in rows.items()}


def _results(entry: Mapping[str, Any], exact: Mapping[str, Any]) -> Iterator[tuple]:
    unresolved = {f"tau_int_{name}" for name in entry.get("tau_int_below", ())}
    for name, found in entry.items():
        if is_estimate(found) and name not in unresolved:
            yield "summary", {"quantity": name}, found, exact.get(name)
    for other, gain in entry["gain_over"].items():
        if gain["per_second"]:
            yield "summary", {"quantity": f"gain_over_{other}"}, gain["per_second"], None
    tension = exact.get("string_tension")
    for table in _LOOP_TABLES:
        for r, row in enumerate(entry.get(table) or (), 1):
            for t, found in enumerate(row, 1):
                loop = exact["wilson_loops"][r - 1][t - 1] if "wilson_loops" in exact else None
                known = dict(
                    zip(_LOOP_TABLES, (loop, tension, tension and tension * r), strict=True)
                )
                if found:
                    yield table, {"R": r, "T": t}, found, known[table]
    for own in entry.get("mesons", ()):
        for name, found in own.items():
            labels = {"kappa": own["kappa"], "quantity": name}
            if is_estimate(found):
                fit = own.get(name.replace("_mass", "_fit")) if name.endswith("_mass") else None
                yield (
                    "mesons",
                    labels | {key: fit and fit[key] for key in ("chi2", "dof")},
                    found,
                    None,
                )
            for t, point in enumerate(found if isinstance(found, list) else ()):
                if point:
                    yield "correlators", labels | {"t": t}, point, None
    points = [*(entry.get("potential") or ()), *entry.get("off_axis_potential", ())]
    for point in sorted(points, key=lambda point: point["R"]):
        labels = {name: point.get(name) for name in ("R", "R_improved")}
        labels |= dict(zip(("first_T", "last_T"), point["plateau"], strict=True))
        labels |= {name: point[name] for name in ("chi2", "dof")}
        yield "potential", labels, point["V"], tension and tension * point["R"]
    for name, key in (("string_tension", "potential_fit"), ("glueball_mass", "glueball_fit")):
        if (fit := entry.get(key)) and entry[name]:
            facts = {fact: fit[fact] for fact in ("chi2", "dof", "p_value", "systematic_error")}
            yield "fits", {"quantity": name} | facts, entry[name], None
    for t, found in enumerate(entry.get("E_slice") or ()):
        if found:
            yield "slices", {"quantity": "E", "t": t}, found, None


def figure_data(figure: Any) -> pd.DataFrame:
    """Every point that the figure draws. A panel is named by its title and its axes' labels."""
    frames = []
    for panel in figure.axes:
        title = panel.get_title() or panel.get_title("left")
        for label, x, y, error in _series(panel):
            names = {"panel": title, "series": "" if label.startswith("_") else label}
            axes = {"x_label": panel.get_xlabel(), "y_label": panel.get_ylabel().replace("\n", " ")}
            numbers = {"x": np.asarray(x, float), "y": np.asarray(y, float), "y_error": error}
            frames.append(pd.DataFrame(names | axes | numbers))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _series(panel: Any) -> Iterator[tuple]:
    """The label, x, y and error of each curve, set of points or of bars."""
    parts: set[Any] = set()
    for drawn in panel.containers:
        label, parts = drawn.get_label() or "", parts | set(drawn.get_children())
        if hasattr(drawn, "patches"):
            yield label, [bar.get_center()[0] for bar in drawn], drawn.datavalues, np.nan
        else:
            bars = drawn.lines[2][-1].get_segments()
            errors = [np.ptp(bar[:, 1]) / 2 if len(bar) else np.nan for bar in bars]
            yield label, *drawn.lines[0].get_data(), errors
    for line in panel.lines:
        if line not in parts and line.get_transform() is panel.transData:
            yield line.get_label(), *line.get_data(), getattr(line, "errors", np.nan)
    for mesh in panel.collections if panel.get_label() != "<colorbar>" else ():
        if hasattr(mesh, "get_coordinates"):  # a map, whose rows become series
            edges = mesh.get_coordinates()[0, :, 0]
            for number, row in enumerate(mesh.get_array()):
                yield f"{panel.get_ylabel()} {number}", (edges[1:] + edges[:-1]) / 2, row, np.nan


def save_figure_and_data(figure: Any, stem: Path) -> None:
    save_figure(figure, stem)
    save_table(figure_data(figure), stem, has_math=True)


def save_table(
    table: pd.DataFrame, stem: Path, has_math: bool = False, symbols: Mapping[str, str] = {}
) -> None:
    """Writes CSV, and LaTeX unless it is very long. With `has_math`, labels may hold `$...$`.

    `symbols` has the formulas of further quantities. Empty columns are left out.
    """
    table = table.loc[:, (table.notna() & (table != "")).any()] if len(table) else table
    # A spreadsheet would run a text that starts like a formula.
    inert = table.map(
        lambda a: f"'{a}" if isinstance(a, str) and a.startswith(_FORMULA_START) else a
    )
    write_text(Path(f"{stem}.csv"), inert.to_csv(index=False))
    if len(table) <= _MOST_LATEX_ROWS:
        write_text(Path(f"{stem}.tex"), _latex(table, has_math, symbols))


_DIGITS = {"chi2": ".1f", "p_value": ".2g", "systematic_error": ".2g", "R_improved": ".3f"}


def _latex(table: pd.DataFrame, has_math: bool, symbols: Mapping[str, str]) -> str:
    """A tabular for the package booktabs, with each error in brackets behind its value."""
    errors = {name: "error" if name == "value" else f"{name}_error" for name in table}
    errors = {name: error for name, error in errors.items() if error in table}
    headers = {name: symbol(name) or _escaped(name, False) for name in table}
    for axis in ("x", "y"):  # the label of a figure's only axis heads its column
        if table.get(label := f"{axis}_label", pd.Series()).nunique() == 1 and axis in table:
            headers[axis] = _escaped(table[label].iloc[0], has_math)
            del headers[label]
    names = [name for name in headers if name not in errors.values()]

    def cell(row: dict[str, Any], name: str) -> str:
        value = row[name]
        if value is None or (isinstance(value, float) and np.isnan(value)):
            return ""
        if name in errors and (found := estimate(value, row[errors[name]])):
            return f"${show(found)}$"
        if name == "quantity" and (known := symbols.get(value) or symbol(value)):
            return known
        digits = _DIGITS.get(name, ".7g")
        return f"${value:{digits}}$" if isinstance(value, float) else _escaped(str(value), has_math)

    lines = [[headers[name] for name in names]]
    lines += [[cell(row, name) for name in names] for row in table.to_dict("records")]
    header, *body = ("{}" + " & ".join(line) + r" \\" for line in lines)
    start = rf"\begin{{tabular}}{{{'l' * len(names)}}}"
    return "\n".join(
        [start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )


def _escaped(text: str, has_math: bool) -> str:
    def safe(found: re.Match) -> str:
        mark = found[0]
        return (
            mark
            if len(mark) > 1
            else rf"\{_LATEX_NAMES[mark]}{{}}"
            if mark in _LATEX_NAMES
            else "\\" + mark
        )

    return re.sub(
        r"(?<!\\)\$[^$]+\$|" * has_math + r"[\\~^<>|&%$#_{}]", safe, " ".join(text.split())
    )
