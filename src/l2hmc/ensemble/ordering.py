"""Which files make up the ensemble, and their order in chains. Whatever is odd is named."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from l2hmc.ensemble.measuring import Entry
from l2hmc.errors import StorageError
from l2hmc.report.folders import natural_order
from l2hmc.storage.files import explained
from l2hmc.storage.folder import RunFolder

MAX_FILES = 10**6
_GAUGE_SUFFIXES = (".nersc", ".ildg", ".scidac", ".lime", ".milc", ".openqcd", ".hirep", ".h5")
_MOST_NAMED = 10
_SAME_NUMBER = 1e-6


class File(NamedTuple):
    path: Path
    entry: Entry
    trajectory: int | None = None


def listed(names: Iterable[Any]) -> str:
    texts = list(map(str, names))
    more = f" and {len(texts) - _MOST_NAMED} more" * (len(texts) > _MOST_NAMED)
    return ", ".join(texts[:_MOST_NAMED]) + more


def find_files(paths: Sequence[Path], output: Path) -> dict[Path, bool]:
    """Each file, and whether it was named itself. Of a run folder only the gauge files count."""
    found: dict[Path, tuple[Path, bool]] = {}
    for path in paths:
        with explained("read", path):
            path.stat()
            for file in _files_in(path, output.resolve()) if path.is_dir() else [path]:
                found.setdefault(file.resolve(), (file, file == path))
                if len(found) > MAX_FILES:
                    raise StorageError(f"there are more than {MAX_FILES} files")
    return dict(sorted(found.values(), key=lambda pair: natural_order(str(pair[0]))))


def _files_in(top: Path, output: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for name, folders, files in os.walk(top, onerror=refuse):
        folder = Path(name)
        folders[:] = [f for f in folders if f[0] != "." and (folder / f).resolve() != output]
        if "history.h5" in files:
            folders[:] = ["gauge"] * ("gauge" in folders)
        elif RunFolder(folder).progress.exists():
            folders[:] = [
                f for f in folders if (folder / f / "history.h5").exists() and "-earlier-" not in f
            ]
        else:
            yield from (folder / file for file in files if not file.startswith("."))


def pattern_of(path: Path) -> tuple[str, list[int]]:
    """A file's path with # for each number in its name, and those numbers."""
    name = path.stem if path.suffix.lower() in _GAUGE_SUFFIXES else path.name
    return str(path.parent / re.sub(r"\d+", "#", name)), list(map(int, re.findall(r"\d+", name)))


def looks_like_gauge_file(path: Path, good_patterns: set[str]) -> bool:
    """Whether its name says so, as that of a damaged one still does, and that of a log does not."""
    return path.suffix.lower() in _GAUGE_SUFFIXES or pattern_of(path)[0] in good_patterns


def one_theory(files: list[File]) -> tuple[list[File], list[str]]:
    """The files with the most common volume and couplings, and a message on each other kind."""
    messages = []
    for name in ("latvolume", "beta", "c1"):

        def value(file: File, name: str = name) -> str | None:
            found = (file.entry["metadata"] | file.entry).get(name)
            return "x".join(map(str, found)) if name == "latvolume" else found and f"{found:.7g}"

        kinds = Counter(kind for file in files if (kind := value(file)) is not None)
        if len(kinds) < 2:
            continue
        usual, *others = (kind for kind, _ in kinds.most_common())
        for kind in others:
            names = listed(file.path for file in files if value(file) == kind)
            label = {"latvolume": "volume"}.get(name, name)
            messages.append(
                f"mixed {label}s: {names} with {kind}, left out beside those with {usual}"
            )
        files = [file for file in files if value(file) in (usual, None)]
    return files, messages


def into_chains(files: list[File]) -> list[list[File]]:
    """Names that differ only in their last varying number make a chain, which that number orders.

    The trajectory numbers of the headers come first, if the files have different ones.
    """
    patterns = defaultdict(list)
    chains: dict[tuple[str, tuple[int, ...]], list[File]] = defaultdict(list)
    for file in files:
        pattern, numbers = pattern_of(file.path)
        patterns[pattern].append((file, numbers))
    for pattern, members in patterns.items():
        columns = list(zip(*(numbers for _, numbers in members), strict=True))
        varying = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        place = 1 if Path(pattern).name == "chain#-#" else max(varying, default=None)
        for file, numbers in members:
            if place is None:  # names that follow no pattern make one chain in each folder
                chains[str(file.path.parent), ()].append(file)
            else:
                others = (*numbers[:place], *numbers[place + 1 :])
                chains[pattern, others].append(file._replace(trajectory=numbers[place]))
    order = sorted(chains, key=lambda key: (natural_order(key[0]), key[1]))
    return [_by_trajectory(chains[key]) for key in order]


def _by_trajectory(chain: list[File]) -> list[File]:
    stated = [file.entry["metadata"].get("trajectory") for file in chain]
    if None not in stated and len(set(stated)) > 1 and max(map(abs, stated)) < 2**62:
        chain = [file._replace(trajectory=n) for file, n in zip(chain, stated, strict=True)]
    return sorted(chain, key=lambda file: file.trajectory or 0)


def without_copies(chains: list[list[File]]) -> tuple[list[list[File]], list[str]]:
    """A configuration counts once, unless it follows itself in a chain, as after a rejection."""
    seen: dict[int, list[File]] = defaultdict(list)  # by their plaquette, in narrow bins
    kept: list[list[File]] = [[] for _ in chains]
    messages, repeats = [], []
    # Of two equal files, the one in the shorter chain is taken for the copy.
    for number in sorted(range(len(chains)), key=lambda n: -len(chains[n])):
        for file in chains[number]:
            place, before = round(file.entry["values"]["plaqs"] / _SAME_NUMBER), kept[number][-1:]
            near = (other for step in (-1, 0, 1) for other in seen[place + step])
            same = [other for other in near if _are_equal(file, other)]
            follows = (
                before and before[0] in same and file.trajectory not in (None, before[0].trajectory)
            )
            if same and not follows:
                messages.append(f"duplicate: {file.path} is {same[0].path} again, and is left out")
                continue
            repeats += [file.path] * bool(same)
            seen[place].append(file)
            kept[number].append(file)
    if repeats:
        messages.append(
            f"duplicates, which are kept: each of {listed(repeats)} repeats the file before it, "
            "as after a rejected trajectory"
        )
    return [chain for chain in kept if chain], messages


def _are_equal(first: File, second: File) -> bool:
    return np.allclose(first.entry["sample"], second.entry["sample"], rtol=0, atol=_SAME_NUMBER)


def irregularities(chain: list[File]) -> Iterator[str]:
    """Trajectory numbers that occur twice, and steps beyond the usual one."""
    pairs = [
        (a, b, b.trajectory - a.trajectory)
        for a, b in pairwise(chain)
        if a.trajectory is not None and b.trajectory is not None
    ]
    counts = Counter(step for _, _, step in pairs if step)
    usual = min(counts, key=lambda step: (-counts[step], step), default=0)
    if twice := [f"{a.path} and {b.path.name}" for a, b, step in pairs if not step]:
        yield f"duplicate trajectory numbers, on different links: {listed(twice)}"
    if gaps := [
        f"{a.trajectory} and {b.trajectory}" for a, b, step in pairs if step not in (0, usual)
    ]:
        yield (
            f"gaps in the chain of {chain[0].path}: its trajectories are {usual} apart, but not "
            f"between {listed(gaps)}. tau_int counts files, as if they were evenly spaced"
        )
