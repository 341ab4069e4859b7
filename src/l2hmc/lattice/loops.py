"""The means of Wilson loops and of the Polyakov loop. A loop's value is Re tr / N."""

from functools import cache
from typing import NamedTuple

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil, slice_sums
from l2hmc.lattice import stencils
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.paths import Path, Paths, rectangle, signs
from l2hmc.lattice.smearing import smeared
from l2hmc.ops import Array
from l2hmc.ops.scalars import Arithmetic, Scalars

_USUAL_MOST_LINKS = 12


def mean_loop(lattice: Lattice, x: Array, paths: Paths, stride: int = 1) -> Array:
    """The mean of these loops over the lattice: [chain]. They must have the same `signs`.

    With a `stride`, x holds straight lines of that many links, and the loops are that much larger.
    """
    stencil = stencils.action(lattice.group, signs(paths[0]), False)
    total = lattice.totals(lattice.apply(stencil, lattice.loops(paths, stride), [x]))[0]
    return 1 - total / (len(paths) * lattice.geometry.volume)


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


def _lengthened(lattice: Lattice, lines: Array, length: int, more: Array, first: int = 0) -> Array:
    """Appends the line in `more` to each line of `length` links, from direction `first` on."""
    link = lattice.geometry.link
    terms = [[link(mu), link(mu, mu, length), link(mu)] for mu in range(first, len(lattice.shape))]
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
def _raising(group: Group) -> Stencil:
    def raised(arithmetic: Arithmetic, inputs: stencils.Inputs, _: Scalars) -> list[Scalars]:
        near, far, staple = inputs
        return [
            group.multiply(arithmetic, group.inverse(near), group.multiply(arithmetic, staple, far))
        ]

    links, staple, result = (Operand(group.link_width, at) for at in ((0, 1), (2,), (3,)))
    return Stencil(raised, (links, staple), (result,))


class LoopSettings(NamedTuple):
    """The keys of `wilson_loops`."""

    max_r: int | None = None
    max_t: int | None = None
    smearing: str | None = None
    steps: int = 0
    weight: float | None = None

    def sizes(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The largest R and T on this lattice."""
        r, t = (min(max(n // 2, 1), _USUAL_MOST_LINKS) for n in (min(shape[1:]), shape[0]))
        return self.max_r or r, self.max_t or t

    def smears(self, shape: tuple[int, ...]) -> bool:
        """With one spatial direction there are no spatial staples."""
        return bool(self.smearing) and len(shape) > 2


def planar_loops(lattice: Lattice, x: Array, settings: LoopSettings) -> Array:
    """The mean loops of R links in space and T links in time: [R, T, chain].

    Only the spatial links are smeared, so the loops still fall off with the true potential. A loop
    is a staple, which is raised one step in time after the other, and the line at its top.
    """
    most_r, most_t = settings.sizes(lattice.shape)
    if settings.smearing:
        x = smeared(lattice, x, settings.smearing, settings.steps, settings.weight, spatial=True)
    geometry, link, spatial = lattice.geometry, lattice.geometry.link, range(1, len(lattice.shape))
    closing, tops = stencils.overlap(lattice.group), geometry.pattern([[link(i)] for i in spatial])
    line, loops = x, []
    for r in range(1, most_r + 1):
        raising = geometry.pattern(
            [[link(0), link(0, i, r), link(i), link(i, 0, 1)] for i in spatial]
        )
        staple = line
        for _ in range(most_t):
            staple = lattice.apply(_raising(lattice.group), raising, [x, staple])
            loops.append(lattice.totals(lattice.apply(closing, tops, [staple, line]))[0])
        line = _lengthened(lattice, line, r, x, first=1)
    return lattice.ops.reshape(lattice.ops.stack(loops), (most_r, most_t, -1)) / (
        len(spatial) * geometry.volume
    )


@cache
def _trace_sums(group: Group) -> Stencil:
    reads = (Operand(group.link_width),)
    return Stencil(
        lambda arithmetic, a, _: [group.trace(arithmetic, a[0])], reads, (slice_sums(2),)
    )


def polyakov_loop(lattice: Lattice, x: Array) -> Array:
    """The mean tr / N of the lines around the time direction: [real or imaginary part, chain]."""
    geometry, line = lattice.geometry, x
    start, own = geometry.link(0), Place(geometry.origin)
    for time in range(1, lattice.shape[0]):
        pattern = geometry.pattern([[start, geometry.link(0, 0, time), own]], first_slice_only=True)
        line, start = lattice.apply(stencils.product(lattice.group), pattern, [line, x]), own
    sums = lattice.apply(
        _trace_sums(lattice.group), geometry.pattern([[own]], first_slice_only=True), [line]
    )
    # If time is split, half of the lanes hold the same lines from another start.
    return lattice.totals(sums) / (geometry.volume // geometry.slices)
