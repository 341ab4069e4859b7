"""Updates of an SU(N) link U within one SU(2) subgroup, which acts on two of its rows.

For h in the subgroup, Re tr(h U A) is a constant plus Re tr(h w) / 2, where w is the projection of
that 2x2 block of U A onto the multiples of SU(2) (Cabibbo and Marinari, Phys. Lett. B 119 (1982)
387). Each function takes those two rows of U and the two columns of A, and returns the new rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from l2hmc.ops.matrices import Complex, dot, numbers, parts
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars

# Below this squared norm a block has no direction, and the identity stands in for it.
_TINY = 1e-30
# At this coupling both ways of drawing succeed in 46% of the tries. Elsewhere one does better.
_WEAK_COUPLING = 0.85


class Quaternion(NamedTuple):
    """The matrix [[a, b], [-b*, a*]], which is in SU(2) if its norm is 1."""

    a: Complex
    b: Complex

    def lower_row(self) -> list[Complex]:
        return [self.b.conj().negated(), self.a.conj()]

    def times(self, other: "Quaternion") -> "Quaternion":
        return Quaternion(
            *(dot(self, column) for column in zip(other, other.lower_row(), strict=True))
        )

    def scaled(self, factor: Scalar) -> "Quaternion":
        return Quaternion(self.a.scaled(factor), self.b.scaled(factor))

    def on_rows(self, upper: Scalars, lower: Scalars) -> list[Scalars]:
        """This matrix times the one that has these two rows."""
        columns = zip(numbers(upper), numbers(lower), strict=True)
        mixed = [(dot(self, column), dot(self.lower_row(), column)) for column in columns]
        return [parts(row) for row in zip(*mixed, strict=True)]


def with_norm(arithmetic: Arithmetic, a: Complex, b: Complex) -> tuple[Quaternion, Scalar]:
    """The quaternion and its squared norm, which is never 0."""
    rest = a.im * a.im + b.re * b.re + b.im * b.im
    real = arithmetic.if_less(rest + a.re * a.re, _TINY, math.sqrt(_TINY), a.re)
    return Quaternion(Complex(real, a.im), b), rest + real * real


def _inverse_block(
    arithmetic: Arithmetic, rows: Sequence[Scalars], columns: Sequence[Scalars]
) -> tuple[Quaternion, Scalar]:
    """w^-1 times its squared norm, and that squared norm."""
    (ii, ij), (ji, jj) = ([dot(numbers(r), numbers(c)) for c in columns] for r in rows)
    a, b = Complex(ii.re + jj.re, jj.im - ii.im), Complex(ji.re - ij.re, -(ij.im + ji.im))
    return with_norm(arithmetic, a, b)


def reflection(arithmetic: Arithmetic, inverse: Quaternion, squared_norm: Scalar) -> Quaternion:
    """w^-2 on the unit sphere. It moves the link as far as can be at the same action."""
    a, b = inverse
    factor = arithmetic.divide(2.0 * a.re, squared_norm)
    return Quaternion(Complex(factor * a.re - 1.0, factor * a.im), b.scaled(factor))


def overrelax(
    arithmetic: Arithmetic, upper: Scalars, lower: Scalars, first: Scalars, second: Scalars
) -> list[Scalars]:
    """This update is its own inverse."""
    block = _inverse_block(arithmetic, (upper, lower), (first, second))
    return reflection(arithmetic, *block).on_rows(upper, lower)


def heat_bath(
    arithmetic: RandomArithmetic,
    upper: Scalars,
    lower: Scalars,
    first: Scalars,
    second: Scalars,
    coupling: Scalars,
) -> list[Scalars]:
    """`coupling` holds beta / N."""
    block = _inverse_block(arithmetic, (upper, lower), (first, second))
    return drawn(arithmetic, *block, coupling[0]).on_rows(upper, lower)


def drawn(
    arithmetic: RandomArithmetic, inverse: Quaternion, squared_norm: Scalar, coupling: Scalar
) -> Quaternion:
    """The factor on the link, from one try. It is the identity if the try fails.

    That is exact, because the chance of failing depends on the norm of w alone, which no matrix of
    the subgroup changes.
    """
    norm = arithmetic.sqrt(squared_norm)
    h, margin = _try_su2(arithmetic, coupling * norm)
    new = parts(h.times(inverse.scaled(arithmetic.divide(1.0, norm))))
    kept = zip(new, (1.0, 0.0, 0.0, 0.0), strict=True)
    return Quaternion(*numbers([arithmetic.if_less(0.0, margin, *pair) for pair in kept]))


def _try_su2(arithmetic: RandomArithmetic, alpha: Scalar) -> tuple[Quaternion, Scalar]:
    """One try at h with the weight exp(alpha h0), and a number that is positive if it succeeded.

    It draws delta = 1 - h0 as Kennedy and Pendleton do (Phys. Lett. B 156 (1985) 393). At a small
    alpha, where that seldom succeeds, it draws from the Haar measure and accepts on the weight.
    """
    first, second, test, height = (arithmetic.uniform() for _ in range(4))
    cos, sin = arithmetic.direction()
    log_first = arithmetic.log(first)
    strong = arithmetic.divide(-(log_first + cos * cos * arithmetic.log(second)), alpha)
    weak = 1.0 - arithmetic.sqrt(second) * sin
    delta = arithmetic.if_less(alpha, _WEAK_COUPLING, weak, strong)
    margin = arithmetic.if_less(
        alpha, _WEAK_COUPLING, -(log_first + alpha * weak), 1.0 - 0.5 * strong - test * test
    )

    # The other three components are uniform on a sphere. Failed tries may hold NaN.
    squared_radius, z = delta * (2.0 - delta), 2.0 * height - 1.0
    along, across = (arithmetic.sqrt(squared_radius * share) for share in (1.0, 1.0 - z * z))
    cos, sin = arithmetic.direction()
    turn = Complex(cos * cos - sin * sin, 2.0 * cos * sin)
    return Quaternion(Complex(1.0 - delta, along * z), turn.scaled(across)), margin
