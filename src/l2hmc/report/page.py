"""One self-contained HTML page, rendered by Quarto."""

import html
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import yaml
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from l2hmc.analysis.estimate import estimate, show
from l2hmc.analysis.table import shown_rows, verdict_lines
from l2hmc.configs.schema.defaults import shipped
from l2hmc.configs.schema.fields import as_list
from l2hmc.errors import ConfigError, L2hmcError
from l2hmc.report.folders import PathLike, read_runs
from l2hmc.report.run import Run
from l2hmc.report.scan import Scan
from l2hmc.report.verdict import verdict
from l2hmc.storage.files import explained, write_text
from l2hmc.storage.folder import read_small_file

_MOST_RUNS_WITH_FIGURES = 12
_RENDER_SECONDS = 600
_IN_EVERY_REPORT = b"Config and versions"


def write_report(
    *paths: PathLike,
    output: PathLike | None = None,
    observables: Sequence[str] = (),
    against: Sequence[str] = (),
) -> Path:
    """Of runs and sweeps. Without `output`, the page is report.html in the first folder.

    Several runs are compared in these `observables`, `against` these keys, if they are given.
    """
    if not paths:
        raise ConfigError("write_report needs at least one run folder")
    if not (quarto := shutil.which("quarto")):
        raise L2hmcError(
            "reports need Quarto, which is not on the PATH. Install it from "
            "https://quarto.org/docs/get-started, or with: conda install -c conda-forge quarto"
        )
    target = Path(output or paths[0]).expanduser()
    runs = read_runs(*paths)
    target = target / "report.html" if target.is_dir() else target
    with explained("read", target):
        if target.exists() and _IN_EVERY_REPORT not in target.read_bytes():
            raise ConfigError(f"{target} exists and is no report of l2hmc: choose another name")
    with TemporaryDirectory() as scratch:
        page = _Page(Path(scratch))
        scan = Scan(runs, as_list(observables), as_list(against))
        write_text(target, page.render(quarto, runs, _comparison(scan) if len(runs) > 1 else None))
    return target


class _Page:
    """Quarto sees only tokens in place of text: it would run markup and shortcodes in a name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._texts, self._numbers = folder, list[str](), count()

    def _token(self, text: Any) -> str:
        self._texts.append(str(text).encode(errors="replace").decode())
        return f"TEXT{len(self._texts) - 1}END"

    def _picture(self, figure: Figure) -> str:
        name = f"figure{next(self._numbers)}.svg"
        figure.savefig(self._folder / name)
        return name

    def _table(self, rows: Iterable[Iterable[Any]]) -> str:
        header, *body = ("".join(f"<td>{self._token(c)}</td>" for c in row) for row in rows)
        lines = "".join(f"<tr>{line}</tr>" for line in body)
        return (
            '```{=html}\n<div class="table-responsive">'
            '<table class="table table-sm" data-quarto-disable-processing="true">'
            f"<thead><tr>{header.replace('td>', 'th>')}</tr></thead><tbody>{lines}</tbody>"
            "</table></div>\n```"
        )

    def render(self, quarto: str, runs: list[Run], comparison: dict[str, Any] | None) -> str:
        environment = Environment(undefined=StrictUndefined)
        environment.filters.update(text=self._token, picture=self._picture, table=self._table)
        template = (shipped("qmd") / "_report.qmd").read_text(encoding="utf-8")
        source = environment.from_string(template).render(
            runs=[_section(run, len(runs) <= _MOST_RUNS_WITH_FIGURES) for run in runs],
            comparison=comparison,
        )
        (self._folder / "report.qmd").write_text(source, encoding="utf-8")
        command = [quarto, "render", "report.qmd"]
        try:
            subprocess.run(
                command, cwd=self._folder, capture_output=True, check=True, timeout=_RENDER_SECONDS
            )
        except (OSError, subprocess.SubprocessError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace")[-1000:]
            raise L2hmcError(f"Quarto failed: {said.strip() or error}") from None
        rendered = (self._folder / "report.html").read_text(encoding="utf-8")
        # Embedded files may hold anything, so they are matched first and left alone.
        return re.sub(
            r'"data:[^"]*"|TEXT(\d+)END',
            lambda found: html.escape(self._texts[int(found[1])]) if found[1] else found[0],
            rendered,
        )


def _section(run: Run, with_figures: bool) -> dict[str, Any]:
    folder, stages = run.folder, run.record["stages"]
    config = (
        read_small_file(folder.config)
        if folder.config.exists()
        else yaml.safe_dump(run.record.get("keys", {})).encode()
    )
    progress = [
        f"{name} at {s['step']} of {s['total']} steps"
        for name, s in stages.items()
        if s["step"] < s["total"]
    ]
    return {
        "title": run.title,
        "folder": folder.path.resolve().name,
        "unfinished": ", ".join(progress),
        "verdict": verdict(run.summary),
        "warnings": run.summary["warnings"],
        "rows": shown_rows(run.summary),
        "notes": verdict_lines(run.summary),
        "figures": run.figures if with_figures else [],
        "figure": run.figure,
        "config": config.decode(errors="replace"),
        "provenance": yaml.safe_dump(folder.read_starts(), sort_keys=False, allow_unicode=True),
    }


def _comparison(scan: Scan) -> dict[str, Any] | None:
    if (frame := scan.frame).empty:
        return None
    figures = [figure for _, figure in scan.figures()]  # this refuses unknown names
    named = ["name"] * bool(frame["name"].count())
    keys = list(
        dict.fromkeys(["run", *named, "volume", "beta", "framework", *scan.against, "sampler"])
    )
    keys = [key for key in keys if key in frame]
    speeds = {
        "tau_int": "τ_int",
        "ess_per_second": "effective samples per second",
        "gain_over_best": "gain over the best other",
    }
    headers = {"volume": "lattice", "beta": "β", "best_other": "which is"} | speeds

    def cell(row: dict[str, Any], key: str) -> str:
        if f"{key}_error" in row:
            return show(estimate(row[key], row[f"{key}_error"]))
        value = "" if pd.isna(row[key]) else row[key]
        return f"{value:g}" if isinstance(value, float) else str(value)

    def table(columns: list[str]) -> list[list[str]]:
        cells = [[cell(row, key) for key in columns] for row in frame.to_dict("records")]
        return [[headers.get(key, key) for key in columns], *cells]

    return {
        "tables": [table([*keys, *speeds, "best_other"]), table([*keys, *scan.observables])],
        "peaks": [f"{volume}: {peak}" for volume, peak in scan.peaks.items()],
        "figures": figures,
    }
