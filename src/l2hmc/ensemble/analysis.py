"""The analysis of an ensemble of gauge files, from finding them to the run folder."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from l2hmc.configs.schema.defaults import defaults
from l2hmc.countdown import Countdown
from l2hmc.ensemble import finding, ordering, sources, theory
from l2hmc.ensemble.earlier import SAMPLER, EarlierFiles, stored_keys
from l2hmc.ensemble.finding import listed
from l2hmc.ensemble.measuring import Failure, Keys, Measured, Workers, loop_keys
from l2hmc.ensemble.ordering import Chain, File
from l2hmc.errors import ConfigError, StorageError
from l2hmc.gauge import UnknownFormat, read_gauge
from l2hmc.groups import GROUPS, Group
from l2hmc.lattice.exact import known_results
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.static_loops import LoopSettings
from l2hmc.observables.flow_scales import PILOT_FIELDS, common_flow_time
from l2hmc.ops.numpy import NumpyOps
from l2hmc.report.run import Run
from l2hmc.storage.columns import Row
from l2hmc.storage.folder import RunFolder, write_record
from l2hmc.storage.gauge.field import QUARK_ENTRIES
from l2hmc.storage.history import as_dataset, write_history
from l2hmc.storage.limits import memory_limit
from l2hmc.storage.provenance import record_start

_SMEARING = "wilson_loops.smearing"
_USUAL_KEYS: Keys = {
    "flow.time": "scales",
    "flow.step": 0.1,
    "observables": ["improved_charge", "plaquette_energy"],
    "latvolume": None,
}
# A worker needs eight copies of the links in double precision, and a file may hold a third of one.
# Quarks double that.
_MEMORY_OVER_FILE_SIZE = 24
_PROGRESS_LINES = 10


class Outcome(NamedTuple):
    run: Run
    left_out: list[str]  # a message on each damaged file, and on each kind that does not belong


def analyse(paths: Sequence[Path], output: Path, given: Keys, cores: int) -> Outcome:
    """Keys that are not `given` are those of an earlier analysis in `output`, if any."""
    (found, notices), folder = finding.find_files(paths), RunFolder(output)
    if not found:
        raise StorageError(f"there is no gauge file in {listed(paths)}")
    largest = max((path.stat().st_size for path in found if path.exists()), default=0)
    with folder.locked():
        keys, from_scales = _settled_keys(folder, given)
        needed = _MEMORY_OVER_FILE_SIZE * largest * (1 + ("mesons" in keys["observables"]))
        count = max(min(cores, memory_limit() // (needed + 1)), 1)
        labels = {name: keys.pop(name, None) for name in ("name", "c1")}  # they change no value
        cache_path = output / SAMPLER / "measured.jsonl"
        earlier = EarlierFiles(folder, Measured(cache_path, {}))
        earlier.refuse_others(found, keys["latvolume"])
        if "mesons" in keys["observables"]:
            keys = _meson_keys(keys, found)
        if keys["flow.time"] == "scales":
            keys["flow.time"], from_scales = _pilot(Workers(keys, count), list(found)), True

        @cache
        def store_keys() -> None:
            write_record(
                output / "analysis.json", {"keys": keys | labels, "from_scales": from_scales}
            )

        workers = Workers(keys, count)
        files, left_out, said = _measure(workers, found, Measured(cache_path, keys), store_keys)
        if not files:
            raise StorageError("\n".join(["no file could be measured", *left_out, *said]))
        pooled = _pooled(sources.with_their_runs(files), earlier)
        left_out += pooled.left_out
        if not pooled.chains:
            raise StorageError("\n".join(["no file gives an estimate", *left_out]))
        store_keys()
        group = GROUPS[pooled.chains[0][0].entry["group"]]
        notices = [*left_out, *notices, *said, *pooled.notices, *_idle_keys(given, keys, group)]
        record = _write_history(folder, pooled.chains, workers, keys, labels["c1"], notices)
        record["stages"][SAMPLER]["frozen"] = pooled.frozen
        write_record(folder.progress, record := record | {"name": labels["name"]})
        record_start(folder)
        run = Run(output, record)
        run.save_results()
    return Outcome(run, left_out)


def _settled_keys(folder: RunFolder, given: Keys) -> tuple[Keys, bool]:
    """The keys, and whether their flow time was found from the scales."""
    stored, from_scales = stored_keys(folder)
    if from_scales and given.get("flow.time") == "scales":  # another time would measure all again
        given = given | {"flow.time": stored["flow.time"]}
    keys = _USUAL_KEYS | stored | given
    keys["observables"] = sorted(
        {*keys["observables"], *_USUAL_KEYS["observables"], *stored.get("observables", ())}
    )
    if "wilson_loops" not in stored.get("observables", ()) and _SMEARING not in given:
        keys[_SMEARING] = loop_keys({}).smearing if "wilson_loops" in keys["observables"] else None
    if "wilson_loops" in keys["observables"]:
        keys.setdefault("wilson_loops.off_axis", defaults()["wilson_loops.off_axis"])
    if "glueballs" in keys["observables"]:
        keys.setdefault("glueballs.steps", list(defaults()["glueballs.steps"]))
    if any(key.startswith("wilson_loops.") for key in given):
        loop_keys(keys).refuse_roughening()
    return keys, from_scales and keys["flow.time"] == stored.get("flow.time")


def _meson_keys(keys: Keys, paths: Iterable[Path]) -> Keys:
    """The keys of the valence quarks that are not given are those of the first file's own."""
    header: dict[str, Any] = {}
    for path in paths:
        with suppress(StorageError):
            header = read_gauge(path, keys["latvolume"]).metadata
            break
    if "mesons.kappa" not in keys and "kappa" not in header:
        raise ConfigError("mesons need --kappa, because the files state no dynamical quarks")
    usual = {"mesons.kappa": [header.get("kappa")], "mesons.csw": header.get("csw", 0.0)}
    usual["quarks.boundary"] = header.get("quark_boundary", defaults()["quarks.boundary"])
    return usual | {"mesons.sources": defaults()["mesons.sources"]} | keys


