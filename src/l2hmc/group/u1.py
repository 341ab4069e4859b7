"""U(1). A link is its angle."""

import math
from collections.abc import Callable
from typing import Protocol

from l2hmc.ops import Array, Ops

TWO_PI = 2 * math.pi


class Rounding(Protocol):
    """`Ops`, or the tape of a fused kernel."""

    @property
    def floor(self) -> Callable[[Array], Array]: ...


def turns(ops: Rounding, angle: Array) -> Array:
    """The whole turns that, added to `angle`, bring it into (-pi, pi]."""
    return ops.floor(0.5 - angle * (1 / TWO_PI))


def wrap(ops: Rounding, angle: Array) -> Array:
    return angle + TWO_PI * turns(ops, angle)


def scale(ops: Ops, angle: Array, exponent: Array) -> tuple[Array, Array]:
    """2 atan(exp(exponent) tan(angle / 2)), and the logarithm of its derivative.

    The non-compact projection of arXiv:2002.02428, a bijection of the circle that the opposite
    exponent undoes. It is written as a shift, which has no pole at pi and keeps the winding.
    """
    factor, cos = ops.exp(exponent), ops.cos(angle)
    shift = 2 * ops.atan((factor - 1) * ops.sin(angle) / (1 + cos + factor * (1 - cos)))
    return angle + shift, exponent - ops.log((1 + cos + factor * factor * (1 - cos)) / 2)
