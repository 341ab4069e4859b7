"""The means of small loops and of the Polyakov loop. A loop's value is Re tr / N."""

import math
from functools import cache

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil, strip_sums
from l2hmc.lattice import stencils
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.paths import Path, Paths, rectangle, signs
from l2hmc.ops import Array


def mean_loop(lattice: Lattice, x: Array, paths: Paths, stride: int = 1) -> Array:
    """The mean of these loops over the lattice: [chain]. They must have the same `signs`.

    With a `stride`, x holds straight lines of that many links, and the loops are that much larger.
    On an open lattice each loop has the weight that an action gives it.
    """
    weights, fields = float(len(paths) * lattice.shape[0]), [x]
    if lattice.is_open:
        by_slice = lattice.loop_weights(paths, stride)
        weights = float(by_slice.sum()) or math.nan
        fields.append(lattice.for_chains(lattice.slice_field(by_slice), x))
    stencil = stencils.action(lattice.group, signs(paths[0]), "loop" if fields[1:] else "none")
    total = lattice.totals(lattice.apply(stencil, lattice.loops(paths, stride), fields))[0]
    return 1 - total / (weights * math.prod(lattice.shape[1:]))


def path_products(lattice: Lattice, x: Array, path: Path) -> Array:
    """The field of the products along a path, from each site. It need not close."""
    geometry, own = lattice.geometry, Place(lattice.geometry.origin)
    unit = lattice.ops.asarray(lattice.group.identity, lattice.dtype)
    found = lattice.ops.zeros_like(x[:, : geometry.blocks]) + unit[:, None]
    # From the far end backwards, so that each step moves the product by one site.
    for mu, sign in reversed(path):
        terms = [
            [geometry.link(mu, mu, min(sign, 0)), Place(geometry.link(mu, mu, sign).offset), own]
        ]
        found = lattice.apply(
            stencils.prepend(lattice.group, sign), geometry.pattern(terms), [x, found]
        )
    return found


def _lengthened(lattice: Lattice, lines: Array, length: int, more: Array) -> Array:
    """Appends the line in `more` to each line of `length` links."""
    link = lattice.geometry.link
    terms = [[link(mu), link(mu, mu, length), link(mu)] for mu in range(len(lattice.shape))]
    return lattice.apply(
        stencils.product(lattice.group), lattice.geometry.pattern(terms), [lines, more]
    )


def mean_4x4_loop(lattice: Lattice, x: Array) -> Array:
    """[chain]. Angles add so quickly that only matrices are first joined into lines."""
    if lattice.group.abelian:
        return mean_loop(
            lattice, x, tuple(rectangle(p[0][0], p[1][0], 4, 4) for p in lattice.plaquettes)
        )
    for length in (1, 2):
        x = _lengthened(lattice, x, length, x)
    return mean_loop(lattice, x, lattice.plaquettes, stride=4)


@cache
def _trace_sums(group: Group) -> Stencil:
    reads = (Operand(group.link_width),)
    return Stencil(
        lambda arithmetic, a, _: [group.trace(arithmetic, a[0])], reads, (strip_sums(2),)
    )


def polyakov_loop(lattice: Lattice, x: Array) -> Array:
    """The mean tr / N of the lines around the time direction: [real or imaginary part, chain]."""
    geometry, own = lattice.geometry, Place(lattice.geometry.origin)

    def joined(first: tuple[Array, Place], length: int, second: tuple[Array, Place]) -> tuple:
        ahead = second[1]._replace(offset=geometry.link(0, 0, length).offset)
        pattern = geometry.pattern([[first[1], ahead, own]], gathers=True)
        return lattice.apply(stencils.product(lattice.group), pattern, [first[0], second[0]]), own

    # Each binary digit of the extent doubles the lines from all sites, and may add a link.
    line, length = (link := (x, geometry.link(0))), 1
    for digit in f"{lattice.shape[0]:b}"[1:]:
        line, length = joined(line, length, line), 2 * length
        if digit == "1":
            line, length = joined(line, length, link), length + 1
    sums = lattice.apply(_trace_sums(lattice.group), geometry.pattern([[line[1]]]), [line[0]])
    return lattice.totals(sums) / geometry.volume
