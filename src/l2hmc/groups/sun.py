"""SU(N) in four dimensions. A link is its complex matrix, in the layout of `ops.matrices`.

The generators are T_a = i lambda_a / 2, with the Gell-Mann matrices lambda_a in their usual order:
for each column j, the real and the imaginary one of each row i < j, and then a diagonal one.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from l2hmc.groups import exponential, subgroups
from l2hmc.groups.protocol import BulkTransition, Group
from l2hmc.ops.matrices import (
    Complex,
    dagger,
    dot,
    entries,
    from_entries,
    numbers,
    parts,
    real_dot,
    rows,
)
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars, Subroutine

# The real diagonal of a Hermitian matrix, and its entries above that by (row, column).
Hermitian = tuple[list[Scalar], dict[tuple[int, int], Complex]]

_PRESET_COLOURS = 3
# With Wilson's action, one lattice spacing has about one value of (beta + this) / N^2.
_BETA_SHIFT = 0.435
# `benchmarks/sun_bulk.py` finds these.
_BULK_TRANSITIONS = {
    5: BulkTransition(16.66, 16.6, 0.49),
    6: BulkTransition(24.44, 24.3, 0.48),
    7: BulkTransition(33.65, 33.35, 0.475),
    8: BulkTransition(44.35, 43.8, 0.475),
}
# From other codes. Those of an even N are from C. Bonati's yang-mills.
_REFERENCE_PLAQUETTES = {
    2: (2.4, 0.63478, 24e-5),
    3: (6.0, 0.59692, 16e-5),
    4: (11.0, 0.58013, 32e-5),
    6: (25.6, 0.57552, 33e-5),
}


class SUN(Group):
    """Its formulas call subroutines, so that the size of a kernel grows only as N^2."""

    dimensions, abelian, generator_norm, link_dtype_kinds = 4, False, 0.5, "cfiu"
    precision, starts = "float64", ("cold", "hot")
    gauge_formats: tuple[str, ...] = ("nersc", "ildg", "scidac", "h5")
    preset = "experiment/su3"

    def __init__(self, colours: int) -> None:
        self.name, self.colours = f"SU{colours}", colours
        self.link_width = self.matrix_width = self.compressed_width = 2 * colours**2
        self.algebra_width = colours**2 - 1
        self.link_shape, self.momentum_shape = (colours, colours), (self.algebra_width,)
        self.relative_size = self.algebra_width / (_PRESET_COLOURS**2 - 1)
        self.bulk_transition = _BULK_TRANSITIONS.get(colours)
        self.reference_plaquette = _REFERENCE_PLAQUETTES.get(colours)
        self.identity = tuple(self.components(np.eye(colours), "float64").tolist())
        # Neighbouring rows come first, so that successive subgroups seldom wait for each other.
        pairs = ((i, j) for j in range(colours) for i in range(j))
        self._subgroups = sorted(pairs, key=lambda pair: (pair[1] - pair[0], pair[0] % 2))

    def matching_beta(self, beta: float, other: Group, is_wilson: bool) -> float:
        if other.abelian or other.colours == self.colours:
            return beta
        shift = _BETA_SHIFT * is_wilson
        return float(f"{max((beta + shift) * (self.colours / other.colours) ** 2 - shift, 0):.4g}")

    def _call(
        self, arithmetic: Arithmetic, function: Subroutine, *arguments: Scalars
    ) -> list[Scalars]:
        return arithmetic.call(function, *arguments)

    def multiply(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalars:
        return arithmetic.product(a, b)

    def inverse(self, a: Scalars) -> Scalars:
        return dagger(a)

    def trace(self, arithmetic: Arithmetic, a: Scalars) -> Complex:
        step = 2 * self.colours + 2
        return Complex(sum(a[::step]), sum(a[1::step])).scaled(1 / self.colours)

    def overlap(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalar:
        return sum(map(real_dot, rows(a), rows(b))) * (1 / self.colours)

    def distance(self, arithmetic: Arithmetic, a: Scalars) -> Scalar:
        """1 - Re tr a / N, over its largest value."""
        most = 1 + math.cos(math.pi * (self.colours % 2) / self.colours)
        return (1.0 - self.trace(arithmetic, a).re) * (1 / most)

    def to_algebra(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        """The components are Im tr(lambda_a a)."""
        m, found, above = entries(a), [], 0.0
        for j in range(1, self.colours):
            for i in range(j):
                found += [m[i][j].im + m[j][i].im, m[i][j].re - m[j][i].re]
            above = above + m[j - 1][j - 1].im
            found.append(_diagonal_norm(j) * (above - float(j) * m[j][j].im))
        return found

    def algebra_gradient(self, arithmetic: Arithmetic, a: Scalars, gradient: Scalars) -> Scalars:
        return self.trace_gradient(arithmetic, arithmetic.product(a, dagger(gradient)))

    def trace_gradient(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        return [-self.generator_norm * part for part in SUN.to_algebra(self, arithmetic, matrix)]

    def _hermitian(self, v: Scalars, factor: Scalar) -> Hermitian:
        """factor v_a lambda_a."""
        rest = (factor * part for part in v)
        upper = dict[tuple[int, int], Complex]()
        weights = [0.0]
        for j in range(1, self.colours):
            upper |= {(i, j): Complex(next(rest), -next(rest)) for i in range(j)}
            weights.append(_diagonal_norm(j) * next(rest))
        diagonal, later = [], 0.0
        for j in reversed(range(self.colours)):
            diagonal.append(later - float(j) * weights[j])
            later = later + weights[j]
        return diagonal[::-1], upper

    def generator(self, v: Scalars) -> Scalars:
        return parts([Complex(-z.im, z.re) for z in numbers(_whole(self._hermitian(v, 0.5)))])

    def _powers(self, arithmetic: Arithmetic, q: Hermitian) -> tuple[list[Hermitian], list[Scalar]]:
        """Q, ..., Q^(N-1), and tr Q^2, ..., tr Q^N."""
        (diagonal, upper), size = q, range(self.colours)
        power = first = _whole(q)
        powers = [q]
        while len(powers) < self.colours - 1:
            m = entries(power := arithmetic.product(power, first))
            powers.append(([m[i][i].re for i in size], {(i, j): m[i][j] for i, j in upper}))
        last = 2.0 * real_dot(parts([*upper.values()]), parts([*powers[-1][1].values()]))
        return powers, [*(sum(d) for d, _ in powers[1:]), last + real_dot(diagonal, powers[-1][0])]

    def exp(self, arithmetic: Arithmetic, v: Scalars, step: Scalar) -> Scalars:
        powers, traces = self._powers(
            arithmetic, self._hermitian(v, step * (0.5 * exponential.SHRINKING))
        )
        traces[0] = exponential.within_range(arithmetic, traces[0], self.colours)
        constant, *f = exponential.coefficients(exponential.lower_powers(traces))

        def combined(values: Sequence[Scalar]) -> Complex:
            return Complex(real_dot([z.re for z in f], values), real_dot([z.im for z in f], values))

        table: list[list[Any]] = [[None] * self.colours for _ in range(self.colours)]
        for i, row in enumerate(table):
            row[i] = constant.plus(combined([diagonal[i] for diagonal, _ in powers]))
        for i, j in powers[0][1]:
            even, odd = map(combined, zip(*(upper[i, j] for _, upper in powers), strict=True))
            table[i][j] = Complex(even.re - odd.im, even.im + odd.re)
            table[j][i] = Complex(even.re + odd.im, even.im - odd.re)
        return from_entries(table)

    def _orthonormal(self, arithmetic: Arithmetic, given: Sequence[Scalars]) -> list[Scalars]:
        """These rows after the Gram-Schmidt process."""
        done: list[Scalars] = []
        for row in given:
            for other in done:
                (row,) = self._call(arithmetic, _without, row, other)
            done += self._call(arithmetic, _normalised, row)
        return done

    def _determinant(self, arithmetic: Arithmetic, given: Sequence[Scalars]) -> Complex:
        """Givens rotations, which keep the determinant, make these rows triangular."""
        upper, *others = given
        if not others:
            return Complex(*upper)
        for n, lower in enumerate(others):
            upper, others[n] = self._call(arithmetic, _rotated, upper, lower)
        return self._determinant(arithmetic, others).scaled(upper[0])

    def project(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        *first, last = unitary = self._orthonormal(arithmetic, rows(a))
        phase = self._determinant(arithmetic, unitary)
        phase = phase.conj().scaled(arithmetic.inverse_root(real_dot(phase, phase)))
        return from_entries([*map(numbers, first), [phase.times(z) for z in numbers(last)]])

    def towards_group(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        """A Newton-Schulz step towards the polar factor, and a turn towards determinant 1."""
        cubed = arithmetic.product(matrix, arithmetic.product(dagger(matrix), matrix))
        matrix = [1.5 * a - 0.5 * b for a, b in zip(matrix, cubed, strict=True)]
        re, im = self._determinant(arithmetic, rows(matrix))
        # The phase of N - 1 + det is about that of det over N.
        turn = Complex(self.colours - 1.0 + re, -im)
        turn = turn.scaled(arithmetic.inverse_root(real_dot(turn, turn)))
        return parts([turn.times(entry) for entry in numbers(matrix)])

    def _in_subgroups(
        self,
        update: Any,
        order: Sequence[tuple[int, int]],
        link: Scalars,
        staples: Scalars,
        *more: Scalars,
    ) -> Scalars:
        held = rows(link)
        columns = [parts(column) for column in zip(*entries(staples), strict=True)]
        for i, j in order:
            held[i], held[j] = update(held[i], held[j], columns[i], columns[j], *more)
        return [scalar for row in held for scalar in row]

    def heat_bath(
        self, arithmetic: RandomArithmetic, link: Scalars, staples: Scalars, beta: Scalar
    ) -> Scalars:
        """It visits every SU(2) subgroup, and then removes the rounding errors."""
        update = partial(self._call, arithmetic, subgroups.heat_bath)
        new = self._in_subgroups(
            update, self._subgroups, link, staples, [beta * (1 / self.colours)]
        )
        return self.project(arithmetic, new)

    def overrelax(
        self, arithmetic: Arithmetic, link: Scalars, staples: Scalars, backwards: bool
    ) -> Scalars:
        update = partial(self._call, arithmetic, subgroups.overrelax)
        return self._in_subgroups(update, self._subgroups[:: -1 if backwards else 1], link, staples)

    def haar(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Gaussian rows, made orthonormal, are uniform on U(N). The last then loses the phase."""
        found = rng.standard_normal((self.colours, *shape, self.colours, 2)).view(complex)[..., 0]
        for n, row in enumerate(found):
            for other in found[:n]:
                row -= other * np.vecdot(other, row)[..., None]
            row /= np.linalg.norm(row, axis=-1, keepdims=True)
        found[-1] /= np.linalg.det(np.moveaxis(found, 0, -2))[..., None]
        return np.ascontiguousarray(np.moveaxis(found, 0, -2))

    def components(self, links: np.ndarray, dtype: str) -> np.ndarray:
        matrices = np.ascontiguousarray(links, np.result_type(dtype, np.complex64))
        return matrices.view(dtype).reshape(*links.shape[:-2], -1)

    def links(self, components: np.ndarray) -> np.ndarray:
        complex_type = np.result_type(components.dtype, np.complex64)
        entries = np.ascontiguousarray(components).view(complex_type)
        return entries.reshape(*components.shape[:-1], *self.link_shape)


