"""Stencils as compiled vector code on the CPU, with generated adjoints."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from l2hmc.kernels.compiled import Call, Fields
from l2hmc.kernels.cpu.codegen import CACHE_LINE, KernelSource
from l2hmc.kernels.cpu.jit import compile_kernel, vector_bytes
from l2hmc.kernels.cpu.program import Kernel, Program
from l2hmc.kernels.cpu.threads import copy
from l2hmc.kernels.cpu.totals import total_source
from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import Pattern, listed_pattern
from l2hmc.kernels.trajectory import CompiledEngine
from l2hmc.ops import Array, Ops
from l2hmc.ops.protocol import Spec

# A chain's field of more than this does not stay in the cache from one kernel to the next.
_MOST_CACHED_BYTES = 2**23


@cache
def _compiled(routine: Routine, lanes: int, prefetch: bool) -> Kernel:
    source = KernelSource(routine, lanes, prefetch)
    return Kernel(compile_kernel(source.text()), lanes, source.operations)


@cache
def _total(
    dtype: str, lanes: int, shape: tuple[int, ...], over_lanes: bool
) -> tuple[Kernel, Pattern]:
    strips, width, stride = shape
    source = total_source(dtype, lanes, stride, width, over_lanes)
    rows = listed_pattern(np.arange(strips)[:, None], strips)
    return Kernel(compile_kernel(source), lanes, width), rows


def native_lanes(dtype: str) -> int:
    return vector_bytes() // np.dtype(dtype).itemsize


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A new array that starts on a cache line, so that no vector lies in two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def _vectors(field: np.ndarray, lanes: int) -> np.ndarray:
    """A view in which this many lanes are one item. NumPy then moves them much faster."""
    return field.view(f"V{lanes * field.itemsize}")


class CpuEngine(CompiledEngine):
    """Its fields are NumPy arrays.

    With `chains_in_lanes` a field may have any number of lanes, which are taken a vector at a
    time. Otherwise its lanes are one vector.
    """

    def __init__(self, ops: Ops, dtype: str, threads: int, chains_in_lanes: bool = False) -> None:
        super().__init__(ops, dtype)
        self._threads, self._chains_in_lanes = threads, chains_in_lanes
        self.fuses_drifts = chains_in_lanes
        self._vector = cache(self._vector_lanes)
        self._native = native_lanes(dtype)
        self._programs: dict[Hashable, Program] = {}

    def array(self, shape: tuple[int, ...], fill: np.ndarray | float | None = None) -> np.ndarray:
        array = aligned(shape, self.dtype)
        if fill is not None:
            copy(array, fill, self._threads)
        return array

    def sums(self, shape: tuple[int, ...]) -> np.ndarray:
        array = aligned(shape, np.float64)
        array[...] = 0
        return array

    def view(self, array: Array) -> np.ndarray:
        return self.ops.to_numpy(array)

    def to_framework(self, field: np.ndarray) -> Array:
        return self.ops.adopt(field) if self.ops.on_cpu else self.ops.asarray(field, self.dtype)

    def to_numpy(self, field: np.ndarray) -> np.ndarray:
        return field

    def evaluate(
        self, function: Callable[[Fields], Fields], inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        return self.ops.call_host(function, inputs, specs)

    def differentiable(
        self,
        forward: Callable[..., Fields],
        backward: Callable[..., Fields],
        inputs: Sequence[Array],
        specs: Sequence[Spec],
    ) -> Sequence[Array]:
        return self.ops.on_host(forward, backward, inputs, specs)

    def _vector_lanes(self, batch: int, lanes: int) -> int:
        """The lanes that a kernel takes at once. Two registers hide the latency of a polynomial."""
        if not self._chains_in_lanes:
            return lanes
        double = 2 * self._native
        if lanes % double == 0 and batch * lanes % (double * self._threads) == 0:
            return double
        return min(self._native, 2 ** math.ceil(math.log2(lanes)))

    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> Kernel:
        lanes = self._vector(max(map(len, fields)), routine.lanes)
        prefetch = lanes == routine.lanes and fields[0][0].nbytes > _MOST_CACHED_BYTES
        return _compiled(routine, lanes, prefetch)

    def readable(self, field: np.ndarray, cotangent: bool = False) -> np.ndarray:
        """Added lanes repeat the last one. In a cotangent they are 0, and so add to no gradient."""
        lanes, dtype = field.shape[-1], field.dtype if field.dtype.kind == "u" else self.dtype
        if not (missing := -lanes % self._vector(len(field), lanes)):
            return np.ascontiguousarray(field, dtype)
        padded = aligned((*field.shape[:-1], lanes + missing), dtype)
        padded[..., :lanes], padded[..., lanes:] = field, 0 if cotangent else field[..., -1:]
        return padded

    def working_copy(self, field: np.ndarray, cotangent: bool = False) -> np.ndarray:
        """Each vector of chains becomes a member of the batch, so that its entries are adjacent."""
        field = self.readable(field, cotangent)
        batch, entries, width, lanes = field.shape
        if (vector := self._vector(batch, lanes)) == lanes and field.dtype == self.dtype:
            return self.array(field.shape, field)
        moved = aligned((batch, lanes // vector, entries, width, vector), field.dtype)
        _vectors(moved, vector)[...] = _vectors(field, vector).transpose(0, 3, 1, 2)[..., None]
        return moved.reshape(-1, entries, width, vector)

    def constant(self, field: np.ndarray) -> np.ndarray:
        return self.working_copy(field) if self._chains_in_lanes else self.readable(field)

    def restored(self, field: np.ndarray, lanes: int) -> np.ndarray:
        if field.shape[-1] == lanes:
            return field
        batch, entries, width, vector = field.shape
        result = aligned((1, entries, width, lanes), field.dtype)
        if batch * vector == lanes:
            _vectors(result, vector)[...] = _vectors(field, vector).transpose(3, 1, 2, 0)
        else:
            result[0] = field.transpose(1, 2, 0, 3).reshape(entries, width, -1)[..., :lanes]
        return result

    def _new_program(self, calls: Sequence[Call], arguments: Fields = ()) -> Program:
        return Program(calls, arguments)

    def run(self, calls: Sequence[Call]) -> None:
        self._new_program(calls).run(self._threads)

    def total(self, sums: np.ndarray, target: np.ndarray, over_lanes: bool) -> Call:
        lanes = self._vector(len(sums), sums.shape[-1])
        return Call(*_total(self.dtype, lanes, sums.shape[1:], over_lanes), [sums, target])

    def _program(
        self, name: Hashable, listing: Callable[..., list[Call]], fields: Fields
    ) -> Program:
        key = (name, *(field.shape[-4:] for field in fields))
        if (program := self._programs.get(key)) is None:
            # A view of each tells the arguments apart, even if one array is given twice.
            views = [field[0] if field.ndim == 5 else field[...] for field in fields]
            program = self._programs[key] = self._new_program(listing(*views), views)
        return program

    def run_rows(
        self,
        name: Hashable,
        listing: Callable[..., list[Call]],
        fields: Fields,
        active: np.ndarray | None = None,
    ) -> None:
        self._program(name, listing, fields).run(self._threads, fields, active)

    def repeat(
        self, name: Hashable, listing: Callable[..., list[Call]], fields: Fields, count: int
    ) -> None:
        program = self._program(name, listing, fields)
        threads = min(self._threads, program.useful_threads())
        program.run(threads, fields, np.ones((count, program.calls), bool))
