"""`Ops` on TensorFlow, compiled by `tf.function`."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

from l2hmc.ops.protocol import (
    Array,
    Arrays,
    Axes,
    Body,
    Carry,
    Function,
    Host,
    Indices,
    Ops,
    Spec,
    python_scan,
)

# Inside a larger graph a short loop is written out: its gradient then needs no stacks.
_LONGEST_UNROLLED_LOOP = 64
_capsule_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class TensorFlowOps(Ops):
    def __init__(self, compiled: bool = False, device: str = "cpu") -> None:
        self.device_name, self._compiled = device, compiled
        self.on_cpu = device.startswith("cpu")
        self.sin, self.cos, self.atan, self.tanh = tf.sin, tf.cos, tf.atan, tf.tanh
        self.exp, self.log, self.sqrt, self.floor = tf.exp, tf.math.log, tf.sqrt, tf.floor
        self.isfinite, self.zeros_like, self.where = tf.math.is_finite, tf.zeros_like, tf.where
        self.reshape, self.permute_dims = tf.reshape, tf.transpose
        self.stop_gradient, self.atan2 = tf.stop_gradient, tf.atan2

    def asarray(self, values: Any, dtype: str) -> Array:
        return tf.constant(np.array(values, dtype=dtype, order="C"))

    def to_numpy(self, a: Array) -> np.ndarray:
        return _view(a if isinstance(a, tf.Tensor) else tf.convert_to_tensor(a))

    def adopt(self, a: np.ndarray) -> Array:
        return _adopt(a)

    def astype(self, a: Array, dtype: str) -> Array:
        return tf.cast(a, dtype)

    def maximum(self, a: Array, bound: float) -> Array:
        return tf.maximum(a, tf.constant(bound, a.dtype))

    def sum(self, a: Array, axis: Axes = None) -> Array:
        return tf.reduce_sum(a, axis)

    def mean(self, a: Array, axis: Axes = None) -> Array:
        return tf.reduce_mean(a, axis)

    def max(self, a: Array, axis: int) -> Array:
        return tf.reduce_max(a, axis)

    def roll(self, a: Array, shift: int, axis: int) -> Array:
        return tf.roll(a, shift, axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return tf.stack(list(arrays), axis)

    def unstack(self, a: Array, axis: int = 0) -> Sequence[Array]:
        return tf.unstack(a, axis=axis)

    def concat(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return tf.concat(list(arrays), axis)

    def take(self, a: Array, indices: Indices, axis: int = 0) -> Array:
        return tf.gather(a, np.asarray(indices), axis=axis)

    def dtype_name(self, a: Array) -> str:
        return a.dtype.name

    def as_real(self, z: Array) -> Array:
        return tf.stack([tf.math.real(z), tf.math.imag(z)], -1)

    def as_complex(self, parts: Array) -> Array:
        return tf.complex(*tf.unstack(parts, axis=-1))

    def log_determinant(self, matrices: Array) -> Array:
        """Its gradient would raise on a matrix that is not finite."""
        unit = tf.eye(matrices.shape[-1], dtype=matrices.dtype)
        is_finite = tf.reduce_all(tf.math.is_finite(matrices), (-2, -1), keepdims=True)
        found = tf.linalg.slogdet(tf.where(is_finite, matrices, unit))[1]
        return found + 0 * tf.reduce_sum(matrices, (-2, -1))

    def has_values(self, a: Array) -> bool:
        return not tf.is_symbolic_tensor(a)

    def threads(self) -> int:
        return tf.config.threading.get_inter_op_parallelism_threads()

    def gradient(
        self, function: Callable[[Array], tuple[Array, Any]], x: Array, nested: bool = False
    ) -> tuple[Array, Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            values, other = function(x)
        if (found := tape.gradient(values, x)) is None:
            raise ValueError("no gradient leads from its result to the links")
        return tf.convert_to_tensor(found), other

    def call_host(
        self, function: Host, inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        if tf.executing_eagerly():
            return list(map(_adopt, function([_view(a) for a in inputs])))
        types = [tf.as_dtype(spec.dtype) for spec in specs]
        outputs = tf.numpy_function(
            lambda *arrays: list(function(arrays)), inputs, types, stateful=False
        )
        pairs = zip(tf.nest.flatten(outputs), specs, strict=True)
        return [tf.ensure_shape(a, spec.shape) for a, spec in pairs]

    def with_gradient(
        self, forward: Host, backward: Host, inputs: Sequence[Array]
    ) -> Sequence[Array]:
        @tf.custom_gradient
        def differentiable(*inputs: Array) -> tuple[Any, Any]:
            outputs = list(forward(inputs))

            def gradient(*cotangents: Array) -> Sequence[Array]:
                return backward(inputs, outputs, [tf.convert_to_tensor(a) for a in cotangents])

            return outputs, gradient

        return differentiable(*inputs)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        with tf.device(self.device_name):
            return tf.raw_ops.Empty(shape=tf.constant(shape, tf.int32), dtype=dtype)

    def located(self, a: Array) -> tuple[Array, int]:
        with tf.device(self.device_name):  # a constant may lie on the host
            a = tf.stop_gradient(a)
        # The structure in a DLPack capsule starts with the address of the data.
        capsule = tf.experimental.dlpack.to_dlpack(a)
        return a, ctypes.c_void_p.from_address(_capsule_content(capsule, b"dltensor")).value or 0

    def compile(self, function: Function) -> Function:
        if not self._compiled:
            return function
        graph = tf.function(function, autograph=False)

        def call(*arguments: Any) -> Any:
            return graph(*arguments) if tf.executing_eagerly() else function(*arguments)

        return cast(Function, call)

    def scan(self, body: Body, unroll: int = 1) -> Body:
        unrolled = python_scan(tf.stack, body)
        if not self._compiled:
            return unrolled
        looped = _while_scan(body)
        graphs: dict[Any, Any] = {}

        def run(carry: Carry, rows: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
            if not tf.executing_eagerly():
                short = next(iter(rows.values())).shape[0] <= _LONGEST_UNROLLED_LOOP
                return (unrolled if short and unroll > 1 else looped)(carry, rows, constants)
            key = tuple((a.dtype, *a.shape) for a in (*carry, *constants.values()))
            if key not in graphs:
                # The row count is left open, so that one graph serves every trajectory length.
                spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, (carry, constants))
                open_rows = {
                    n: tf.TensorSpec([None, *a.shape[1:]], a.dtype) for n, a in rows.items()
                }
                graphs[key] = tf.function(looped, [spec[0], open_rows, spec[1]], autograph=False)
            return graphs[key](carry, rows, constants)

        return run


def _view(tensor: Array) -> np.ndarray:
    """`numpy()` would copy, which only a tensor on a GPU needs."""
    return tensor.numpy() if "GPU" in tensor.backing_device else np.asarray(memoryview(tensor))


def _adopt(array: np.ndarray) -> Array:
    """Without a copy where the array is aligned as TensorFlow needs."""
    if array.flags.c_contiguous and array.flags.writeable and array.ctypes.data % 64 == 0:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def _while_scan(body: Body) -> Body:
    def run(carry: Carry, rows: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
        first = next(iter(rows.values()))
        count = first.shape[0] or tf.shape(first)[0]

        def apply(index: Array, carry: Carry) -> tuple[Carry, Arrays]:
            return body(carry, {name: tf.gather(a, index) for name, a in rows.items()}, constants)

        def advance(index: Array, carry: Carry, stacks: Arrays) -> tuple[Array, Carry, Arrays]:
            carry, output = apply(index, carry)
            return index + 1, carry, {n: s.write(index, output[n]) for n, s in stacks.items()}

        # The first row runs outside the loop, where it shows what the outputs are.
        carry, output = apply(0, carry)
        stacks = {name: tf.TensorArray(a.dtype, count).write(0, a) for name, a in output.items()}
        _, carry, stacks = tf.while_loop(
            lambda index, *_: index < count, advance, (1, carry, stacks), parallel_iterations=1
        )
        return carry, {name: stack.stack() for name, stack in stacks.items()}

    return run
