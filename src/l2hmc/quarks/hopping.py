"""The stencils of the Dirac operator D = A - kappa H, on the patterns of `Layout`.

H psi(x) = sum_mu (1 - gamma_mu) U_mu(x) psi(x + mu) + (1 + gamma_mu) U_mu(x - mu)^+ psi(x - mu).
Its adjoint has the opposite signs of gamma. A is 1, or the clover term: two Hermitian blocks.
Each stencil reads `Group.compressed` links, and the signs of each strip's two hops in time.
"""

from functools import cache

from l2hmc.groups import Group
from l2hmc.kernels.stencil import STRIP, Operand, Stencil, strip_sums
from l2hmc.kernels.tape import flat, split
from l2hmc.lattice.stencils import Inputs, columns
from l2hmc.ops.matrices import (
    Complex,
    dagger,
    dot,
    entries,
    from_entries,
    hermitian_entries,
    numbers,
    parts,
    real_dot,
)
from l2hmc.ops.scalars import Arithmetic, Scalar, Scalars
from l2hmc.quarks.spin import Spinor, added, gamma_blocks, on_spins, projected, spinor_width

_OWN_COLUMNS = 2  # of `Layout.hops`, before those of the links
_SIGNS = Operand(2, (STRIP,))


def clover_width(group: Group) -> int:
    return 2 * (spinor_width(group) // 4) ** 2


@cache
def compress(group: Group) -> Stencil:
    reads, writes = (Operand(group.link_width),), (Operand(group.compressed_width),)
    return Stencil(lambda ar, links, _: [group.compressed(ar, *links)], reads, writes)


def times_blocks(blocks: Scalars, spinor: Scalars) -> Scalars:
    """A psi, for a matrix like the clover term."""
    halves = (split(a, [len(a) // 2] * 2) for a in (blocks, spinor))
    return flat(
        [
            parts([dot(row, numbers(half)) for row in hermitian_entries(block)])
            for block, half in zip(*halves, strict=True)
        ]
    )


def _transported(matrix: Scalars, half: Spinor) -> Spinor:
    return [[dot(row, vector) for row in entries(matrix)] for vector in half]


def _hop(group: Group, arithmetic: Arithmetic, inputs: Inputs, adjoint: bool) -> Scalars:
    """H psi. Each link acts on only the half of the spinor that its projector leaves."""
    count = 2 * group.dimensions
    total: Spinor = []
    links, spinors, signs = inputs[:count], inputs[count : 2 * count], inputs[2 * count]
    for number, (link, spinor) in enumerate(zip(links, spinors, strict=True)):
        mu, behind = divmod(number, 2)
        e = gamma_blocks(group.dimensions)[mu] * (1 if behind != adjoint else -1)
        matrix, half = group.decompressed(arithmetic, link), projected(group, e, spinor)
        if mu == 0:
            half = [[z.scaled(signs[behind]) for z in vector] for vector in half]
        half = _transported(dagger(matrix) if behind else matrix, half)
        both = [*half, *on_spins(e.conj().T, half)]
        total = added(total, both) if total else both
    return from_entries(total)


def _hop_reads(group: Group) -> tuple[Operand, ...]:
    count = 2 * group.dimensions
    links = columns(group.compressed_width, count, _OWN_COLUMNS)
    return links, columns(spinor_width(group), count, _OWN_COLUMNS + count), _SIGNS


def _blocks(group: Group, with_clover: bool) -> tuple[Operand, ...]:
    return (Operand(clover_width(group), (1,)),) * with_clover


@cache
def on_site(group: Group) -> Stencil:
    """The blocks in the second field, times the first."""
    spinor = Operand(spinor_width(group))
    reads = (spinor, *_blocks(group, True))
    return Stencil(lambda _, a, __: [times_blocks(a[1], a[0])], reads, (spinor,))


@cache
def hop(group: Group, with_clover: bool, adjoint: bool) -> Stencil:
    """B H psi. It reads the links, psi, the signs, and with a clover term the blocks B."""

    def hopped(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        result = _hop(group, arithmetic, inputs, adjoint)
        return [times_blocks(inputs[-1], result) if with_clover else result]

    reads = (*_hop_reads(group), *_blocks(group, with_clover))
    return Stencil(hopped, reads, (Operand(spinor_width(group)),))


@cache
def hop_and_subtract(group: Group, with_clover: bool, adjoint: bool) -> Stencil:
    """out = (A + a + i b gamma_5) chi - c H psi, and the sums of partner^+ out and |out|^2.

    It reads the links, psi, the signs, chi, the partner, and with a clover term A.
    Its parameters are a, b and c.
    """

    def outputs(arithmetic: Arithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        (shift, twist, factor), (chi, partner, *blocks) = params, inputs[4 * group.dimensions + 1 :]
        hopped = _hop(group, arithmetic, inputs, adjoint)
        diagonal = times_blocks(blocks[0], chi) if with_clover else chi
        rest = numbers([a - factor * b for a, b in zip(diagonal, hopped, strict=True)])
        masses = [Complex(shift, twist if 2 * n < len(rest) else -twist) for n in range(len(rest))]
        out = parts([dot([m], [z], w) for m, z, w in zip(masses, numbers(chi), rest, strict=True)])
        return [out, [*inner_product(partner, out), squared_norm(out)]]

    spinor = Operand(spinor_width(group))
    reads = (*_hop_reads(group), spinor, spinor, *_blocks(group, with_clover))
    return Stencil(outputs, reads, (spinor, strip_sums(3)))


def inner_product(a: Scalars, b: Scalars) -> Complex:
    """a^+ b. Two running sums for each part hide each other's latency."""
    left, right = [z.conj() for z in numbers(a)], numbers(b)
    return dot(left[::2], right[::2]).plus(dot(left[1::2], right[1::2]))


def squared_norm(a: Scalars) -> Scalar:
    return real_dot(a[::2], a[::2]) + real_dot(a[1::2], a[1::2])


@cache
def hop_gradient(group: Group) -> Stencil:
    """The gradient of Re Y^+ H X in the links that leave a site, times params[0].

    It reads the links, X, the signs, Y, and then X and Y at the site. Its output holds all
    directions in one entry.
    """

    def gradients(arithmetic: Arithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        count = 2 * group.dimensions
        links, x_near, (signs,), y_near, (x, y) = split(inputs, [count, count, 1, count, 2])
        found = []
        for mu, e in enumerate(gamma_blocks(group.dimensions)):
            matrix = group.decompressed(arithmetic, links[2 * mu])
            ahead = [*projected(group, -e, x_near[2 * mu]), *projected(group, e, y_near[2 * mu])]
            here = [*projected(group, -e, y), *projected(group, e, x)]
            left = list(zip(*_transported(matrix, ahead), strict=True))
            right = [[z.conj() for z in column] for column in zip(*here, strict=True)]
            outer = from_entries([[dot(a, b) for b in right] for a in left])
            factor = params[0] * signs[0] if mu == 0 else params[0]
            found += [factor * part for part in group.trace_gradient(arithmetic, outer)]
        return [found]

    spinor, (links, near, signs) = Operand(spinor_width(group)), _hop_reads(group)
    writes = (Operand(group.dimensions * group.algebra_width),)
    return Stencil(gradients, (links, near, signs, near, spinor, spinor), writes)
