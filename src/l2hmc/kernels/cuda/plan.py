"""The launches that one call of a stencil becomes.

Where several rows of a pattern add to one entry, a thread for that entry gathers their terms in a
fixed order. Atomic sums would round differently in each run.
"""

from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from l2hmc.kernels.cuda import codegen
from l2hmc.kernels.cuda.arrays import DeviceArray, Memory
from l2hmc.kernels.recording import Routine, Slot, record
from l2hmc.kernels.stencil import MASK_BITS, STRIP, Pattern, zeros

# The entries within which alike lists are put side by side, so that a warp takes one branch.
_TILE = 48
_recorded = cache(record)


class Launch(NamedTuple):
    kernel: Any
    items: int
    table: DeviceArray | None = None
    lists: DeviceArray | None = None
    length: int = 0
    summed: int | None = None  # the field into whose strips it adds up the rows of a sum


@cache
def _row_source(routine: Routine, slots: tuple[Slot, ...]) -> str:
    return codegen.row_source(routine, _recorded(routine), slots)


@cache
def _gather_source(routine: Routine, slots: tuple[Slot, ...]) -> str:
    return codegen.gather_source(routine, _recorded(routine), slots)


def gathering_lists(entries: np.ndarray) -> np.ndarray | None:
    """The lists of `gather_source` for the `entries` [row, slot]. None: no entry repeats."""
    counts = np.bincount(entries.ravel())
    if counts.max() == 1:
        return None
    slots, terms = entries.shape[1], np.arange(entries.size)
    lists = np.full((len(counts), counts.max()), -1, np.int32)
    lists[np.arange(counts.max()) < counts[:, None]] = np.lexsort((terms % slots, entries.ravel()))
    order = np.lexsort((*(lists % slots).T, np.arange(len(counts)) // _TILE))
    return np.c_[order, lists[order]].astype(np.int32)


class Planner:
    """It keeps each pattern's tables on the device."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.steps, self.total = cache(self._steps), cache(self._total)
        self._table = cache(lambda pattern: memory.holding(pattern.table))
        self._lists = cache(self._gathering)

    def _gathering(
        self, pattern: Pattern, columns: tuple[int, ...]
    ) -> tuple[DeviceArray, int, int] | None:
        lists = gathering_lists(pattern.table[:, columns] >> MASK_BITS)
        return None if lists is None else (self._memory.holding(lists), len(lists), lists.shape[1])

    def _total(self, shape: tuple[int, ...], over_lanes: bool) -> list[Launch]:
        strips, width, lanes = shape
        routine = Routine(zeros(width), 0, self._memory.dtype.name, lanes=lanes)
        sources = codegen.total_sources(routine, width, over_lanes)
        return [Launch(self._memory.gpu.kernel(source), width, length=strips) for source in sources]

    def _steps(self, routine: Routine, pattern: Pattern) -> list[Launch]:
        """The steps that gather come first, because the next may overwrite what they read."""
        kernel, table, rows = self._memory.gpu.kernel, self._table(pattern), len(pattern.table)
        written = sorted(_recorded(routine).writes)
        sums = tuple(slot for slot in written if slot.column == STRIP)
        steps, direct = [], tuple[Slot, ...]()
        for _, group in groupby((s for s in written if s not in sums), lambda slot: slot.field):
            slots = tuple(group)
            if found := self._lists(pattern, tuple(slot.column for slot in slots)):
                lists, entries, length = found
                source = _gather_source(routine, slots)
                steps.append(Launch(kernel(source), entries, table, lists, length))
            else:
                direct += slots
        if direct or sums:
            steps.append(Launch(kernel(_row_source(routine, direct + sums)), rows, table))
        for field, _, width in sums:
            adding = kernel(codegen.strip_sum_source(routine, width))
            steps.append(
                Launch(adding, pattern.strips * width, table, None, rows // pattern.strips, field)
            )
        return steps
