"""What the physics needs from an array library, named as in the array API standard."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from l2hmc.errors import ConfigError

Array: TypeAlias = Any
Arrays: TypeAlias = dict[str, Array]
Carry: TypeAlias = tuple[Array, ...]
Axes: TypeAlias = int | tuple[int, ...] | None
Unary: TypeAlias = Callable[[Array], Array]
# (carry, one row of each scanned array, constants) -> (carry, this row's outputs)
Body: TypeAlias = Callable[[Carry, Arrays, Arrays], tuple[Carry, Arrays]]
Host: TypeAlias = Callable[..., Sequence[Array]]
Indices: TypeAlias = Sequence[int] | np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])


class Spec(NamedTuple):
    """What an array will be."""

    shape: tuple[int, ...]
    dtype: str


class Ops(Protocol):
    """Arrays also support arithmetic, comparisons, `@`, slicing and `.shape`.

    Data types are passed by their NumPy names.
    """

    on_cpu: bool = True
    device_name: str = "cpu"
    sin: Unary
    cos: Unary
    atan: Unary
    atan2: Callable[[Array, Array], Array]
    tanh: Unary
    exp: Unary
    log: Unary
    sqrt: Unary
    floor: Unary
    isfinite: Unary
    zeros_like: Unary
    stop_gradient: Unary
    where: Callable[[Array, Array, Array], Array]
    reshape: Callable[[Array, tuple[int, ...]], Array]
    permute_dims: Callable[[Array, tuple[int, ...]], Array]

    def asarray(self, values: Any, dtype: str) -> Array: ...

    def to_numpy(self, a: Array) -> np.ndarray: ...

    def adopt(self, a: np.ndarray) -> Array:
        """An array on the CPU that may share the memory of `a`, which must then not change."""

    def astype(self, a: Array, dtype: str) -> Array: ...

    def maximum(self, a: Array, bound: float) -> Array: ...

    def sum(self, a: Array, axis: Axes = None) -> Array: ...

    def mean(self, a: Array, axis: Axes = None) -> Array: ...

    def max(self, a: Array, axis: int) -> Array: ...

    def roll(self, a: Array, shift: int, axis: int) -> Array: ...

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array: ...

    def unstack(self, a: Array, axis: int = 0) -> Sequence[Array]: ...

    def concat(self, arrays: Sequence[Array], axis: int = 0) -> Array: ...

    def take(self, a: Array, indices: Indices, axis: int = 0) -> Array: ...

    def dtype_name(self, a: Array) -> str: ...

    def as_real(self, z: Array) -> Array:
        """Complex numbers [...] as their two parts [..., 2]."""

    def as_complex(self, parts: Array) -> Array:
        """The inverse of `as_real`."""

    def log_determinant(self, matrices: Array) -> Array:
        """log |det| over the last two axes."""

    def has_values(self, a: Array) -> bool:
        """It is false while a compiler traces a function."""
        return True

    def threads(self) -> int:
        """The number that the framework has been told to use. 0: all."""
        return 0

    def gradient(
        self, function: Callable[[Array], tuple[Array, Any]], x: Array, nested: bool = False
    ) -> tuple[Array, Any]:
        """The gradient of the sum of the first result of `function(x)`, and its other result.

        With `nested`, both can be differentiated in turn.
        """
        raise ConfigError("a gradient needs a framework: add eval to samplers")

    def call_host(
        self, function: Host, inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        """`function(inputs)` on NumPy arrays, whose results are as the `specs` say.

        No gradient passes through it.
        """

    def with_gradient(
        self, forward: Host, backward: Host, inputs: Sequence[Array]
    ) -> Sequence[Array]:
        """`forward(inputs)`. `backward(inputs, outputs, cotangents)` gives each input's gradient.

        Higher derivatives are those of `backward`.
        """

    def with_first_gradient(
        self, forward: Host, backward: Host, inputs: Sequence[Array]
    ) -> Sequence[Array]:
        """The same, for a `backward` that cannot be differentiated: trying that is an error."""

        def refuse(*_: Sequence[Array]) -> Sequence[Array]:
            raise ConfigError("this function has a first derivative, and no second")

        def guarded(*groups: Sequence[Array]) -> Sequence[Array]:
            every = [a for group in groups for a in group]
            return self.with_gradient(lambda _: backward(*groups), refuse, every)

        return self.with_gradient(forward, guarded, inputs)

    def on_host(
        self, forward: Host, backward: Host, inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        """As `with_first_gradient`, for functions of NumPy arrays. It can be compiled."""

        def on_host_backward(*groups: Sequence[Array]) -> Sequence[Array]:
            def regrouped(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
                rest = iter(arrays)
                return backward(*([next(rest) for _ in group] for group in groups))

            gradients = [Spec(tuple(a.shape), self.dtype_name(a)) for a in groups[0]]
            return self.call_host(regrouped, [a for group in groups for a in group], gradients)

        return self.with_first_gradient(
            lambda given: self.call_host(forward, given, specs), on_host_backward, inputs
        )

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """A new array that shares its memory with no other, and is not filled in."""

    def located(self, a: Array) -> tuple[Array, int]:
        """The array in C order on this device and without a gradient, and its address."""

    def unfused(self) -> "Ops":
        """These operations, without a compiler whose time grows with every operation it fuses."""
        return self

    def compile(self, function: Function) -> Function:
        """The fastest form of a pure, loop-free function of arrays."""

    def scan(self, body: Body, unroll: int = 1) -> Body:
        """A compiled loop of `body` over the leading axis of its second argument.

        The outputs come back stacked. `unroll` hints how many rows are worth compiling as one.
        """


def to_host(ops: Ops, arrays: Arrays) -> dict[str, np.ndarray]:
    """Copies of the arrays in NumPy."""
    return {name: ops.to_numpy(a).copy() for name, a in arrays.items()}


def python_scan(stack: Callable[[list[Array]], Array], body: Body) -> Body:
    """`Ops.scan` as a plain loop."""

    def run(carry: Carry, rows: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
        outputs = []
        for index in range(next(iter(rows.values())).shape[0]):
            carry, output = body(carry, {name: a[index] for name, a in rows.items()}, constants)
            outputs.append(output)
        return carry, {name: stack([output[name] for output in outputs]) for name in outputs[0]}

    return run
