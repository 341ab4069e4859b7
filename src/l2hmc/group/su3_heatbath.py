"""The heat bath and overrelaxation of one SU(3) link U, whose weight is exp(beta/3 Re tr U A).

Both act on the three SU(2) subgroups in turn (Cabibbo and Marinari, Phys. Lett. B 119 (1982) 387).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from l2hmc.group import su3
from l2hmc.group.su3 import Arithmetic, Complex, Scalar, Scalars

_SUBGROUPS = ((0, 1), (1, 2), (0, 2))
# Below this squared norm a block has no direction, and the identity stands in for it.
_TINY = 1e-30
# At this coupling both ways of drawing succeed in 46% of the tries. Elsewhere one does better.
_WEAK_COUPLING = 0.85


class RandomArithmetic(Arithmetic, Protocol):
    """What the updates need beyond `Arithmetic`. None of it is differentiable."""

    def divide(self, a: Scalar, b: Scalar) -> Scalar: ...

    def sqrt(self, a: Scalar) -> Scalar: ...

    def log(self, a: Scalar) -> Scalar: ...

    def cos_sin(self, angle: Scalar) -> tuple[Scalar, Scalar]:
        """The cosine and sine of an angle in [-pi/2, pi/2]."""

    def if_less(self, a: Scalar, b: Scalar, then: Scalar, otherwise: Scalar) -> Scalar: ...

    def uniform(self) -> Scalar:
        """The next random number in (0, 1)."""


class SU2(NamedTuple):
    """The matrix [[a, b], [-b*, a*]], which is in SU(2) if its norm is 1."""

    a: Complex
    b: Complex

    def times(self, other: "SU2") -> "SU2":
        return SU2(
            *self.mix([other.a, other.b], [Complex(-other.b.re, other.b.im), other.a.conj()])
        )

    def mix(self, upper: Sequence[Complex], lower: Sequence[Complex]) -> list[Complex]:
        """The upper row of this matrix times the one with these two rows."""
        return [su3.dot([self.a, self.b], column) for column in zip(upper, lower, strict=True)]

    def scaled(self, factor: Scalar) -> "SU2":
        return SU2(self.a.scaled(factor), self.b.scaled(factor))


# (w^-1 times its norm, the squared norm) -> the SU(2) matrix to apply
Rule = Callable[[SU2, Scalar], SU2]


def _update(
    arithmetic: RandomArithmetic,
    link: Scalars,
    staples: Scalars,
    rule: Rule,
    backwards: bool = False,
) -> Scalars:
    """Multiplies the link from the left by a matrix of each subgroup.

    For h in the subgroup, Re tr h U A is a constant plus half of Re tr h w, where w is the
    projection of that 2x2 block of U A onto the multiples of SU(2).
    """
    rows, loop = su3.entries(link), su3.entries(arithmetic.product(link, staples))
    for i, j in _SUBGROUPS[::-1] if backwards else _SUBGROUPS:
        a = Complex(loop[i][i].re + loop[j][j].re, loop[j][j].im - loop[i][i].im)
        b = Complex(loop[j][i].re - loop[i][j].re, -(loop[i][j].im + loop[j][i].im))
        rest = a.im * a.im + b.re * b.re + b.im * b.im
        a = Complex(arithmetic.if_less(rest + a.re * a.re, _TINY, math.sqrt(_TINY), a.re), a.im)
        h = rule(SU2(a, b), rest + a.re * a.re)
        lower = SU2(Complex(-h.b.re, h.b.im), h.a.conj())
        for matrix in (loop, rows):
            matrix[i], matrix[j] = h.mix(matrix[i], matrix[j]), lower.mix(matrix[i], matrix[j])
    return su3.from_entries(rows)


def overrelax(
    arithmetic: RandomArithmetic, link: Scalars, staples: Scalars, backwards: bool = False
) -> Scalars:
    """Applies w^-2 in each subgroup, which moves the link as far as can be at the same action.

    Each of these is its own inverse, so taking the subgroups `backwards` undoes the update.
    """

    def reflect(inverse: SU2, squared_norm: Scalar) -> SU2:
        a, b = inverse
        factor = arithmetic.divide(2.0 * a.re, squared_norm)
        return SU2(Complex(factor * a.re - 1.0, factor * a.im), b.scaled(factor))

    return _update(arithmetic, link, staples, reflect, backwards)


def heat_bath(
    arithmetic: RandomArithmetic, link: Scalars, staples: Scalars, beta: Scalar
) -> Scalars:
    """Draws a new link in each subgroup, and reunitarises the result.

    Each draw is tried once, and the link stays if it fails. That is exact, because the chance of
    failing depends on the norm of w alone, which no matrix of the subgroup changes.
    """

    def draw(inverse: SU2, squared_norm: Scalar) -> SU2:
        norm = arithmetic.sqrt(squared_norm)
        h, margin = _draw_su2(arithmetic, beta * norm * (1 / 3))
        drawn = h.times(inverse.scaled(arithmetic.divide(1.0, norm)))
        parts = [
            arithmetic.if_less(0.0, margin, new, old)
            for new, old in zip((*drawn.a, *drawn.b), (1.0, 0.0, 0.0, 0.0), strict=True)
        ]
        return SU2(Complex(*parts[:2]), Complex(*parts[2:]))

    return su3.reunitarise(arithmetic, _update(arithmetic, link, staples, draw))


def _draw_su2(arithmetic: RandomArithmetic, alpha: Scalar) -> tuple[SU2, Scalar]:
    """One try at h with the weight exp(alpha h0), and a number that is positive if it succeeded.

    It draws delta = 1 - h0 as Kennedy and Pendleton do (Phys. Lett. B 156 (1985) 393). At a weak
    coupling, where that seldom succeeds, it draws from the Haar measure and accepts on the weight.
    """
    first, second, angle, test, height, azimuth = (arithmetic.uniform() for _ in range(6))
    cos, sin = arithmetic.cos_sin(math.pi * angle - math.pi / 2)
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
    cos, sin = arithmetic.cos_sin(math.pi * azimuth - math.pi / 2)
    turn = Complex(cos * cos - sin * sin, 2.0 * cos * sin)
    return SU2(Complex(1.0 - delta, along * z), turn.scaled(across)), margin
