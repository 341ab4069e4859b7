"""How threads share the rows of a pattern, when there are too few chains for all of them."""

import numpy as np

from l2hmc.kernels.stencil import Pattern

# Whole slices stay in the cache, so single strips must save at least this share of the time.
_LEAST_SAVING = 0.1

Stage = list[tuple[int, int]]  # stretches of rows that may run at once, by their start and stop


def stage_time(stage: Stage, units: int, threads: int) -> int:
    """The rows of the busiest thread."""
    return -(-len(stage) * units // threads) * max(stop - start for start, stop in stage)


def stages(pattern: Pattern, units: int, threads: int) -> list[Stage]:
    """The threads meet after each. `units` is the number of fields that they work on together."""
    runs, found = pattern.runs, list[Stage]()
    bounds = np.c_[runs["rows"].cumsum() - runs["rows"], runs["rows"].cumsum()]
    for phase in dict.fromkeys(runs["phase"].tolist()):
        own, rows = runs[runs["phase"] == phase], bounds[runs["phase"] == phase]
        slices = [rows[own["slice"] == t] for t in dict.fromkeys(own["slice"].tolist())]
        whole = [[(int(a[0, 0]), int(a[-1, 1])) for a in slices]]
        # The slice with the most strips has all colours, in their order.
        fullest = own[own["slice"] == np.bincount(own["slice"]).argmax()]["colour"].tolist()
        colours = dict.fromkeys(fullest) if {*fullest} == {*own["colour"].tolist()} else {}
        single = [[(a, b) for a, b in rows[own["colour"] == n].tolist()] for n in colours]
        slow, fast = (sum(stage_time(a, units, threads) for a in way) for way in (whole, single))
        found += single if 0 < fast < (1 - _LEAST_SAVING) * slow else whole
    return found


def shares(stage: Stage, units: int, threads: int) -> list[list[list[int]]]:
    """For each thread, its [unit, start, stop]. Stretches that follow each other are joined."""
    items = [[unit, *rows] for unit in range(units) for rows in stage]
    found: list[list[list[int]]] = [[] for _ in range(threads)]
    for number, item in enumerate(items):
        own = found[number * threads // len(items)]
        if own and own[-1][::2] == item[:2]:
            own[-1][2] = item[2]
        else:
            own.append(item)
    return found
