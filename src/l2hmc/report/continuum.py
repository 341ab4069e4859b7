"""The continuum limit of dimensionless products, from a fit that is linear in a^2 / t0."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from l2hmc.analysis.derived import Linear
from l2hmc.analysis.estimate import Estimate, show
from l2hmc.analysis.fits import LEAST_P_VALUE, error_band, fit
from l2hmc.analysis.scales import Product, parse_product, product_estimate
from l2hmc.configs.schema.fields import as_list
from l2hmc.errors import ConfigError, StorageError
from l2hmc.figures.style import band, fit_quality, panels, points, with_errors
from l2hmc.report.comparison import settings_of
from l2hmc.report.export import save_figure_and_data, save_table
from l2hmc.report.run import Run
from l2hmc.report.symbols import product_label
from l2hmc.storage.files import explained
from l2hmc.storage.folder import RunFolder, read_record, write_record
from l2hmc.storage.lock import locked
from l2hmc.storage.results import renewed_results

_SPACING, _PION = parse_product("1 / t0"), parse_product("pion_mass * sqrt(t0)")
_MOST_MISMATCH = 0.1  # of two lengths or masses that should be equal
_MOST_PRODUCTS = 100


class _Ensemble(NamedTuple):
    """One sampler of one run."""

    run: Run
    sampler: str
    entry: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.run.folder.path}" + f" ({self.sampler})" * (self.sampler != "files")

    def extent(self, axis: slice) -> float:
        """The shortest one along these axes, over the root of t0."""
        return min(self.run.record["latvolume"][axis]) / math.sqrt(self.entry["t0"]["mean"])


def _theory(run: Run) -> dict[str, Any]:
    """What all lattices of one extrapolation share. Files may leave some of it unstated."""
    record, keys = run.record, settings_of(run)
    is_stated = keys.get("c1") is not None
    return {
        "gauge group": record["group"],
        "c1": keys.get("c1"),
        "action terms": str(keys.get("action_terms") or "none") if is_stated else None,
        "number of flavours": record["quarks"].get("flavours", 0 if is_stated else None),
        "use of a clover term": bool(record["quarks"]["csw"])
        if "csw" in record["quarks"]
        else None,
    }


def _refuse_mixed(runs: Sequence[Run]) -> None:
    theories = [_theory(run) for run in runs]
    for name in theories[0]:
        kinds = {own[name]: run for own, run in zip(theories, runs, strict=True)}
        kinds.pop(None, None)
        if len(kinds) > 1:
            each = ", ".join(f"{run.folder.path} has {kind}" for kind, run in kinds.items())
            raise ConfigError(f"these runs differ in their {name}, and share no limit: {each}")


def _mismatches(ensembles: Sequence[_Ensemble]) -> Iterator[str]:
    periodic = [own for own in ensembles if own.run.record["boundary"] == "periodic"]
    sizes = {
        "volumes": ("L / sqrt(t0)", [own.extent(slice(1, None)) for own in ensembles]),
        "time extents": ("T / sqrt(t0)", [own.extent(slice(1)) for own in periodic]),
    }
    pions = [product_estimate(_PION, own.entry) for own in ensembles]
    if any(own.run.record["quarks"] for own in ensembles) and not all(pions):
        yield "the quark masses cannot be compared: measure mesons in each run, at one kappa."
    sizes["quark masses"] = ("m_pi sqrt(t0)", [own["mean"] for own in pions if own])
    for name, (measure, values) in sizes.items():
        if values and max(values) > (1 + _MOST_MISMATCH) * min(values):
            yield (
                f"the {name} do not match: {measure} runs from {min(values):.3g} to "
                f"{max(values):.3g}. The fit takes their effect for one of the lattice spacing."
            )
    if any(own.run.record["quarks"].get("csw") == 0 for own in ensembles):
        yield "quarks without a clover term have errors of the order a, which this fit leaves out."


class _Limit(NamedTuple):
    product: Product
    points: list[tuple[_Ensemble, Estimate, Estimate]]  # with a^2 / t0, and the product
    result: dict[str, Any]


def _limit(text: str, product: Product, ensembles: Sequence[_Ensemble]) -> _Limit:
    """The error of a point's a^2 / t0 counts through the slope, with its correlation."""
    every = [
        (a, product_estimate(_SPACING, a.entry), product_estimate(product, a.entry))
        for a in ensembles
    ]
    found = [(own, x, y) for own, x, y in every if x and y and y["error"]]
    couplings = {own.run.record["beta"] or own.run.folder.path for own, _, _ in found}
    if len(couplings) < 2:
        raise ConfigError(
            f"{text} needs two or more couplings, and is measured at {len(couplings)}. The "
            "warnings of each run say what it lacks"
        )
    design = np.array([[1, x["mean"]] for _, x, _ in found])
    slope = 0.0
    for _ in range(3):
        errors = [_error_from_line(own, product, x, y, slope) for own, x, y in found]
        line = fit(Linear.independent([y["mean"] for _, _, y in found], errors), design)
        assert line
        slope = line.parameters.values[1]
    assert line
    limit, rise = line.parameters.estimates()
    facts = {name: line.facts()[name] for name in ("chi2", "dof", "p_value")}
    covariance = line.parameters.covariance().tolist()
    return _Limit(product, found, limit | facts | {"slope": rise, "covariance": covariance})


