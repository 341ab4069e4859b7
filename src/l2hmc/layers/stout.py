"""The stencils of a stout step U' = exp(X) U, with X = -[U Omega] and Omega = sum_k rho_k S_k.

The S_k are the link's staples, and [m] is the part of m in the algebra. While sum |rho_k| < 1 the
step is invertible (Luescher, arXiv:0907.5491). Omega is a complex N x N matrix.
"""

import math
from functools import cache
from itertools import combinations, count

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil, strip_sums
from l2hmc.kernels.tape import flat, split
from l2hmc.lattice.stencils import Inputs, columns
from l2hmc.ops.matrices import dagger
from l2hmc.ops.scalars import Arithmetic, Scalars

CONTRACTION = 0.75  # the largest sum |rho_k|
ITERATIONS_A_CALL = 8
TOLERANCES = {"float32": 1e-7, "float64": 1e-13}


def staple_count(group: Group) -> int:
    return 2 * (group.dimensions - 1)


def feature_count(group: Group) -> int:
    return 2 * math.comb(staple_count(group), 2)


def _matrix(group: Group, column: int = 0) -> Operand:
    return Operand(2 * group.colours**2, (column,))


@cache
def staples(group: Group) -> Stencil:
    """The link, its staples, and Re and Im tr / N of the loop that each two of those form.

    Column 0 is that of the outputs, and 1 the link's. Each staple then has three, from the link's
    end on: first the one on the upper side of an axis, and then the one on its lower side.
    """
    number = staple_count(group)

    def parts(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        found = []
        for k, (first, second, third) in enumerate(split(inputs[1:], [3] * number)):
            first, third = (group.inverse(first), third) if k % 2 else (first, group.inverse(third))
            start = group.multiply(arithmetic, first, group.inverse(second))
            found.append(group.multiply(arithmetic, start, third))
        loops = (group.multiply(arithmetic, a, group.inverse(b)) for a, b in combinations(found, 2))
        traces = [group.trace(arithmetic, loop) for loop in loops]
        return [inputs[0], flat([group.complex_matrix(arithmetic, a) for a in found]), flat(traces)]

    widths = (group.link_width, number * _matrix(group).width, feature_count(group))
    return Stencil(
        parts, (columns(group.link_width, 1 + 3 * number, 1),), tuple(map(Operand, widths))
    )


@cache
def weighted_sum(group: Group) -> Stencil:
    """Omega, from the staples and their coefficients."""
    number, matrix = staple_count(group), _matrix(group)

    def total(_arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        by_entry = zip(*split(inputs[0], [matrix.width] * number), strict=True)
        return [[sum(r * a for r, a in zip(inputs[1], own, strict=True)) for own in by_entry]]

    return Stencil(total, (Operand(number * matrix.width), Operand(number)), (matrix,))


def _moved(
    group: Group, arithmetic: Arithmetic, link: Scalars, omega: Scalars, base: Scalars, sign: float
) -> Scalars:
    """exp(sign X) base, with the X of this link."""
    product = arithmetic.product(group.complex_matrix(arithmetic, link), omega)
    turn = group.exp(arithmetic, group.algebra_part(arithmetic, product), -sign)
    return group.multiply(arithmetic, turn, base)


@cache
def step(group: Group) -> Stencil:
    """U', from U and Omega."""
    link = Operand(group.link_width)
    return Stencil(
        lambda ar, a, _: [_moved(group, ar, a[0], a[1], a[0], 1.0)], (link, _matrix(group)), (link,)
    )


@cache
def iterations(group: Group) -> Stencil:
    """From a guess of U, Omega and U', a better guess: it repeats U = exp(-X) U'."""

    def iteration(
        arithmetic: Arithmetic, guess: Scalars, omega: Scalars, image: Scalars
    ) -> list[Scalars]:
        return [_moved(group, arithmetic, guess, omega, image, -1.0)]

    def repeated(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        guess, *fixed = inputs
        for _count in range(ITERATIONS_A_CALL):
            (guess,) = arithmetic.call(iteration, guess, *fixed)
        return [guess]

    link = Operand(group.link_width)
    return Stencil(repeated, (link, _matrix(group), link), (link,))


@cache
def difference(group: Group) -> Stencil:
    """The second field less the first, at the link's own place among all links."""
    link = Operand(group.link_width)
    return Stencil(
        lambda _, a, __: [[new - old for old, new in zip(*a, strict=True)]],
        (link, link),
        (Operand(group.link_width, (1,)),),
    )


def _series_step(
    arithmetic: Arithmetic, x: Scalars, y: Scalars, first: Scalars, factor: Scalars
) -> list[Scalars]:
    """first - factor (x y - y x), for anti-Hermitian x and y."""
    product = arithmetic.product(x, y)
    return [
        [a - factor[0] * (b - c) for a, b, c in zip(first, product, dagger(product), strict=True)]
    ]


@cache
def jacobian_column(group: Group, dtype: str) -> Stencil:
    """T + sum_k (-ad X)^k dX / (k + 1)!, where dX is the change of X along the generator T.

    These are the columns of the Jacobian, but for a rotation. It reads T, and then U and Omega.
    """
    largest = 2 * CONTRACTION  # eigenvalue of ad X
    terms = next(k for k in count(1) if largest**k / math.factorial(k + 1) < TOLERANCES[dtype])

    def column(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        unit, link, omega = inputs
        product = arithmetic.product(group.complex_matrix(arithmetic, link), omega)
        x, change = (
            group.generator([-a for a in group.algebra_part(arithmetic, matrix)])
            for matrix in (product, arithmetic.product(group.generator(unit), product))
        )
        series = change
        for k in () if group.abelian else range(terms, 1, -1):
            (series,) = arithmetic.call(_series_step, x, series, change, [1 / k])
        return [[a + b for a, b in zip(unit, group.algebra_part(arithmetic, series), strict=True)]]

    algebra = Operand(group.algebra_width)
    return Stencil(
        column, (algebra, Operand(group.link_width, (1,)), _matrix(group, 1)), (algebra,)
    )


@cache
def log_determinant(size: int) -> Stencil:
    """The sum over all entries, by elimination. A matrix this close to 1 needs no pivoting."""

    def total(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        rows, determinant = split(inputs[0], [size] * size), 1.0
        while rows:
            (pivot, *top), *others = rows
            factors = (arithmetic.divide(row[0], pivot) for row in others)
            pairs = zip(factors, others, strict=True)
            rows = [[a - f * b for a, b in zip(row[1:], top, strict=True)] for f, row in pairs]
            determinant = determinant * pivot
        return [[arithmetic.log(determinant)]]

    return Stencil(total, (Operand(size * size),), (strip_sums(1),))
