"""The analysis of an ensemble of gauge files, from finding them to the run folder."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from l2hmc.analysis.run import Run
from l2hmc.ensemble import ordering
from l2hmc.ensemble.measuring import (
    Failure,
    Keys,
    Measured,
    Workers,
    group_of,
    loop_keys,
)
from l2hmc.ensemble.ordering import File, listed
from l2hmc.errors import StorageError
from l2hmc.gauge import UnknownFormat
from l2hmc.lattice.u1.exact import known_loops, known_values
from l2hmc.observables.flow_scales import PILOT_FIELDS, common_flow_time
from l2hmc.observables.wilson_loops import LoopSettings
from l2hmc.runs.provenance import record_start
from l2hmc.storage.columns import Row
from l2hmc.storage.folder import RunFolder, read_record, write_record
from l2hmc.storage.history import as_dataset, write_history
from l2hmc.storage.limits import memory_limit

SAMPLER = "files"
_USUAL_KEYS: Keys = {
    "flow.time": "scales",
    "flow.step": 0.1,
    "observables": ["improved_charge", "plaquette_energy"],
    "latvolume": None,
}
# A worker needs eight copies of the links in double precision, and a file may hold a third of one.
_MEMORY_OVER_FILE_SIZE = 24
_PROGRESS_LINES = 10


class Outcome(NamedTuple):
    run: Run
    left_out: list[str]  # a message on each damaged file, and on each kind that does not belong


def analyse(paths: Sequence[Path], output: Path, given: Keys, cores: int) -> Outcome:
    """Keys that are not `given` are those of an earlier analysis in `output`, if any."""
    found, folder = ordering.find_files(paths, output), RunFolder(output)
    if not found:
        raise StorageError(f"there is no gauge file in {listed(paths)}")
    largest = max((path.stat().st_size for path in found if path.exists()), default=0)
    count = max(min(cores, memory_limit() // (_MEMORY_OVER_FILE_SIZE * largest + 1)), 1)
    stored, from_scales = _stored_keys(folder)
    if from_scales and given.get("flow.time") == "scales":  # another time would measure all again
        given = given | {"flow.time": stored["flow.time"]}
    keys = _USUAL_KEYS | stored | given
    keys["observables"] = sorted(
        {*keys["observables"], *_USUAL_KEYS["observables"], *stored.get("observables", ())}
    )
    loop_keys(keys)  # refuses bad ones at once
    name = keys.pop("name", None)
    with folder.locked():
        from_scales &= keys["flow.time"] == stored.get("flow.time")
        if keys["flow.time"] == "scales":
            from_scales = True
            keys["flow.time"] = _pilot(Workers(keys, count), list(found))
        write_record(
            output / "analysis.json", {"keys": keys | {"name": name}, "from_scales": from_scales}
        )
        workers = Workers(keys, count)
        files, left_out, notices = _measure(
            workers, found, Measured(output / SAMPLER / "measured.jsonl", keys)
        )
        if not files:
            raise StorageError("\n".join(["no file could be measured", *left_out, *notices]))
        files, mixed = ordering.one_theory(files)
        chains, copies = ordering.without_copies(ordering.into_chains(files))
        notices += [*copies, *(line for chain in chains for line in ordering.irregularities(chain))]
        notices += _idle_keys(given, keys, group_of(files[0].entry["latvolume"]))
        record = _write_history(folder, chains, workers, keys, [*left_out, *mixed, *notices])
        write_record(folder.progress, record := record | {"name": name})
        record_start(folder)
        run = Run(output, record)
        run.save_results()
    return Outcome(run, left_out + mixed)


def _stored_keys(folder: RunFolder) -> tuple[Keys, bool]:
    """The keys of the earlier analysis, and whether its flow time was found from the scales."""
    if (path := folder.path / "analysis.json").exists():
        record = read_record(path)
        return record["keys"], record["from_scales"]
    if taken := folder.results([SAMPLER]):
        raise StorageError(f"{taken[0]} belongs to a run: choose another folder for the analysis")
    return {}, False


def _idle_keys(given: Keys, keys: Keys, group: str) -> Iterable[str]:
    smearing = ("wilson_loops.smearing", "wilson_loops.steps", "wilson_loops.weight")
    if group == "U1" and {"flow.time", "flow.step", *smearing} & given.keys():
        yield "the files hold U(1), so the flow and the smearing have no effect"
    elif set(smearing[1:]) & given.keys() and not keys.get(smearing[0]):
        yield "the steps and the weight of the smearing have no effect without --smearing"


def _pilot(workers: Workers, paths: list[Path]) -> float:
    """The flow time that reaches t0 and w0, from a few files spread over the ensemble."""
    stride, found, failures = max(len(paths) // PILOT_FIELDS, 1), [], []
    for first in range(stride):
        results = list(workers.each(workers.time_of_scales, paths[first::stride]))
        failures += [result for result in results if isinstance(result, Failure)]
        if found := [result for result in results if not isinstance(result, Failure)]:
            break
    if not found:
        raise StorageError("\n".join(str(failure.error) for failure in failures[:_PROGRESS_LINES]))
    ((shape, _),) = Counter(shape for shape, _ in found).most_common(1)
    time = common_flow_time([t for own, t in found if own == shape], shape, workers.flow_step)
    if group_of(shape) == "SU3":
        print(f"The flow runs to t = {time:g}, to reach t0 and w0.", file=sys.stderr)
    return time


def _measure(
    workers: Workers, found: dict[Path, bool], measured: Measured
) -> tuple[list[File], list[str], list[str]]:
    """The good files, a message on each damaged one, and the notices."""
    new, failures, console = (
        [path for path in found if not measured.get(path)],
        [],
        Console(stderr=True),
    )
    print(f"{len(new)} files to measure, {len(found) - len(new)} measured before.", file=sys.stderr)
    results = workers.each(workers.measure, new)
    with measured.appending() as add:
        shown = track(
            results, "measuring", len(new), console=console, disable=not console.is_terminal
        )
        for done, result in enumerate(shown, 1):
            if isinstance(result, Failure):
                failures.append(result)
            else:
                add(result)
            if not console.is_terminal and done % math.ceil(len(new) / _PROGRESS_LINES) == 0:
                print(f"measured {done}/{len(new)}", file=sys.stderr)
    files = [File(path, entry) for path in found if (entry := measured.get(path))]
    patterns = {ordering.pattern_of(file.path)[0] for file in files}
    foreign = [
        path
        for path, error in failures
        if isinstance(error, UnknownFormat)
        and not (found[path] or ordering.looks_like_gauge_file(path, patterns))
    ]
    said = Counter(notice for file in files for notice in file.entry["notices"])
    notices = [f"of {count} files, each: {notice}" for notice, count in said.items()]
    notices += [f"these are no gauge files, and are passed over: {listed(foreign)}"] * bool(foreign)
    return files, [f"left out: {error}" for path, error in failures if path not in foreign], notices


def _write_history(
    folder: RunFolder, chains: list[list[File]], workers: Workers, keys: Keys, notices: list[str]
) -> dict[str, Any]:
    """Returns the content of progress.json."""
    streams = [[number] * len(chain) for number, chain in enumerate(chains)]
    if len(set(map(len, chains))) > 1:
        lengths = listed(map(len, chains))
        notices.append(f"the chains have {lengths} files, so the history joins them end to end")
        chains, streams = [[f for c in chains for f in c]], [[n for s in streams for n in s]]
    shape = chains[0][0].entry["latvolume"]
    group, draws = group_of(shape), len(chains[0])
    links = np.broadcast_to(0.0, (1, len(shape), *shape, *(3, 3)[: len(shape) - 2]))
    columns = workers.tools(links)[1].columns
    rows: list[Row] = [
        {
            name: np.stack([f.entry["values"][name] for f in draw], -1)
            for name in draw[0].entry["values"]
        }
        for draw in zip(*chains, strict=True)
    ]
    metadata = {
        k: a for chain in chains for file in chain for k, a in file.entry["metadata"].items()
    }
    beta, attrs = metadata.get("beta"), {"group": group, "latvolume": np.array(shape)}
    labels = {
        "chain_of_file": streams,
        "trajectory": [[-1 if f.trajectory is None else f.trajectory for f in c] for c in chains],
        "file": [
            [str(f.path).encode(errors="backslashreplace").decode() for f in c] for c in chains
        ],
    }
    history = as_dataset(columns, rows, attrs | ({} if beta is None else {"beta": beta}))
    history = history.assign_coords({name: (("chain", "draw"), a) for name, a in labels.items()})
    write_history(folder.history(SAMPLER), history)

    own_action = {"action_terms": "custom"} if metadata.get("action") == "custom" else {}
    exact: dict[str, Any] = {}
    if group == "U1" and beta is not None and 0 <= beta <= 1e4 and not own_action:
        exact = known_values(beta, math.prod(shape))
        if "wilson_loops" in columns:
            exact |= known_loops(
                beta, math.prod(shape), LoopSettings(**loop_keys(keys).to_dict()).sizes(shape)
            )
    stage = {"step": draws, "total": draws, "rows": draws, "seconds": None, "force_evals": 0}
    return {
        **{"group": group, "latvolume": shape, "beta": beta, "framework": None, "network": None},
        **{"exact": exact, "skipped_steps": 0, "notices": notices},
        "keys": keys | {"c1": metadata.get("c1")} | own_action,
        "stages": {
            "train": {"step": 0, "total": 0, "rows": 0, "seconds": 0.0},
            SAMPLER: stage | {"label": SAMPLER, "tabled": {}},
        },
    }
