"""The order of an ensemble's files in chains. Whatever is odd is named."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from l2hmc.analysis.spacing import closest_step, usual_step
from l2hmc.ensemble.finding import listed, pattern_of
from l2hmc.ensemble.measuring import Entry
from l2hmc.report.folders import natural_order

_SAME_NUMBER = 1e-6


class File(NamedTuple):
    path: Path
    entry: Entry
    trajectory: int | None = None

    @property
    def header(self) -> dict[str, Any]:
        return self.entry["metadata"]

    @property
    def plaquette(self) -> float:
        return self.entry["values"]["plaqs"]

    @property
    def source(self) -> tuple[str, str] | None:
        """The run and the sampler that made it, if it says so."""
        known = {"run", "sampler", "chain", "trajectory"} <= self.header.keys()
        return (self.header["run"], self.header["sampler"]) if known else None


Chain = list[File]


def into_chains(files: list[File]) -> list[list[File]]:
    """Names that differ only in their last varying number make a chain, which that number orders.

    The trajectory numbers of the headers come first, if the files have different ones. A file that
    states its run, sampler and chain is placed by those, whatever its name.
    """
    patterns = defaultdict(list)
    chains: dict[tuple[str, tuple[int, ...]], list[File]] = defaultdict(list)
    first_paths: dict[Any, str] = {}
    for file in files:
        if file.source:
            first = first_paths.setdefault(file.source, str(file.path))
            chains[first, (file.header["chain"],)].append(
                file._replace(trajectory=file.header["trajectory"])
            )
        else:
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
    stated: list[Any] = [file.header.get("trajectory") for file in chain]
    if None not in stated and len(set(stated)) > 1 and max(map(abs, stated)) < 2**62:
        chain = [file._replace(trajectory=n) for file, n in zip(chain, stated, strict=True)]
    if max(abs(file.trajectory or 0) for file in chain) >= 2**62:
        chain = sorted(chain, key=lambda file: file.trajectory or 0)
        return [file._replace(trajectory=None) for file in chain]
    return sorted(chain, key=lambda file: file.trajectory or 0)


def without_copies(chains: list[list[File]]) -> tuple[list[list[File]], list[str]]:
    """A configuration counts once, unless it follows itself in a chain, as after a rejection."""
    seen: dict[int, list[File]] = defaultdict(list)  # by their plaquette, in narrow bins
    kept: list[list[File]] = [[] for _ in chains]
    messages, repeats = [], []
    # Of two equal files, the one in the shorter chain is taken for the copy.
    for number in sorted(range(len(chains)), key=lambda n: -len(chains[n])):
        for file in chains[number]:
            place, before = round(file.plaquette / _SAME_NUMBER), kept[number][-1:]
            near = (other for step in (-1, 0, 1) for other in seen[place + step])
            same = next((other for other in near if _are_equal(file, other)), None)
            follows = before and file.trajectory not in (None, before[0].trajectory)
            follows = follows and _are_equal(file, before[0])
            if same and not follows:
                messages.append(f"duplicate: {file.path} is {same.path} again, and is left out")
                continue
            repeats += [file.path] * bool(same)
            seen[place] += [file] * (not same)
            kept[number].append(file)
    if repeats:
        messages.append(
            f"duplicates, which are kept: each of {listed(repeats)} repeats the file before it, "
            "as after a rejected trajectory"
        )
    return [chain for chain in kept if chain], messages


def _are_equal(first: File, second: File) -> bool:
    return np.allclose(first.entry["sample"], second.entry["sample"], rtol=0, atol=_SAME_NUMBER)


def irregularities(chains: list[Chain]) -> Iterator[str]:
    """Trajectory numbers that occur twice, gaps, and chains with different spacings."""
    numbered = [chain for chain in chains if chain[0].trajectory is not None]
    numbers = [np.array([file.trajectory for file in chain]) for chain in numbered]
    steps = list(map(usual_step, numbers))
    for chain, own, usual in zip(numbered, numbers, steps, strict=True):
        pairs = list(zip(pairwise(chain), np.diff(own), strict=True))
        if twice := [f"{a.path} and {b.path.name}" for (a, b), step in pairs if not step]:
            yield f"duplicate trajectory numbers, on different links: {listed(twice)}"
        if gaps := [f"{a.trajectory} and {b.trajectory}" for (a, b), n in pairs if 0 < n != usual]:
            yield (
                f"gaps in the chain of {chain[0].path}: its trajectories are {usual} apart, but "
                f"not between {listed(gaps)}. Autocorrelations go by trajectory number"
            )
    if len(spacings := sorted(set(steps) - {0})) > 1:
        yield (
            f"the chains are saved every {' or '.join(map(str, spacings))} trajectories. "
            "Autocorrelations go by trajectory number, and tau_int counts steps of "
            f"{closest_step(numbers)}"
        )
