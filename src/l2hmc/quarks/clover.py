"""The clover term A = 1 - kappa c_sw sum_{mu < nu} sigma_mu,nu G_mu,nu, its inverse and its force.

sigma_mu,nu = i gamma_mu gamma_nu, and G_mu,nu = (C - C^+) / 8i, where C is the sum of the four
plaquettes at a site that turn from mu to nu. A has one Hermitian block for each chirality.
"""

import math
from functools import cache, reduce
from itertools import product

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Pattern, Stencil, strip_sums
from l2hmc.kernels.tape import flat, split
from l2hmc.lattice.boundary import inside
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.paths import SQUARE, corners
from l2hmc.lattice.stencils import Inputs, Loop, columns, loop_stencil
from l2hmc.ops import Array
from l2hmc.ops.matrices import (
    Complex,
    dagger,
    dot,
    entries,
    from_entries,
    from_hermitian,
    hermitian_entries,
    numbers,
)
from l2hmc.ops.scalars import Arithmetic, Scalar, Scalars
from l2hmc.quarks.hopping import clover_width
from l2hmc.quarks.layout import EVEN, ODD, Layout
from l2hmc.quarks.spin import sigma_blocks, spinor_width, turned

_SMALLEST_PIVOT = 1e-6  # a block with a smaller one counts as singular
_CORNERS = len(SQUARE)


@cache
def _leaves(group: Group) -> Stencil:
    """Each plaquette adds its part of G at its four corners."""

    def leaves(arithmetic: Arithmetic, loop: Loop, _: Scalars) -> list[Scalars]:
        found, size = list[Scalars](), range(group.colours)
        for corner in map(loop.corner, range(_CORNERS)):
            p = entries(group.complex_matrix(arithmetic, loop.whole(corner)))
            g = [[turned(p[i][j].minus(p[j][i].conj()), -1j) for j in size] for i in size]
            found.append([0.125 * part for part in from_hermitian(g)])
        return found

    return loop_stencil(group, SQUARE, leaves, columns(group.colours**2, _CORNERS, _CORNERS))


