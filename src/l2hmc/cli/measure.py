"""Verify and measure gauge files."""

import argparse
import json
import math
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

from l2hmc.cli.arguments import file_parser, read_with_notices
from l2hmc.configs.schema.quarks import Mesons, misfits
from l2hmc.errors import ConfigError, L2hmcError, SolverError, StorageError
from l2hmc.groups import GROUPS
from l2hmc.lattice.arguments import Links
from l2hmc.lattice.functions import BYTES_A_NUMBER, checked_flow
from l2hmc.lattice.wilson_flow import flow_times
from l2hmc.observables.standard import built_in
from l2hmc.quarks import pion
from l2hmc.storage.gauge.field import GaugeField, Refusal, check_memory
from l2hmc.storage.memory import keep_freed_memory

_COLUMNS = ("plaqs", "link_trace", "p4x4", "E", "Q")


def main(arguments: list[str]) -> None:
    parser = file_parser("measure", __doc__)
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--flow-time", type=float, default=0.0, metavar="T", help="for E and Q")
    parser.add_argument("--flow-step", type=float, default=0.02, metavar="H", help="default 0.02")
    parser.add_argument("--json", action="store_true", help="print a list, one object a good file")
    parser.add_argument(
        "--kappa", metavar="K", help="adds the pion's correlator, from a point source"
    )
    parser.add_argument("--csw", metavar="C", help="its clover coefficient; default 0")
    options = parser.parse_intermixed_args(arguments)
    if options.csw and not options.kappa:
        parser.error("--csw needs --kappa")
    options.valence = options.kappa and Mesons(**{"kappa": options.kappa, "csw": options.csw or 0})
    checked_flow(options.flow_time, options.flow_step)

    keep_freed_memory()
    results, errors = [], Console(stderr=True)
    quiet = len(options.files) == 1 or not errors.is_terminal
    for path in track(options.files, "measuring", console=errors, disable=quiet, transient=True):
        try:
            results.append(_measure(path, options))
        except L2hmcError as error:
            print(f"l2hmc: {error}", file=sys.stderr)
    if options.json:
        print(json.dumps(results, indent=2, allow_nan=False))
    elif results:
        _print_table(results, options.flow_time)
    if len(results) < len(options.files):
        sys.exit(1)


def _measure(path: str, options: argparse.Namespace) -> dict[str, Any]:
    stored = read_with_notices(path, options.latvolume)
    try:
        check_memory(stored.links.size * BYTES_A_NUMBER)
        if options.flow_time and GROUPS[stored.group].abelian:
            raise Refusal("it holds U(1), which has no Wilson flow here: leave --flow-time out")
        mesons = _pion(stored, options.valence) if options.valence else {}
        links = Links(stored.links[None], boundary=stored.boundary)
    except (ConfigError, Refusal, SolverError) as refusal:
        raise StorageError(f"{path}: {refusal}") from None
    described: dict[str, Any] = {"file": path, "format": stored.format, "group": stored.group}
    described |= {
        "latvolume": list(stored.latvolume),
        "boundary": stored.boundary,
        **stored.metadata,
    }
    described |= {"link_trace": stored.link_trace, "flow_time": options.flow_time, "E": None}
    observables = built_in(links.lattice, flow_times(options.flow_time, options.flow_step))
    found = observables.measure(links.field())
    numbers: dict[str, Any] = {
        name: float(value[0]) for name, value in found.items() if value.ndim == 1
    }
    numbers = {name: a if math.isfinite(a) else None for name, a in numbers.items()}
    slices = {name: found[name][:, 0].tolist() for name in ("E_slice", "Q_slice") if name in found}
    charge = sum(slices["Q_slice"]) if slices else numbers["intQ"]
    return described | {"Q": charge, **numbers} | slices | mesons


def _pion(stored: GaugeField, valence: Mesons) -> dict[str, Any]:
    if stored.boundary == "open" and GROUPS[stored.group].abelian:
        raise Refusal("it holds U(1) with open boundaries: use l2hmc analyse for its mesons")
    check_memory(2 * stored.links.size * BYTES_A_NUMBER)
    for misfit in misfits(list(valence.kappa), stored.latvolume):
        raise Refusal(misfit)
    (kappa,), csw = valence.kappa, valence.csw or 0.0
    found = pion(stored.links[None], kappa, csw)[0]
    return {"pion": found.tolist(), "pion_kappa": kappa, "pion_csw": csw}


def _print_table(results: list[dict[str, Any]], flow_time: float) -> None:
    labels = [f"{name}(t={flow_time:g})" if name in ("E", "Q") else name for name in _COLUMNS]
    numbers = (Column(label, justify="right") for label in labels)
    table = Table("file", "group", "latvolume", *numbers, box=box.SIMPLE_HEAD, show_edge=False)
    names = [result["file"].encode(errors="backslashreplace").decode() for result in results]
    for name, result in zip(names, results, strict=True):
        cells = ["" if result[key] is None else f"{result[key]:.8f}" for key in _COLUMNS]
        table.add_row(Text(name), result["group"], "x".join(map(str, result["latvolume"])), *cells)
    Console(width=10_000).print(table)  # so that no digit is ever cut
    for name, result in zip(names, results, strict=True):
        if "pion" in result:
            print(f"pion of {name}, from t = 0:", *(f"{value:.8g}" for value in result["pion"]))
