"""Stencils as compiled vector code on the CPU, with generated adjoints."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from l2hmc.kernels.cpu.codegen import CACHE_LINE, Variant, kernel_source
from l2hmc.kernels.cpu.jit import compile_kernel, vector_bytes
from l2hmc.kernels.cpu.runner import Call, run
from l2hmc.kernels.cpu.trajectory import Fields, Trajectory
from l2hmc.kernels.stencil import Engine, Pattern, Stencil, Term
from l2hmc.ops import Array, Ops
from l2hmc.ops.numpy import NumpyOps

# A chain's field of more than this does not stay in the cache from one kernel to the next.
_MOST_CACHED_BYTES = 2**23
_NUMPY = NumpyOps()


@cache
def _kernel(variant: Variant) -> int:
    return compile_kernel(kernel_source(variant))


def native_lanes(dtype: str) -> int:
    return vector_bytes() // np.dtype(dtype).itemsize


class FusedEngine(Engine):
    """A detached field is a NumPy array, which spares each kernel the framework's overhead."""

    def __init__(self, ops: Ops, dtype: str, lanes: int, threads: int) -> None:
        self.ops, self.dtype, self.lanes, self._threads = ops, dtype, lanes, threads
        self._waiting: list[Call] | None = None

    def detach(self, field: Array) -> Array:
        return self.ops.to_numpy(field)

    def ops_for(self, field: Array) -> Ops:
        return _NUMPY if isinstance(field, np.ndarray) else self.ops

    def trajectory(
        self, x: Array, v: Array, drift: Term, kicks: Sequence[Term]
    ) -> tuple[Array, Array]:
        program, params = Trajectory(self, drift, kicks), [t.params for t in (drift, *kicks)]
        x, v = self.ops_for(x).on_host(
            program.forward, program.backward, [x, v, *params], [x.shape, v.shape]
        )
        return x, v

    def array(self, shape: tuple[int, ...], fill: np.ndarray | float | None = None) -> np.ndarray:
        """A new array that starts on a cache line, so that no vector lies in two lines."""
        size = math.prod(shape) * np.dtype(self.dtype).itemsize
        raw = np.empty(size + CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % CACHE_LINE
        array = raw[start : start + size].view(self.dtype).reshape(shape)
        if fill is not None:
            array[...] = fill
        return array

    def as_field(self, params: np.ndarray, pattern: Pattern, chains: int = 1) -> np.ndarray:
        """Repeats parameters [..., n] for each time slice and lane, as a kernel reads them."""
        shape = (*params.shape[:-1], chains, pattern.slices, params.shape[-1], self.lanes)
        return self.array(shape, params[..., None, None, :, None])

    def call(
        self, stencil: Stencil, pattern: Pattern, fields: Fields, overwrites: tuple[int, ...] = ()
    ) -> Call:
        """One kernel call on `fields`, in the order of `Variant`. An adjoint has more of them."""
        nparams, adjoint = (
            fields[len(stencil.widths)].shape[2],
            len(fields) > len(stencil.widths) + 2 + stencil.random,
        )
        prefetch = fields[0].strides[0] > _MOST_CACHED_BYTES
        variant = Variant(
            stencil, nparams, pattern.shifted, self.dtype, self.lanes, adjoint, overwrites, prefetch
        )
        return Call(_kernel(variant), pattern, fields)

    def run(self, calls: Sequence[Call], chains: int) -> None:
        if self._waiting is None:
            run(calls, chains, self._threads)
        else:
            self._waiting += calls

    @contextmanager
    def batch(self, field: Array) -> Iterator[None]:
        # Small calls are worth a second thread only when they run together.
        waiting: list[Call] = []
        self._waiting = waiting if self.ops_for(field) is _NUMPY else None
        try:
            yield
        finally:
            self._waiting = None
        if waiting:
            self.run(waiting, len(waiting[0].fields[0]))

    def apply(
        self, stencil: Stencil, pattern: Pattern, fields: Sequence[Array], params: Array | None
    ) -> Array:
        chains, count = fields[0].shape[0], len(fields)
        shape = (chains, pattern.out_entries, stencil.out_width, self.lanes)

        def prepared(inputs: Fields) -> list[np.ndarray]:
            values = np.zeros(0) if params is None else inputs[count]
            arrays = [np.ascontiguousarray(field, self.dtype) for field in inputs[:count]]
            return [*arrays, self.as_field(values, pattern)]

        def forward(inputs: Fields) -> Fields:
            output = self.array(shape, 0.0 if pattern.overlapping else None)
            stored = () if pattern.overlapping else (count + 1,)
            self.run([self.call(stencil, pattern, [*prepared(inputs), output], stored)], chains)
            return [output]

        def backward(inputs: Fields, _outputs: Fields, cotangents: Fields) -> Fields:
            given = prepared(inputs)
            gradients = [self.array((chains, *field.shape[1:]), 0.0) for field in given]
            cotangent = np.ascontiguousarray(cotangents[0], self.dtype)
            self.run([self.call(stencil, pattern, [*given, cotangent, *gradients])], chains)
            return [*gradients[:-1], gradients[-1].sum((0, 1, 3))][: len(inputs)]

        inputs = [*fields] if params is None else [*fields, params]
        return self.ops_for(fields[0]).on_host(forward, backward, inputs, [shape])[0]