def _pooled(files: list[File], earlier: EarlierFiles) -> sources.Judged:
    """The chains that may be pooled."""
    files, mixed = theory.one_theory(files, lambda file: earlier.include(file.plaquette))
    judged = sources.judged(ordering.into_chains(files))
    if not judged.chains:
        return judged._replace(left_out=[*mixed, *judged.left_out])
    chains, copies = ordering.without_copies(judged.chains)
    chains, far, unstated = theory.without_strangers(chains)
    kept = sources.judged(chains)
    notices = [*copies, *unstated, *kept.notices, *ordering.irregularities(kept.chains)]
    return kept._replace(left_out=[*mixed, *judged.left_out, *far, *kept.left_out], notices=notices)


def _idle_keys(given: Keys, keys: Keys, group: Group) -> Iterable[str]:
    smearing = ("wilson_loops.smearing", "wilson_loops.steps", "wilson_loops.weight")
    if group.abelian and {"flow.time", "flow.step", *smearing} & given.keys():
        yield f"the files hold {group.title}, so the flow and the smearing have no effect"
    elif set(smearing[1:]) & given.keys() and not keys.get(smearing[0]):
        yield "the steps and the weight of the smearing have no effect with --smearing none"


def _pilot(workers: Workers, paths: list[Path]) -> float:
    """The flow time that reaches t0 and w0, from a few files spread over the ensemble."""
    stride, found, failures = max(len(paths) // PILOT_FIELDS, 1), [], []
    for first in range(stride):
        chosen = paths[first::stride]
        results = list(
            _shown(workers.each(workers.time_of_scales, chosen), "flowed", len(chosen), 0)
        )
        failures += [result for result in results if isinstance(result, Failure)]
        if found := [result for result in results if not isinstance(result, Failure)]:
            break
    if not found:
        raise StorageError("\n".join(str(failure.error) for failure in failures[:_PROGRESS_LINES]))
    group, shape = usual = mode(kind for kind, _ in found)
    time = common_flow_time([t for kind, t in found if kind == usual], shape, workers.flow_step)
    if not group.abelian:
        print(f"The flow runs to t = {time:g}, to reach t0 and w0.", file=sys.stderr)
    return time


def _shown(results: Iterable[Any], verb: str, total: int, fewest_lines: int) -> Iterator[Any]:
    """Shows the progress: as a bar on a terminal, and else in lines."""
    console, countdown = Console(stderr=True), Countdown(verb)
    if console.is_terminal:
        yield from track(results, verb, total, console=console)
        return
    for done, result in enumerate(results, 1):
        yield result
        if countdown.is_due() or (fewest_lines and done % math.ceil(total / fewest_lines) == 0):
            print(f"{verb} {done}/{total}, {countdown.time_left(done, total)}", file=sys.stderr)


def _measure(
    workers: Workers,
    found: dict[Path, bool],
    measured: Measured,
    before_writing: Callable[[], None],
) -> tuple[list[File], list[str], list[str]]:
    """The good files, a message on each damaged one, and the notices."""
    new, failures = [path for path in found if not measured.get(path)], []
    print(f"{len(new)} files to measure, {len(found) - len(new)} measured before.", file=sys.stderr)
    for result in _shown(workers.each(workers.measure, new), "measured", len(new), _PROGRESS_LINES):
        if isinstance(result, Failure):
            failures.append(result)
        else:
            before_writing()
            measured.add(result)
    files = [File(path, entry) for path in found if (entry := measured.get(path))]
    patterns = {finding.pattern_of(file.path)[0] for file in files}
    foreign = {
        path: error
        for path, error in failures
        if isinstance(error, UnknownFormat)
        and not (found[path] or finding.looks_like_gauge_file(path, patterns))
    }
    said = Counter(notice for file in files for notice in file.entry["notices"])
    notices = [f"of {count} files, each: {notice}" for notice, count in said.items()]
    notices += [f"these are no gauge files, and are passed over: {listed(foreign)}"] * bool(foreign)
    return files, [f"left out: {error}" for path, error in failures if path not in foreign], notices


def _write_history(
    folder: RunFolder,
    chains: list[Chain],
    workers: Workers,
    keys: Keys,
    given_c1: float | None,
    notices: list[str],
) -> dict[str, Any]:
    """Returns the content of progress.json. Shorter chains are padded with NaN."""
    shape, first = chains[0][0].entry["latvolume"], chains[0][0].entry["values"]
    group, draws = GROUPS[chains[0][0].entry["group"]], max(map(len, chains))
    boundary = chains[0][0].entry["boundary"]
    measurer = workers.tools(Lattice(NumpyOps(), group, tuple(shape), is_open=boundary == "open"))
    # An earlier release may have measured fewer columns of some files.
    common = set(first).intersection(*(file.entry["values"] for chain in chains for file in chain))
    first = {name: a for name, a in first.items() if name in common}
    columns = measurer.sampled_columns
    nothing = {name: np.full(np.shape(value), np.nan) for name, value in first.items()}

    def padded(label: Callable[[File], Any], padding: Any) -> list[list[Any]]:
        return [[*map(label, chain), *[padding] * (draws - len(chain))] for chain in chains]

    rows: list[Row] = [
        {name: np.stack([values[name] for values in draw], -1) for name in first}
        for draw in zip(*padded(lambda file: file.entry["values"], nothing), strict=True)
    ]
    metadata = {k: a for chain in chains for file in chain for k, a in file.header.items()}
    beta, attrs = metadata.get("beta"), {"group": group.name, "latvolume": np.array(shape)}
    quarks = {name: metadata[name] for name in QUARK_ENTRIES if name in metadata}
    quarks = {"flavours": 2} | quarks if "kappa" in quarks else {}
    attrs |= quarks | measurer.attrs | ({"boundary": boundary} if boundary == "open" else {})
    numbers = {file.path: number for number, chain in enumerate(chains) for file in chain}
    labels = {
        "chain_of_file": padded(lambda file: numbers[file.path], -1),
        "trajectory": padded(lambda file: -1 if file.trajectory is None else file.trajectory, -1),
        "file": padded(lambda file: str(file.path).encode(errors="backslashreplace").decode(), ""),
    }
    if "replica" in metadata:
        labels["replica_of_file"] = padded(lambda file: file.header.get("replica", 0), -1)
    history = as_dataset(columns, rows, attrs | ({} if beta is None else {"beta": beta}))
    history = history.assign_coords({name: (("chain", "draw"), a) for name, a in labels.items()})
    write_history(folder.history(SAMPLER), history)

    c1 = metadata.get("c1", given_c1)
    if given_c1 not in (None, c1):
        notices.append(f"--c1 {given_c1:g} has no effect, because the files state c1 = {c1:g}")
    if c1 is None and not group.abelian and "wilson_loops" in columns:
        notices.append("the files state no c1, so the potential is fitted as Wilson's: give --c1")
    own_action = {"action_terms": "custom"} if metadata.get("action") == "custom" else {}
    exact: dict[str, Any] = {}
    if group.abelian and beta is not None and 0 <= beta <= 1e4 and not (own_action or quarks):
        sizes = LoopSettings(**loop_keys(keys).to_dict()).sizes(shape)
        loops = sizes if "wilson_loops" in columns else None
        exact = known_results(beta, shape, boundary == "open", loops)
    stage = {"step": draws, "total": draws, "rows": draws, "seconds": None, "force_evals": 0}
    return {
        **{
            "group": group.name,
            "latvolume": shape,
            "boundary": boundary,
            "beta": beta,
            "framework": None,
            "network": None,
        },
        **{"exact": exact, "skipped_steps": 0, "notices": notices},
        "keys": keys | {"c1": c1} | own_action,
        "quarks": quarks,
        "is_wilson": c1 == 0 and not (own_action or quarks),
        "effective_c1": metadata.get("effective_c1", c1 or 0.0),
        "stages": {
            "train": {"step": 0, "total": 0, "rows": 0, "seconds": 0.0},
            SAMPLER: stage | {"label": SAMPLER, "tabled": {}},
        },
    }