def _error_from_line(own: _Ensemble, product: Product, x: Any, y: Any, slope: float) -> float:
    """That of y - slope x. The error of y / x gives their covariance."""
    quotient = product_estimate(product.times(_SPACING.to_the(-1)), own.entry)
    of_x, of_y, of_both = ((a["error"] / a["mean"]) ** 2 if a else 0.0 for a in (x, y, quotient))
    covariance = x["mean"] * y["mean"] * (of_x + of_y - of_both) / 2
    return math.sqrt(y["error"] ** 2 + (slope * x["error"]) ** 2 - 2 * slope * covariance)


class Continuum:
    """`summary`, `tables`, `figure` and `save` are public. Each sampler of a run is one point."""

    def __init__(self, runs: Iterable[Run], observables: Sequence[str]) -> None:
        runs, texts = list(runs), [text.strip() for text in as_list(observables)]
        if not (runs and 0 < len(texts) <= _MOST_PRODUCTS):
            raise ConfigError(
                f"a continuum limit needs runs, and 1 to {_MOST_PRODUCTS} observables"
            )
        products = {text: parse_product(text) for text in texts}
        for text, product in products.items():
            if power := product.dimension:
                raise ConfigError(
                    f"{text} has the dimension of a mass to the power {power:g}, and so no "
                    f"continuum limit in lattice units: try {text}*t0^{power / 2:g}"
                )
        _refuse_mixed(runs)
        every = [_Ensemble(run, *own) for run in runs for own in run.summary["samplers"].items()]
        if not (ensembles := [own for own in every if own.entry.get("t0")]):
            raise ConfigError("no run has t0: use SU(N) with flow.time=scales, in a large volume")
        self._limits = {text: _limit(text, own, ensembles) for text, own in products.items()}
        warnings = [
            f"{own.name} has no t0, and is left out." for own in every if own not in ensembles
        ]
        warnings += _mismatches(ensembles)
        for text, (_, found, result) in self._limits.items():
            used = {own.name for own, _, _ in found}
            warnings += [f"{a.name} lacks {text}." for a in ensembles if a.name not in used]
            if not result["dof"]:
                warnings.append(f"{text} rests on two points, so nothing tests its fit.")
            elif result["p_value"] < LEAST_P_VALUE:
                warnings.append(
                    f"{text} is not linear in a^2 / t0: leave out the coarsest lattice."
                )
        warnings += [
            f"{run.folder.path}: {text}" for run in runs for text in run.summary["warnings"]
        ]
        self.summary: dict[str, Any] = {
            "continuum": {text: own.result for text, own in self._limits.items()},
            "points": self.tables()["points"].replace({np.nan: None}).to_dict("records"),
            "warnings": warnings,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """The limits, and the points that they come from."""
        limits, rows = [], []
        for text, (_, found, result) in self._limits.items():
            facts = {name: result[name] for name in ("error", "chi2", "dof", "p_value")}
            limits.append({"quantity": text, "value": result["mean"]} | facts)
            for own, x, y in found:
                record = own.run.record
                row = {"quantity": text, "run": own.run.name or own.run.folder.path.resolve().name}
                row |= {"sampler": own.sampler, "beta": record["beta"]}
                row |= {"volume": "x".join(map(str, record["latvolume"]))}
                row |= {"L_over_sqrt_t0": round(own.extent(slice(1, None)), 2)}
                row |= {"a2_over_t0": x["mean"], "a2_over_t0_error": x["error"]}
                rows.append(row | {"value": y["mean"], "error": y["error"]})
        return {"continuum": pd.DataFrame(limits), "points": pd.DataFrame(rows)}

    def figure(self, observable: str) -> Figure:
        if observable not in self._limits:
            raise ConfigError(f"figure({observable!r}): use {', '.join(self._limits)}")
        (product, found, result), (figure, (panel,)) = self._limits[observable], panels()
        spacings = [x["mean"] for _, x, _ in found]
        at = np.linspace(0, 1.05 * max(spacings), 50)
        parameters = [result["mean"], result["slope"]["mean"]]
        line = error_band(parameters, result["covariance"], np.c_[at**0, at])
        band(panel, at, *line, 0, fit_quality(result))
        with_errors(panel, spacings, [y for *_, y in found], label="measured", **points(0))
        style = points(1) | {"clip_on": False, "zorder": 3}
        with_errors(panel, [0], [result], label=f"continuum: {show(result)}", **style)  # type: ignore[arg-type]
        panel.set(
            xlabel="$a^2 / t_0$", ylabel=product_label(product), xlim=at[-1] * np.array([-0.03, 1])
        )
        panel.legend(frameon=False, fontsize="small")
        return figure

    def save(self, folder: Path) -> None:
        """Writes summary.json, the tables, and a figure for each observable, in their order."""
        summary = RunFolder(folder := Path(folder).expanduser()).summary
        with explained("write", folder):
            folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            is_run = RunFolder(folder).progress.exists() or (folder / "multirun.yaml").exists()
            if is_run or (summary.exists() and "continuum" not in read_record(summary)):
                raise StorageError(f"{folder} holds other results: choose another folder")
            symbols = {text: product_label(own.product) for text, own in self._limits.items()}
            with renewed_results(folder) as scratch:
                for name, table in self.tables().items():
                    save_table(table, scratch / "tables" / name, symbols=symbols)
                for number, text in enumerate(self._limits, 1):
                    save_figure_and_data(
                        self.figure(text), scratch / "plots" / f"continuum-{number}"
                    )
            write_record(summary, self.summary)

    def __repr__(self) -> str:
        lines = []
        for text, own in self.summary["continuum"].items():
            chance = f", p = {own['p_value']:.2f}" if own["dof"] else ""
            quality = f"chi^2 / dof = {own['chi2']:.1f} / {own['dof']}{chance}"
            lines.append(f"{text} = {show(own)} in the continuum, with {quality}")
        return "\n".join(lines)
