"""Stencils as compiled vector code on the CPU, with generated adjoints."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from l2hmc.kernels.compiled import CompiledEngine
from l2hmc.kernels.cpu.codegen import CACHE_LINE, kernel_source
from l2hmc.kernels.cpu.jit import compile_kernel, vector_bytes
from l2hmc.kernels.cpu.runner import run
from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import Call, Fields, Pattern
from l2hmc.ops import Array, Ops
from l2hmc.ops.numpy import NumpyOps

# A chain's field of more than this does not stay in the cache from one kernel to the next.
_MOST_CACHED_BYTES = 2**23
_NUMPY = NumpyOps()


@cache
def _compiled(routine: Routine, prefetch: bool) -> int:
    return compile_kernel(kernel_source(routine, prefetch))


def native_lanes(dtype: str) -> int:
    return vector_bytes() // np.dtype(dtype).itemsize


class FusedEngine(CompiledEngine):
    """Its fields are NumPy arrays. So is a detached one, which spares the framework's overhead."""

    def __init__(self, ops: Ops, dtype: str, lanes: int, threads: int) -> None:
        super().__init__(ops, dtype, lanes)
        self._threads = threads

    def detach(self, field: Array) -> Array:
        return self.ops.to_numpy(field)

    def ops_for(self, field: Array) -> Ops:
        return _NUMPY if isinstance(field, np.ndarray) else self.ops

    def array(self, shape: tuple[int, ...], fill: np.ndarray | float | None = None) -> np.ndarray:
        """A new array that starts on a cache line, so that no vector lies in two lines."""
        size = math.prod(shape) * np.dtype(self.dtype).itemsize
        raw = np.empty(size + CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % CACHE_LINE
        array = raw[start : start + size].view(self.dtype).reshape(shape)
        if fill is not None:
            array[...] = fill
        return array

    def view(self, array: Array) -> np.ndarray:
        return self.ops_for(array).to_numpy(array)

    def to_framework(self, field: np.ndarray) -> Array:
        copy = self.array(field.shape, field)
        return self.ops.adopt(copy) if self.ops.on_cpu else self.ops.asarray(copy, self.dtype)

    def to_numpy(self, field: np.ndarray) -> np.ndarray:
        return field

    def differentiable(
        self,
        forward: Callable[..., Fields],
        backward: Callable[..., Fields],
        inputs: Sequence[Array],
        shapes: Sequence[Any],
    ) -> Sequence[Array]:
        return self.ops_for(inputs[0]).on_host(forward, backward, inputs, shapes)

    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> int:
        return _compiled(routine, fields[0].strides[0] > _MOST_CACHED_BYTES)

    def _execute(self, calls: Sequence[Call], chains: int) -> None:
        run(calls, chains, self._threads)

    def _may_wait(self, field: Array) -> bool:
        return isinstance(field, np.ndarray)

    def _host_array(self, shape: tuple[int, ...], fill: np.ndarray) -> np.ndarray:
        return self.array(shape, fill)

    def _contiguous(self, field: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(field, self.dtype)
