"""Kernel calls that are listed once, and then run on any arrays of the same shapes.

A unit is one vector of lanes of one member of the batch. Each thread takes whole units, which stay
in its cache. The units left over are shared by slices or strips. No sum changes its order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.compiled import Call
from l2hmc.kernels.cpu.codegen import HEADER_WORDS
from l2hmc.kernels.cpu.sharing import shares, stages
from l2hmc.kernels.cpu.threads import BARRIER_WORDS, barrier_words, execute

# A thread finishes this many operations in the time that another takes to wake up.
_WORK_WORTH_A_THREAD = 1.5e6
# With less in each call, threads spend more on barriers and on each other's slices than they save.
_WORK_WORTH_A_BARRIER, _FEWEST_SLICES_A_THREAD = 20_000, 3
_BARRIERS_FOR_STRIPS = 8  # a thread with less than those slices needs this many times the work
# About a second of work. Python answers a signal only between two trips.
_MOST_WORK_A_TRIP = 4e9


class Kernel(NamedTuple):
    address: int
    lanes: int  # of its vectors
    operations: int  # in one row


class _Share(NamedTuple):
    """One thread's part of the units that all threads share, call after call."""

    words: np.ndarray  # [part, word]; a barrier is all zeros
    starts: np.ndarray  # the first part of each call, and then the number of parts


class Program:
    """The fields of the calls that are among the `arguments` are replaced in each `run`."""

    def __init__(self, calls: Sequence[Call], arguments: Sequence[np.ndarray] = ()) -> None:
        width = max(HEADER_WORDS + max(len(call.fields) for call in calls), BARRIER_WORDS)
        words, by_batch, by_vector = np.zeros((3, len(calls), width), np.int64)
        self.calls = len(calls)
        self._owners = np.full(words.shape, len(arguments))
        numbers = {id(argument): number for number, argument in enumerate(arguments)}
        self.patterns, self._own_fields = [call.pattern for call in calls], []
        for n, (kernel, pattern, fields) in enumerate(calls):
            words[n, :HEADER_WORDS] = kernel.address, pattern.table.ctypes.data, len(pattern.table)
            for word, field in enumerate(fields, HEADER_WORDS):
                if id(field) in numbers:
                    self._owners[n, word] = numbers[id(field)]
                else:
                    words[n, word] = field.ctypes.data
                    self._own_fields.append(field)
                by_batch[n, word] = field.strides[0] * (len(field) > 1)
                by_vector[n, word] = kernel.lanes * field.itemsize
        batch = max(len(field) for call in calls for field in call.fields)
        vectors = calls[0].fields[0].shape[-1] // calls[0].kernel.lanes
        members, chunks = np.divmod(np.arange(batch * vectors)[:, None, None], vectors)
        self._words = words + members * by_batch + chunks * by_vector  # [unit, call, word]
        work = [call.kernel.operations * len(call.pattern.table) for call in calls]
        self._work = len(self._words) * np.array(work)
        self._whole_work = len(self._words) * sum(work)
        self._shares: dict[int, list[_Share]] = {}

    def useful_threads(self) -> int:
        """For many short calls: as many as get a unit each, or else enough slices and work."""
        units, runs = len(self._words), max((a.runs for a in self.patterns), key=len)
        by_work = self._whole_work // (self.calls * _WORK_WORTH_A_BARRIER)
        by_slices = units * len(np.unique(runs["slice"])) // _FEWEST_SLICES_A_THREAD
        by_strips = min(units * len(runs), by_work // _BARRIERS_FOR_STRIPS)
        return max(units, min(by_slices, by_work), by_strips)

    def bound(self, threads: int, arguments: Sequence[np.ndarray]) -> Callable[[], None]:
        """`run` on these arguments. It is quicker to repeat."""
        most = _MOST_WORK_A_TRIP if threads == 1 else 2 * _WORK_WORTH_A_THREAD
        if self._whole_work >= most:
            return partial(self.run, threads, arguments, np.ones((1, self.calls)))
        words = self._words + self._addresses(arguments)
        return partial(execute, [words.reshape(-1, words.shape[2])])

    def _addresses(self, arguments: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([a.ctypes.data for a in arguments] + [0])[self._owners]

    def run(
        self, threads: int, arguments: Sequence[np.ndarray] = (), active: np.ndarray | None = None
    ) -> None:
        """As `Kernels.run_rows`."""
        if active is None:
            return self.bound(threads, arguments)()
        addresses, (rows, calls) = self._addresses(arguments), np.nonzero(active)
        by_row = np.array([a.strides[0] * (a.ndim == 5) for a in arguments] + [0])[self._owners]
        offsets, work = addresses[calls] + rows[:, None] * by_row[calls], self._work[calls].cumsum()
        if not len(calls):
            return None
        threads = max(1, min(threads, int(work[-1] / _WORK_WORTH_A_THREAD)))
        trips = work // (threads * _MOST_WORK_A_TRIP)
        ends = np.flatnonzero(trips[1:] != trips[:-1]) + 1
        for start, stop in zip([0, *ends], [*ends, len(calls)], strict=True):
            self._trip(calls[start:stop], offsets[start:stop], threads)
        return None

    def _trip(self, calls: np.ndarray, offsets: np.ndarray, threads: int) -> None:
        whole = len(self._words) - len(self._words) % threads
        words = self._words[:whole, calls] + offsets
        lists = list(np.ascontiguousarray(words).reshape(threads, -1, offsets.shape[1]))
        counter = np.zeros(1, np.int64)
        if whole < len(self._words):
            if threads not in self._shares:
                self._shares[threads] = self._by_strips(self._words[whole:], threads)
            for thread, (parts, starts) in enumerate(self._shares[threads]):
                counts = np.diff(starts)[calls]
                chosen = np.repeat(starts[calls + 1] - counts.cumsum(), counts) + np.arange(
                    counts.sum()
                )
                shared = parts[chosen] + np.repeat(offsets, counts, 0)
                shared[shared[:, 0] == 0, :BARRIER_WORDS] = barrier_words(counter, threads)
                lists[thread] = np.concatenate([lists[thread], shared])
        execute(lists)

    def _by_strips(self, words: np.ndarray, threads: int) -> list[_Share]:
        parts: list[list[list[int]]] = [[] for _ in range(threads)]
        starts: list[list[int]] = [[0] for _ in range(threads)]
        for pattern, units in zip(self.patterns, words.swapaxes(0, 1).tolist(), strict=True):
            for stage in stages(pattern, len(units), threads):
                for own, share in zip(parts, shares(stage, len(units), threads), strict=True):
                    for unit, start, stop in share:
                        kernel, table, _, *fields = units[unit]
                        table += start * pattern.table.strides[0]
                        own.append([kernel, table, stop - start, *fields])
                    own.append([0] * words.shape[2])
            for own, marks in zip(parts, starts, strict=True):
                marks.append(len(own))
        return [
            _Share(np.array(a, np.int64), np.array(b)) for a, b in zip(parts, starts, strict=True)
        ]
