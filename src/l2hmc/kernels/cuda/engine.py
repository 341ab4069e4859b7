"""Stencils as CUDA kernels. A list of calls runs as one graph, with no Python between them.

A kernel finds its fields through its words. So a graph serves any fields, and a run sends only
those words and the parameters to the device.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from l2hmc.kernels.compiled import CompiledEngine
from l2hmc.kernels.cuda.arrays import DeviceArray, Memory
from l2hmc.kernels.cuda.codegen import Header, blocks
from l2hmc.kernels.cuda.plan import Planner, Step
from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import MASK_BITS, Call, Field, Fields, Pattern
from l2hmc.ops import Array, Ops

# Half a warp reads one component of an entry, from adjacent addresses.
GPU_LANES = 2**MASK_BITS

_WORDS = len(Header._fields) + 2 * 7
_MOST_GRAPHS = 256


class CudaEngine(CompiledEngine):
    """Its fields are `DeviceArray`s. NumPy arrays in a call are small, and are only read."""

    parallel_rows = True

    def __init__(self, ops: Ops, dtype: str, lanes: int) -> None:
        super().__init__(ops, dtype, lanes)
        self._memory = Memory(ops, dtype)
        self.gpu, self._planner = self._memory.gpu, Planner(self._memory)
        self._graphs: dict[tuple, tuple[Any, DeviceArray]] = {}  # the latest used is the last

    def detach(self, field: Array) -> Array:
        return self.ops.stop_gradient(field)

    def ops_for(self, field: Array) -> Ops:
        return self.ops

    def array(self, shape: tuple[int, ...], fill: Field | float | None = None) -> DeviceArray:
        array = self._memory.empty(tuple(shape))
        if fill is not None:
            array[...] = fill
        return array

    def view(self, array: Array) -> DeviceArray:
        return self._memory.view(array)

    def to_framework(self, field: DeviceArray) -> Array:
        return field.copy().whole()

    def to_numpy(self, field: DeviceArray) -> np.ndarray:
        return field.to_numpy()

    def differentiable(
        self,
        forward: Callable[..., Fields],
        backward: Callable[..., Fields],
        inputs: Sequence[Array],
        shapes: Sequence[Any],
    ) -> Sequence[Array]:
        def on_fields(function: Callable[..., Fields], *groups: Sequence[Array]) -> list[Array]:
            results = function(*([self.view(a) for a in group] for group in groups))
            return [
                a.whole() if isinstance(a, DeviceArray) else self.ops.asarray(a, self.dtype)
                for a in results
            ]

        return self.ops.on_device(partial(on_fields, forward), partial(on_fields, backward), inputs)

    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> list[Step]:
        wanted = routine.adjoint and isinstance(fields[-1], DeviceArray)
        return self._planner.steps(routine, pattern, wanted)

    def _launches(self, calls: Sequence[Call], chains: int) -> Iterator[tuple[Step, Fields]]:
        spills: dict[tuple[int, ...], DeviceArray] = {}
        for steps, pattern, fields in calls:
            if not steps[-1].sums_slices:
                yield from ((step, fields) for step in steps)
                continue
            shape = (chains, len(pattern.table), *fields[-1].shape[2:])
            if shape not in spills:
                spills[shape] = self.array(shape)
            yield from ((step, [*fields[:-1], spills[shape]]) for step in steps[:-1])
            yield steps[-1], [spills[shape], fields[-1]]

    def _execute(self, calls: Sequence[Call], chains: int) -> None:
        launches = list(self._launches(calls, chains))
        small = {id(a): a for _, fields in launches for a in fields if isinstance(a, np.ndarray)}
        # Each starts at a multiple of 8 bytes.
        parts = [a.tobytes() + bytes(-a.nbytes % 8) for a in small.values()]
        sent = self._memory.holding(np.frombuffer(b"".join(parts), np.uint8))
        starts = dict(zip(small, sent.address + np.cumsum([0, *map(len, parts)]), strict=False))

        words, grids = np.zeros((len(launches), _WORDS), np.int64), dict[int, int]()
        for row, (step, fields) in zip(words, launches, strict=True):
            table, lists = (a.address if a else 0 for a in (step.table, step.lists))
            header, places = Header(chains, step.items, table, lists, step.length), list[int]()
            for a in fields:
                address = starts[id(a)] if isinstance(a, np.ndarray) else a.address
                places += address, a.nbytes // len(a) * (len(a) > 1)
            row[: len(header) + len(places)] = *header, *places
            # With one grid for each kernel, a graph serves the same launches in any order.
            grids[int(step.kernel)] = max(
                grids.get(int(step.kernel), 0), blocks(header, self.lanes)
            )
        graph, stored = self._graph([(s.kernel, grids[int(s.kernel)]) for s, _ in launches])
        self.gpu.copy(stored.address, words.ctypes.data, words.nbytes)
        self.gpu.replay(graph)

    def _graph(self, launches: list[tuple[Any, int]]) -> tuple[Any, DeviceArray]:
        """The graph of these kernels and grids, and the memory from which they read their words."""
        key = tuple((int(kernel), grid) for kernel, grid in launches)
        if (found := self._graphs.pop(key, None)) is None:
            words = self._memory.holding(np.zeros((len(launches), _WORDS), np.int64))
            placed = [
                (*launch, words.address + 8 * _WORDS * n) for n, launch in enumerate(launches)
            ]
            found = self.gpu.record(placed), words
        self._graphs[key] = found
        if len(self._graphs) > _MOST_GRAPHS:
            self.gpu.forget(self._graphs.pop(next(iter(self._graphs)))[0])
        return found
