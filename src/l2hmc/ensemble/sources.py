"""The runs and samplers that made the files. The files of each are judged as their run is."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from l2hmc.analysis.judge import has_failed, judged_charge, solves_fail_often
from l2hmc.analysis.replicas import is_tempered
from l2hmc.ensemble.finding import listed
from l2hmc.ensemble.ordering import Chain, File
from l2hmc.errors import StorageError
from l2hmc.report.folders import read_run

_SAME_PLAQUETTE = 1e-5


def with_their_runs(files: list[File]) -> list[File]:
    """A file that still lies in its run's folder gets that run's verdict into its header."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.path.resolve().parent].append(file)
    found: dict[Path, dict[str, Any]] = {}
    for folder, members in by_folder.items():
        with suppress(StorageError):
            if folder.name == "gauge" and (folder.parents[1] / "progress.json").exists():
                found |= _as_the_run_says(folder.parents[1], folder.parent.name, members)
    return [
        file._replace(entry=file.entry | {"metadata": file.header | found.get(file.path, {})})
        for file in files
    ]


def _as_the_run_says(folder: Path, name: str, files: list[File]) -> dict[Path, dict[str, Any]]:
    with read_run(folder) as run:
        if not (sampler := run.summary["samplers"].get(name)):
            return {}
        history, stage = run.histories[name], run.record["stages"][name]
        plaquettes = history["plaqs"].values
        rungs = history["rung"].values if is_tempered(history) else None
    said = {
        "run": stage.get("run", str(folder)),
        "sampler": name,
        "failed": bool(sampler["failure"]),
    }
    said |= {"frozen": sampler["frozen"]} if sampler.get("flow_time", 1) else {}
    found = {}
    for file in files:
        if not (numbers := re.fullmatch(r"chain(\d+)-(\d+)", file.path.stem)):
            continue
        place = chain, draw = int(numbers[1]), int(numbers[2])
        recorded = chain < len(plaquettes) and draw < plaquettes.shape[1]
        if recorded and abs(plaquettes[place] - file.plaquette) < _SAME_PLAQUETTE:
            found[file.path] = said | {"chain": chain, "trajectory": draw}
            if rungs is not None:
                found[file.path] |= {
                    "replica": int(rungs[place].argmin()),
                    "replicas": rungs.shape[2],
                }
                found[file.path]["forgot_start"] = stage.get("forgot_start", False)
    return found


class Judged(NamedTuple):
    chains: list[Chain]
    frozen: bool  # whether the charge of any source is
    left_out: list[str]
    notices: list[str]


def judged(chains: list[Chain]) -> Judged:
    """Leaves out the files of a sampler that failed. Files that name no run are one source."""
    sources = defaultdict(list)
    for chain in chains:
        sources[chain[0].source].append(chain)
    names = {key: _name(own) for key, own in sources.items()}
    failed = [key for key, own in sources.items() if key and _has_failed(own)]
    left_out = [f"left out: {names[key]}, which failed: its chains are stuck" for key in failed]
    kept = [key for key in sources if key not in failed]
    frozen = [names[key] for key in kept if _is_frozen(sources[key])]
    notices = [f"pooled: {listed(names[key] for key in kept)}"] * (len(kept) > 1)
    if frozen and len(kept) > 1:
        notices.append(
            f"the charge is frozen in {listed(frozen)}, so the pooled files give no estimate of "
            "it. Analyse each sampler's files by themselves"
        )
    return Judged([c for c in chains if c[0].source in kept], bool(frozen), left_out, notices)


def _name(chains: list[Chain]) -> str:
    first, count = chains[0][0], sum(map(len, chains))
    maker = f"the sampler {first.header['sampler']}" if first.source else "an unknown sampler"
    return f"{count} files of {maker}, in {first.path.parent}"


def _padded(chains: list[Chain], value: Callable[[File], Any]) -> xr.DataArray:
    series = np.full((len(chains), max(map(len, chains))), np.nan)
    for row, chain in zip(series, chains, strict=True):
        row[: len(chain)] = list(map(value, chain))
    return xr.DataArray(series, dims=("chain", "draw"))


def _verdicts(chains: list[Chain], name: str) -> list[bool]:
    return [file.header[name] for chain in chains for file in chain if name in file.header]


def _has_failed(chains: list[Chain]) -> bool:
    if verdicts := _verdicts(chains, "failed"):
        return any(verdicts)
    if (failures := _verdicts(chains, "solver_failed")) and solves_fail_often(np.array(failures)):
        return True
    if "replicas" in (header := chains[0][0].header):
        return False
    accepted = _padded(chains, lambda file: file.header.get("acceptance"))
    plaquettes = _padded(chains, lambda file: file.plaquette)
    return has_failed(plaquettes, accepted if "acceptance" in header else None)


def _is_frozen(chains: list[Chain]) -> bool:
    """By the charges that were measured now, and by those of the run, which may differ."""
    if any(verdicts := _verdicts(chains, "frozen")):
        return True
    header = chains[0][0].header
    replicas, forgot = len(chains) * header.get("replicas", 0), bool(header.get("forgot_start"))

    def frozen_by(chains: list[Chain], charge: Callable[[File], float]) -> bool:
        def replica(file: File) -> int:
            return file.header.get("replica", 0)

        ordered = [sorted(chain, key=replica) for chain in chains]
        series = _padded(ordered, charge).assign_coords(drawn_from=_padded(ordered, replica))
        return judged_charge(series, replicas, forgot).frozen

    stated = [kept for chain in chains if (kept := [f for f in chain if "charge" in f.header])]
    if stated and not verdicts and frozen_by(stated, lambda file: file.header["charge"]):
        return True
    return frozen_by(chains, lambda file: file.entry["values"]["intQ"])
