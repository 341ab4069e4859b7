"""Stencils as CUDA kernels. A list of calls runs as one graph, with no Python between them.

A kernel finds its fields through its words. So a graph serves any fields, and a run sends only
those words and the parameters to the device.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from l2hmc.kernels.compiled import Call, Field, Fields
from l2hmc.kernels.cuda.arrays import DeviceArray, Memory
from l2hmc.kernels.cuda.check import check_kernel, check_total
from l2hmc.kernels.cuda.codegen import Header, blocks
from l2hmc.kernels.cuda.plan import Launch, Planner
from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import MASK_BITS, Pattern, listed_pattern
from l2hmc.kernels.trajectory import CompiledEngine
from l2hmc.ops import Array, Ops
from l2hmc.ops.protocol import Spec

# Half a warp reads one component of an entry, from adjacent addresses.
GPU_LANES = 2**MASK_BITS

_MOST_GRAPHS = 256
_UNUSED_PATTERN = listed_pattern(np.zeros((1, 1), int), 1)


class _Kernel(NamedTuple):
    steps: list[Launch]
    routine: Routine | None = None  # a total has none


def _key(steps: list[Launch]) -> tuple[int, ...]:
    return tuple(int(step.kernel) for step in steps)


class CudaEngine(CompiledEngine):
    """Its fields are `DeviceArray`s. NumPy arrays in a call are small, and are only read."""

    parallel_rows = True

    def __init__(self, ops: Ops, dtype: str) -> None:
        super().__init__(ops, dtype)
        self._memory, self._doubles = Memory(ops, dtype), Memory(ops, "float64")
        self.gpu, self._planner = self._memory.gpu, Planner(self._memory)
        self._graphs: dict[tuple, tuple[Any, DeviceArray]] = {}  # the latest used is the last

    def array(self, shape: tuple[int, ...], fill: Field | float | None = None) -> DeviceArray:
        array = self._memory.empty(tuple(shape))
        if fill is not None:
            array[...] = fill
        return array

    def sums(self, shape: tuple[int, ...]) -> DeviceArray:
        array = self._doubles.empty(tuple(shape))
        array[...] = 0.0
        return array

    def view(self, array: Array) -> DeviceArray:
        return self._memory.view(array)

    def to_framework(self, field: DeviceArray) -> Array:
        return field.whole()

    def to_numpy(self, field: DeviceArray) -> np.ndarray:
        return field.to_numpy()

    def _on_fields(self, function: Callable[..., Fields], *groups: Sequence[Array]) -> list[Array]:
        results = function(*([self.view(a) for a in group] for group in groups))
        return [
            a.whole() if isinstance(a, DeviceArray) else self.ops.asarray(a, self.dtype)
            for a in results
        ]

    def evaluate(
        self, function: Callable[[Fields], Fields], inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        return self._on_fields(function, inputs)

    def differentiable(
        self,
        forward: Callable[..., Fields],
        backward: Callable[..., Fields],
        inputs: Sequence[Array],
        specs: Sequence[Spec],
    ) -> Sequence[Array]:
        passes = partial(self._on_fields, forward), partial(self._on_fields, backward)
        return self.ops.with_first_gradient(*passes, inputs)

    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> _Kernel:
        return _Kernel(self._planner.steps(routine, pattern), routine)

    def _kernels_of(self, routine: Routine, pattern: Pattern) -> tuple[int, ...]:
        return _key(self._planner.steps(routine, pattern))

    def _check_once(self, steps: list[Launch], check: Callable[[], None]) -> None:
        self.gpu.checked.add(key := _key(steps))
        try:
            check()
        except BaseException:
            self.gpu.checked.remove(key)
            raise

    def _is_new(self, steps: list[Launch]) -> bool:
        return _key(steps) not in self.gpu.checked

    def _launches(self, calls: Sequence[Call], batch: int) -> Iterator[tuple[Launch, Fields]]:
        """A sum is first written row by row to a field of its own, and then added up."""
        spare: dict[tuple[int, ...], DeviceArray] = {}
        for (steps, _), pattern, fields in calls:
            given = list(fields)
            for summed in (step.summed for step in steps if step.summed is not None):
                shape = (batch, len(pattern.table), *fields[summed].shape[2:])
                if (summed, *shape) not in spare:
                    spare[summed, *shape] = self.array(shape)
                given[summed] = spare[summed, *shape]
            for step in steps:
                yield (
                    step,
                    given if step.summed is None else [given[step.summed], fields[step.summed]],
                )

    def total(self, sums: DeviceArray, target: DeviceArray, over_lanes: bool) -> Call:
        steps = self._planner.total(sums.shape[1:], over_lanes)
        if self._is_new(steps):
            self._check_once(steps, partial(check_total, self, sums.shape, over_lanes))
        return Call(_Kernel(steps), _UNUSED_PATTERN, [sums, target])

    def repeat(
        self, name: Hashable, listing: Callable[..., list[Call]], fields: Fields, count: int
    ) -> None:
        self.run(listing(*fields), count)

    def run(self, calls: Sequence[Call], count: int = 1) -> None:
        """The first time, it stops before each new kernel to check it on the fields as they are."""
        done = 0
        for number, call in enumerate(calls):
            steps, routine = call.kernel
            if self._is_new(steps):
                self._run(calls[done:number])
                done, kernels_of = number, partial(self._kernels_of, routine)
                self._check_once(steps, partial(check_kernel, self, routine, call, kernels_of))
        if done:
            self._run(calls[done:])
        self._run(calls, count - bool(done))

    def _run(self, calls: Sequence[Call], count: int = 1) -> None:
        if not calls or not count:
            return
        batch = max(len(field) for call in calls for field in call.fields)
        launches = list(self._launches(calls, batch))
        small = {id(a): a for _, fields in launches for a in fields if isinstance(a, np.ndarray)}
        # Each starts at a multiple of 8 bytes.
        parts = [a.tobytes() + bytes(-a.nbytes % 8) for a in small.values()]
        sent = self._memory.holding(np.frombuffer(b"".join(parts), np.uint8))
        starts = dict(zip(small, sent.address + np.cumsum([0, *map(len, parts)]), strict=False))

        width = len(Header._fields) + 2 * max(len(fields) for _, fields in launches)
        words, grids = np.zeros((len(launches), width), np.int64), dict[int, int]()
        for row, (step, fields) in zip(words, launches, strict=True):
            table, lists = (a.address if a else 0 for a in (step.table, step.lists))
            header, places = Header(batch, step.items, table, lists, step.length), list[int]()
            for a in fields:
                address = starts[id(a)] if isinstance(a, np.ndarray) else a.address
                places += address, a.nbytes // len(a) * (len(a) > 1)
            row[: len(header) + len(places)] = *header, *places
            # With one grid for each kernel, a graph serves the same launches in any order.
            needed = blocks(header, fields[0].shape[-1])
            grids[int(step.kernel)] = max(grids.get(int(step.kernel), 0), needed)
        sized = [(step.kernel, grids[int(step.kernel)]) for step, _ in launches]
        graph, stored = self._graph(sized, width, count)
        self.gpu.copy(stored.address, words.ctypes.data, words.nbytes)
        self.gpu.replay(graph)

    def _graph(
        self, launches: list[tuple[Any, int]], width: int, count: int
    ) -> tuple[Any, DeviceArray]:
        """The graph that runs these launches `count` times, and the memory of their words."""
        key = (width, count, *((int(kernel), grid) for kernel, grid in launches))
        if (found := self._graphs.pop(key, None)) is None:
            words = self._memory.holding(np.zeros((len(launches), width), np.int64))
            placed = [(*launch, words.address + 8 * width * n) for n, launch in enumerate(launches)]
            found = self.gpu.record(placed * count), words
        self._graphs[key] = found
        if len(self._graphs) > _MOST_GRAPHS:
            self.gpu.forget(self._graphs.pop(next(iter(self._graphs)))[0])
        return found