def _whole(q: Hermitian) -> Scalars:
    diagonal, upper = q
    whole = {(j, i): z.conj() for (i, j), z in upper.items()} | upper
    whole |= {(i, i): Complex(d, 0.0 * d) for i, d in enumerate(diagonal)}
    size = range(len(diagonal))
    return from_entries([[whole[i, j] for j in size] for i in size])


def _diagonal_norm(j: int) -> float:
    """The diagonal Gell-Mann matrix of column j is this times diag(1, ..., 1, -j, 0, ...)."""
    return math.sqrt(2 / (j * (j + 1)))


def _normalised(arithmetic: Arithmetic, row: Scalars) -> list[Scalars]:
    factor = arithmetic.inverse_root(real_dot(row, row))
    return [[factor * part for part in row]]


def _without(_arithmetic: Arithmetic, row: Scalars, unit: Scalars) -> list[Scalars]:
    """The row without its part along a unit vector."""
    along = dot([z.conj() for z in numbers(unit)], numbers(row)).negated()
    pairs = zip(numbers(row), numbers(unit), strict=True)
    return [parts([z.plus(along.times(w)) for z, w in pairs])]


def _rotated(arithmetic: Arithmetic, upper: Scalars, lower: Scalars) -> list[Scalars]:
    """Mixes two rows. The upper then starts with a real number, and the lower loses a 0."""
    turn, square = subgroups.with_norm(
        arithmetic, *(Complex(*r[:2]).conj() for r in (upper, lower))
    )
    upper, lower = turn.scaled(arithmetic.inverse_root(square)).on_rows(upper, lower)
    return [upper, lower[2:]]
