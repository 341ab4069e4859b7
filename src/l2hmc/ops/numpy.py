"""`Ops` on NumPy: measurements without a framework, and the reference in tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from l2hmc.ops.protocol import Array, Axes, Body, Function, Host, Indices, Ops, Spec, python_scan


class NumpyOps(Ops):
    def __init__(self) -> None:
        self.sin, self.cos, self.atan, self.tanh = np.sin, np.cos, np.arctan, np.tanh
        self.exp, self.log, self.sqrt, self.floor = np.exp, np.log, np.sqrt, np.floor
        self.isfinite, self.zeros_like, self.where = np.isfinite, np.zeros_like, np.where
        self.reshape, self.permute_dims = np.reshape, np.transpose
        self.stop_gradient, self.atan2 = np.asarray, np.arctan2

    def asarray(self, values: Any, dtype: str) -> Array:
        return np.asarray(values, dtype=dtype, order="C")

    def to_numpy(self, a: Array) -> np.ndarray:
        return np.asarray(a)

    def adopt(self, a: np.ndarray) -> Array:
        return a

    def astype(self, a: Array, dtype: str) -> Array:
        return np.asarray(a).astype(dtype, copy=False)

    def maximum(self, a: Array, bound: float) -> Array:
        return np.maximum(a, bound)

    def sum(self, a: Array, axis: Axes = None) -> Array:
        return np.add.reduce(a, axis)

    def mean(self, a: Array, axis: Axes = None) -> Array:
        return np.mean(a, axis)

    def max(self, a: Array, axis: int) -> Array:
        return np.max(a, axis)

    def roll(self, a: Array, shift: int, axis: int) -> Array:
        return np.roll(a, shift, axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return np.stack(arrays, axis)

    def unstack(self, a: Array, axis: int = 0) -> Sequence[Array]:
        return list(np.moveaxis(a, axis, 0) if axis else a)

    def concat(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return np.concatenate(arrays, axis)

    def take(self, a: Array, indices: Indices, axis: int = 0) -> Array:
        return np.take(a, indices, axis)

    def dtype_name(self, a: Array) -> str:
        return a.dtype.name

    def as_real(self, z: Array) -> Array:
        return np.ascontiguousarray(z)[..., None].view(z.real.dtype)

    def as_complex(self, parts: Array) -> Array:
        return np.ascontiguousarray(parts).view(np.result_type(parts.dtype, np.complex64))[..., 0]

    def log_determinant(self, matrices: Array) -> Array:
        return np.linalg.slogdet(matrices)[1]

    def call_host(
        self, function: Host, inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        return function(inputs)

    def with_gradient(
        self, forward: Host, backward: Host, inputs: Sequence[Array]
    ) -> Sequence[Array]:
        return forward(inputs)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def located(self, a: Array) -> tuple[Array, int]:
        a = np.asarray(a, order="C")
        return a, a.ctypes.data

    def compile(self, function: Function) -> Function:
        return function

    def scan(self, body: Body, unroll: int = 1) -> Body:
        return python_scan(np.stack, body)
