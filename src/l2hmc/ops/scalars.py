"""The arithmetic of stencils and groups. A scalar is a whole array, or the lanes of a vector.

Scalars have +, - and *. All else comes from an `Arithmetic`, so one formula serves every engine.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from l2hmc.ops.protocol import Ops

Scalar: TypeAlias = Any
Scalars: TypeAlias = Sequence[Scalar]
# (arithmetic, *arguments) -> results. Each argument and each result is a list of scalars.
Subroutine: TypeAlias = Callable[..., list[Scalars]]


class Arithmetic(Protocol):
    """Every method can be differentiated."""

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        """Some rows of a complex matrix, times a square one. `ops.matrices` has the layout."""

    def call(self, function: Subroutine, *arguments: Scalars) -> list[Scalars]:
        """`function(self, *arguments)`. A kernel holds its code once, however often it is used."""
        return function(self, *arguments)

    def reload(self, inputs: Scalars) -> Scalars:
        """The same inputs. A kernel reads them again, and need not keep them in registers."""
        return inputs

    def divide(self, a: Scalar, b: Scalar) -> Scalar: ...

    def sqrt(self, a: Scalar) -> Scalar: ...

    def inverse_root(self, a: Scalar) -> Scalar:
        return self.divide(1.0, self.sqrt(a))

    def log(self, a: Scalar) -> Scalar: ...

    def floor(self, a: Scalar) -> Scalar: ...

    def if_less(self, a: Scalar, b: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        """`then` where a < b, and `otherwise` elsewhere."""

    def sin(self, angle: Scalar) -> Scalar: ...

    def cos(self, angle: Scalar) -> Scalar: ...

    def atan2(self, y: Scalar, x: Scalar) -> Scalar:
        """The angle of x + iy, from -pi to pi."""


class RandomArithmetic(Arithmetic, Protocol):
    """Only compiled kernels can draw random numbers."""

    def uniform(self) -> Scalar:
        """The next random number in (0, 1)."""

    def direction(self) -> tuple[Scalar, Scalar]:
        """The cosine and the sine of the next random angle between -pi/2 and pi/2."""


def turns(arithmetic: Arithmetic | Ops, angle: Scalar) -> Scalar:
    """The whole turns that, added to `angle`, bring it into (-pi, pi]."""
    return arithmetic.floor(0.5 - angle * (1 / math.tau))


def wrap(arithmetic: Arithmetic | Ops, angle: Scalar) -> Scalar:
    """The same angle in (-pi, pi]."""
    return angle + math.tau * turns(arithmetic, angle)


class ArrayArithmetic(Arithmetic):
    """The scalars are arrays of one shape, or plain numbers."""

    def __init__(self, ops: Ops) -> None:
        self._ops = ops

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        ops, size = self._ops, math.isqrt(len(right) // 2)
        shape, rows = tuple(left[0].shape), len(left) // (2 * size)
        a_re, a_im = (ops.reshape(ops.stack(left[n::2]), (rows, size, 1, -1)) for n in (0, 1))
        b_re, b_im = (ops.reshape(ops.stack(right[n::2]), (1, size, size, -1)) for n in (0, 1))
        parts = [ops.sum(a_re * b_re - a_im * b_im, 1), ops.sum(a_re * b_im + a_im * b_re, 1)]
        return ops.unstack(ops.reshape(ops.stack(parts, 2), (len(left), *shape)))

    def divide(self, a: Scalar, b: Scalar) -> Scalar:
        return a / b

    def sqrt(self, a: Scalar) -> Scalar:
        return self._ops.sqrt(a)

    def log(self, a: Scalar) -> Scalar:
        return self._ops.log(a)

    def floor(self, a: Scalar) -> Scalar:
        return self._ops.floor(a)

    def if_less(self, a: Scalar, b: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        zero = self._ops.zeros_like(a - b)
        return self._ops.where(a < b, zero + then, zero + otherwise)

    def sin(self, angle: Scalar) -> Scalar:
        return self._ops.sin(angle)

    def cos(self, angle: Scalar) -> Scalar:
        return self._ops.cos(angle)

    def atan2(self, y: Scalar, x: Scalar) -> Scalar:
        return self._ops.atan2(y, x)
