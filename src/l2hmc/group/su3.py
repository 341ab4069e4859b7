"""SU(3), written on real "scalars": whole arrays on the portable path, vector lanes in kernels.

A matrix is 18 scalars, [row, column, real or imaginary]. An algebra element is the 8 scalars v_a
of v_a T_a, with T_a = i lambda_a / 2 and the Gell-Mann matrices lambda_a.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

Scalar: TypeAlias = Any
Scalars: TypeAlias = Sequence[Scalar]

_ROOT_THIRD = 1 / math.sqrt(3)
_PAIRS = ((0, 1), (0, 2), (1, 2))
# Together these reach rounding accuracy for eigenvalues up to the limit.
_TAYLOR_DEGREE = 27
_SQUARINGS = 2
_EIGENVALUE_LIMIT = 12.0


class Arithmetic(Protocol):
    """What scalars must offer beyond +, - and *."""

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        """Of two matrices."""

    def inverse_root(self, a: Scalar) -> Scalar: ...

    def nan_above(self, a: Scalar, limit: float) -> Scalar:
        """`a`, or NaN where it exceeds `limit`."""


class Complex(NamedTuple):
    re: Scalar
    im: Scalar

    def conj(self) -> "Complex":
        return Complex(self.re, -self.im)

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def scaled(self, factor: Scalar) -> "Complex":
        return Complex(factor * self.re, factor * self.im)

    def times(self, other: "Complex") -> "Complex":
        return dot([self], [other])


def dot(left: Sequence[Complex], right: Sequence[Complex]) -> Complex:
    """One running sum for each part, so that every term can be a fused multiply-add."""
    re, im = left[0].re * right[0].re, left[0].re * right[0].im
    for index, (a, b) in enumerate(zip(left, right, strict=True)):
        if index:
            re, im = re + a.re * b.re, im + a.re * b.im
        re, im = re - a.im * b.im, im + a.im * b.re
    return Complex(re, im)


def entries(matrix: Scalars) -> list[list[Complex]]:
    return [
        [Complex(*matrix[6 * i + 2 * j : 6 * i + 2 * j + 2]) for j in range(3)] for i in range(3)
    ]


def from_entries(rows: Sequence[Sequence[Complex]]) -> Scalars:
    return [part for row in rows for entry in row for part in entry]


def dagger(matrix: Scalars) -> Scalars:
    return from_entries(
        [[z.conj() for z in column] for column in zip(*entries(matrix), strict=True)]
    )


def real_trace(matrix: Scalars) -> Scalar:
    return matrix[0] + matrix[8] + matrix[16]


def algebra_part(matrix: Scalars) -> Scalars:
    """The traceless anti-Hermitian part: its components are Im tr(lambda_a M)."""
    m = entries(matrix)
    (v1, v2), (v4, v5), (v6, v7) = (
        (m[i][j].im + m[j][i].im, m[i][j].re - m[j][i].re) for i, j in _PAIRS
    )
    v8 = _ROOT_THIRD * (m[0][0].im + m[1][1].im - 2.0 * m[2][2].im)
    return [v1, v2, m[0][0].im - m[1][1].im, v4, v5, v6, v7, v8]


def exp(arithmetic: Arithmetic, v: Scalars, step: Scalar) -> Scalars:
    """exp(step v_a T_a) = f0 + f1 Q + f2 Q^2, by Cayley-Hamilton (M. Luescher, hep-lat/0409106).

    It is a polynomial, and so smooth at zero. Past its range it is NaN, which rejects a proposal.
    """
    v1, v2, v3, v4, v5, v6, v7, v8 = ((step * 0.5 ** (_SQUARINGS + 1)) * part for part in v)
    v8 = _ROOT_THIRD * v8
    diagonal = [v8 + v3, v8 - v3, -2.0 * v8]
    a, b, c = upper = [Complex(v1, -v2), Complex(v4, -v5), Complex(v6, -v7)]
    aa, bb, cc = (z.re * z.re + z.im * z.im for z in upper)
    diagonal2 = [d * d + s for d, s in zip(diagonal, (aa + bb, aa + cc, bb + cc), strict=True)]
    crossed = [b.times(c.conj()), a.times(c), a.conj().times(b)]
    upper2 = [x.plus(z.scaled(-d)) for x, z, d in zip(crossed, upper, diagonal[::-1], strict=True)]

    # Q^3 = c1 Q + c0, and no eigenvalue exceeds sqrt(4 c1 / 3).
    c0 = diagonal[0] * (diagonal[1] * diagonal[2] - cc) - diagonal[1] * bb - diagonal[2] * aa
    c0 = c0 + 2.0 * (crossed[1].re * b.re + crossed[1].im * b.im)
    c1 = 0.5 * (diagonal2[0] + diagonal2[1] + diagonal2[2])
    c1 = arithmetic.nan_above(c1, 0.75 * (_EIGENVALUE_LIMIT / 2**_SQUARINGS) ** 2)
    f0, f1, f2 = _exp_coefficients(c0, c1)

    rows: list[list[Any]] = [[None] * 3 for _ in range(3)]
    for i in range(3):
        rows[i][i] = f0.plus(f1.scaled(diagonal[i])).plus(f2.scaled(diagonal2[i]))
    for (i, j), z, z2 in zip(_PAIRS, upper, upper2, strict=True):
        even = f1.scaled(z.re).plus(f2.scaled(z2.re))
        odd = f1.scaled(z.im).plus(f2.scaled(z2.im))
        rows[i][j] = Complex(even.re - odd.im, even.im + odd.re)
        rows[j][i] = Complex(even.re + odd.im, even.im - odd.re)
    return from_entries(rows)


def _exp_coefficients(c0: Scalar, c1: Scalar) -> tuple[Complex, Complex, Complex]:
    f0 = f1 = f2 = Complex(0.0, 0.0)
    for power in range(_TAYLOR_DEGREE, -1, -1):
        term = (1, 1j, -1, -1j)[power % 4] / math.factorial(power)
        f0, f1, f2 = f2.scaled(c0).plus(Complex(term.real, term.imag)), f2.scaled(c1).plus(f0), f1
    for _ in range(_SQUARINGS):
        twice0 = f0.plus(f0)
        cubic, quartic = f1.plus(f1).times(f2), f2.times(f2)
        f0, f1, f2 = (
            f0.times(f0).plus(cubic.scaled(c0)),
            twice0.times(f1).plus(cubic.scaled(c1)).plus(quartic.scaled(c0)),
            dot([twice0, f1], [f2, f1]).plus(quartic.scaled(c1)),
        )
    return f0, f1, f2


def third_row(first: Sequence[Complex], second: Sequence[Complex]) -> list[Complex]:
    """The last row of the SU(3) matrix that has these two."""
    return [
        dot([first[i], first[j]], [second[j], Complex(-second[i].re, -second[i].im)]).conj()
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]


def reunitarise(arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
    """Gram-Schmidt on two rows; the third follows from them. SU(3) is left as it is."""

    def normalised(row: Sequence[Complex]) -> list[Complex]:
        factor = arithmetic.inverse_root(dot([z.conj() for z in row], row).re)
        return [z.scaled(factor) for z in row]

    first, second, _ = entries(matrix)
    a = normalised(first)
    overlap = dot([z.conj() for z in a], second).scaled(-1.0)
    b = normalised([z.plus(overlap.times(w)) for z, w in zip(second, a, strict=True)])
    return from_entries([a, b, third_row(a, b)])


def haar(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Complex [*shape, 3, 3]: two Gaussian rows, made orthonormal, are uniform on the group."""
    rows = rng.standard_normal((2, *shape, 3, 2)).view(complex)[..., 0]
    first = rows[0] / np.linalg.norm(rows[0], axis=-1, keepdims=True)
    second = rows[1] - first * np.vecdot(first, rows[1])[..., None]
    second /= np.linalg.norm(second, axis=-1, keepdims=True)
    return np.stack([first, second, np.cross(first, second).conj()], axis=-2)