@cache
def _blocks(group: Group) -> Stencil:
    """A from the G of all planes, which lie in one entry. params[0] is kappa c_sw."""
    sigmas, n = sigma_blocks(group.dimensions), group.colours
    planes, spins = sigmas.shape[1:3]

    def blocks(_arithmetic: Arithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        fields = list(map(hermitian_entries, split(inputs[0], [n * n] * planes)))
        places, found = list(product(range(spins), range(n))), list[Scalar]()
        for sigma in sigmas:

            def entry(
                row: tuple[int, int], column: tuple[int, int], sigma: np.ndarray = sigma
            ) -> Complex:
                terms = zip(sigma[:, row[0], column[0]], fields, strict=True)
                total = reduce(
                    Complex.plus, [turned(g[row[1]][column[1]], s) for s, g in terms if s]
                )
                return Complex(float(row == column) - params[0] * total.re, -(params[0] * total.im))

            found += from_hermitian([[entry(row, column) for column in places] for row in places])
        return [found]

    return Stencil(blocks, (Operand(planes * n * n),), (Operand(clover_width(group)),))


def _inverted(arithmetic: Arithmetic, block: Scalars) -> list[Scalars]:
    """The inverse of a Hermitian matrix by Gauss-Jordan elimination, and its determinant."""
    a, determinant = hermitian_entries(block), 1.0
    size = range(len(a))
    for k in size:
        pivot = a[k][k].re
        safe = arithmetic.if_less(_SMALLEST_PIVOT**2, pivot * pivot, pivot, math.nan)
        inverse, determinant = arithmetic.divide(1.0, safe), determinant * pivot
        column = [row[k].scaled(inverse) for row in a]
        for i, j in ((i, j) for i in size for j in size if k != i <= j != k):
            a[i][j] = dot([column[i].negated()], [a[k][j]], a[i][j])
            a[j][i] = a[i][j].conj()
        for i in size:
            a[i][k], a[k][i] = column[i], column[i].conj()
        a[k][k] = Complex(-inverse, 0.0)
    return [[-part for part in from_hermitian(a)], [determinant]]


@cache
def _inverse(group: Group) -> Stencil:
    """A^-1, and the sum of log |det A|."""

    def inverse(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        blocks = split(inputs[0], [len(inputs[0]) // 2] * 2)
        (upper, (a,)), (lower, (b,)) = (arithmetic.call(_inverted, block) for block in blocks)
        return [[*upper, *lower], [0.5 * arithmetic.log(a * a * (b * b))]]

    blocks = Operand(clover_width(group))
    return Stencil(inverse, (blocks,), (blocks, strip_sums(1)))


def _spin_traces(group: Group, blocks: Scalars) -> Scalars:
    """K = tr_spin(sigma O) of each plane, for Hermitian blocks O."""
    sigmas, size = sigma_blocks(group.dimensions), range(group.colours)
    tables, n = list(map(hermitian_entries, split(blocks, [len(blocks) // 2] * 2))), len(size)

    def entry(sigma: np.ndarray, a: int, b: int) -> Complex:
        terms = np.argwhere(sigma)
        return reduce(
            Complex.plus,
            [turned(tables[c][t * n + a][s * n + b], sigma[c, s, t]) for c, s, t in terms],
        )

    by_plane = sigmas.swapaxes(0, 1)
    return flat([from_hermitian([[entry(s, a, b) for b in size] for a in size]) for s in by_plane])


@cache
def _insertions(group: Group, of_spinors: bool) -> Stencil:
    """The K of some blocks, or of the Hermitian part of X Y^+ for two spinors."""

    def traces(_arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        if not of_spinors:
            return [_spin_traces(group, inputs[0])]
        blocks: list[Scalar] = []
        for x, y in zip(*(split(numbers(a), [len(a) // 4] * 2) for a in inputs), strict=True):
            pairs = list(zip(x, y, strict=True))
            outer = [[dot(row, [d.conj(), c.conj()]) for c, d in pairs] for row in pairs]
            blocks += [0.5 * part for part in from_hermitian(outer)]
        return [_spin_traces(group, blocks)]

    reads = (Operand(spinor_width(group)),) * 2 if of_spinors else (Operand(clover_width(group)),)
    planes = sigma_blocks(group.dimensions).shape[1]
    return Stencil(traces, reads, (Operand(planes * group.colours**2),))


@cache
def _leaf_gradient(group: Group) -> Stencil:
    """The gradient of params[0] sum Im tr(K P), over the corners of a plaquette, in its links.

    All K are first carried to corner 0. A link then parts them into those before and after it.
    """

    def gradients(arithmetic: Arithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        times, ways = arithmetic.product, list[Scalars]()  # from corner 0 to each later one

        def between(left: Scalars, middle: Scalars) -> Scalars:
            return times(times(left, middle), dagger(left))

        def plus(a: Scalars, b: Scalars) -> Scalars:
            return [p + q for p, q in zip(a, b, strict=True)]

        for sign, link in zip(SQUARE, inputs, strict=False):
            matrix = group.complex_matrix(arithmetic, link if sign > 0 else group.inverse(link))
            ways.append(times(ways[-1], matrix) if ways else matrix)
        first, *others = (
            from_entries([[turned(z, -1j) for z in row] for row in hermitian_entries(k)])
            for k in inputs[_CORNERS:]
        )
        carried, found = [first, *map(between, ways, others)], list[Scalars]()
        for n, sign in enumerate(SQUARE):
            total = times(ways[-1], reduce(plus, carried[: n + 1]))
            if after := carried[n + 1 :]:
                total = plus(total, times(reduce(plus, after), ways[-1]))
            if corner := n + (sign < 0):
                total = between(dagger(ways[corner - 1]), total)
            gradient = [params[0] * part for part in group.trace_gradient(arithmetic, total)]
            found.append(gradient if sign > 0 else [-part for part in gradient])
        return found

    reads = (columns(group.link_width, _CORNERS), columns(group.colours**2, _CORNERS, _CORNERS))
    return Stencil(gradients, reads, (columns(group.algebra_width, _CORNERS),))


def _pattern(lattice: Lattice) -> Pattern:
    """The links of each plaquette, and then its plane's entry at each corner."""
    paths, dimensions = lattice.plaquettes, len(lattice.shape)
    terms = [
        [
            *lattice.places(path),
            *(Place(at, n, len(paths)) for at in corners(path, dimensions)[:-1]),
        ]
        for n, path in enumerate(paths)
    ]
    return lattice.geometry.pattern(terms)


def _inside(lattice: Lattice, field: Array) -> Array:
    """The clover vanishes on the ends of an open lattice."""
    factors = inside(lattice.shape[0])[:, None]
    return lattice.times_slices(field, factors) if lattice.is_open else field


class Clover:
    """The clover term of some links, which are in the quarks' layout."""

    def __init__(self, layout: Layout, links: Array, strength: float) -> None:
        """`strength` is kappa c_sw."""
        self._layout, self._links, self._strength = layout, links, strength
        lattice, group, ops = layout.lattice, layout.group, layout.ops
        field = _inside(lattice, lattice.apply(_leaves(group), _pattern(lattice), [links]))
        field = ops.reshape(field, (field.shape[0], layout.geometry.blocks, -1, field.shape[3]))
        params = ops.asarray([strength], "float64")
        blocks = lattice.apply(_blocks(group), layout.on_sites(None), [field], params)
        self.even, self.odd = (lattice.aligned(layout.half(blocks, p)) for p in (EVEN, ODD))
        self.odd_inverse, sums = lattice.engine.apply(
            _inverse(group), layout.on_sites(ODD), [self.odd]
        )
        self.odd_log_determinant = lattice.totals(sums)[0]

    def _gradient(self, fields: list[Array], factor: float) -> Array:
        lattice, group, ops = self._layout.lattice, self._layout.group, self._layout.ops
        k = lattice.apply(_insertions(group, len(fields) > 1), self._layout.on_sites(None), fields)
        k = ops.reshape(_inside(lattice, k), (k.shape[0], -1, group.colours**2, k.shape[3]))
        params = ops.asarray([-factor * self._strength / 4], "float64")
        return lattice.apply(_leaf_gradient(group), _pattern(lattice), [self._links, k], params)

    def gradient(self, y: Array, x: Array, factor: float) -> Array:
        """That of `factor` Re Y^+ A X, for spinors on the whole lattice."""
        return self._gradient([x, y], factor)

    def log_determinant_gradient(self, factor: float) -> Array:
        """That of `factor` times `odd_log_determinant`."""
        nothing = self._layout.ops.zeros_like(self.odd_inverse)
        return self._gradient([self._layout.whole(nothing, self.odd_inverse)], factor)
