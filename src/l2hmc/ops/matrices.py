"""Complex numbers and square matrices of any size, made of real scalars.

An N x N matrix is 2 N^2 scalars, in the order [row, column, real or imaginary part].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from l2hmc.ops.scalars import Scalar, Scalars


class Complex(NamedTuple):
    re: Scalar
    im: Scalar

    def conj(self) -> "Complex":
        return Complex(self.re, -self.im)

    def negated(self) -> "Complex":
        return Complex(-self.re, -self.im)

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def scaled(self, factor: Scalar) -> "Complex":
        return Complex(factor * self.re, factor * self.im)

    def times(self, other: "Complex") -> "Complex":
        return dot([self], [other])


def dot(left: Sequence[Complex], right: Sequence[Complex], start: Complex | None = None) -> Complex:
    """start + sum a b, with one running sum for each part: each term is a fused multiply-add."""
    re, im = start or (left[0].re * right[0].re, left[0].re * right[0].im)
    for index, (a, b) in enumerate(zip(left, right, strict=True)):
        if index or start:
            re, im = re + a.re * b.re, im + a.re * b.im
        re, im = re - a.im * b.im, im + a.im * b.re
    return Complex(re, im)


def real_dot(left: Scalars, right: Scalars) -> Scalar:
    return sum(a * b for a, b in zip(left, right, strict=True))


def numbers(scalars: Scalars) -> list[Complex]:
    """Pairs of scalars as complex numbers."""
    return list(map(Complex, scalars[::2], scalars[1::2]))


def parts(row: Sequence[Complex]) -> Scalars:
    """The inverse of `numbers`."""
    return [part for entry in row for part in entry]


def size_of(matrix: Scalars) -> int:
    return math.isqrt(len(matrix) // 2)


def rows(matrix: Scalars, size: int = 0) -> list[Scalars]:
    """The scalars of each row. A matrix that is not square needs the `size` of a row."""
    width = 2 * (size or size_of(matrix))
    return [matrix[start : start + width] for start in range(0, len(matrix), width)]


def entries(matrix: Scalars, size: int = 0) -> list[list[Complex]]:
    return list(map(numbers, rows(matrix, size)))


def from_entries(table: Sequence[Sequence[Complex]]) -> Scalars:
    return [part for row in table for part in parts(row)]


def dagger(matrix: Scalars) -> Scalars:
    columns = zip(*entries(matrix), strict=True)
    return from_entries([[entry.conj() for entry in column] for column in columns])


def from_hermitian(table: Sequence[Sequence[Complex]]) -> Scalars:
    """The n^2 real numbers of a Hermitian matrix: real parts on and above the diagonal."""
    size = range(len(table))
    return [table[i][j].re if i <= j else table[j][i].im for i in size for j in size]


def hermitian_entries(scalars: Scalars) -> list[list[Complex]]:
    """The inverse of `from_hermitian`."""
    n = math.isqrt(len(scalars))

    def entry(i: int, j: int) -> Complex:
        if i > j:
            return entry(j, i).conj()
        return Complex(scalars[i * n + j], scalars[j * n + i] if i < j else 0.0 * scalars[0])

    return [[entry(i, j) for j in range(n)] for i in range(n)]
