"""The topological charge: a winding number in two dimensions, and a clover sum in four."""

import math
from functools import cache, lru_cache
from itertools import combinations

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Pattern, Stencil, strip_sums
from l2hmc.lattice.boundary import inside
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.paths import SQUARE, Path, Paths, corners, rectangle, signs
from l2hmc.lattice.stencils import Inputs, Loop, columns, loop_stencil
from l2hmc.ops import Array
from l2hmc.ops.matrices import real_dot
from l2hmc.ops.scalars import Arithmetic, Scalars, turns, wrap

# The smooth winding number is sinQ as this radius goes to 0, and intQ at 1.
_SMOOTH_RADIUS = 0.8


@cache
def _windings(group: Group) -> Stencil:
    def sums(arithmetic: Arithmetic, loop: Loop, _: Scalars) -> list[Scalars]:
        cos, sin = group.trace(arithmetic, loop.whole())
        return [[turns(arithmetic, *loop.whole()), sin, 1.0 - cos]]

    return loop_stencil(group, SQUARE, sums, strip_sums(3))


@cache
def _smooth_windings(group: Group) -> Stencil:
    def sums(arithmetic: Arithmetic, loop: Loop, _: Scalars) -> list[Scalars]:
        cos, sin = group.trace(arithmetic, loop.whole())
        return [[arithmetic.atan2(sin, 1 / _SMOOTH_RADIUS + cos) * (1 / math.pi)]]

    return loop_stencil(group, SQUARE, sums, strip_sums(1))


@cache
def _fluxes(group: Group) -> Stencil:
    def sums(arithmetic: Arithmetic, loop: Loop, _: Scalars) -> list[Scalars]:
        cos, sin = group.trace(arithmetic, loop.whole())
        return [[wrap(arithmetic, *loop.whole()) * (1 / math.tau), sin, 1.0 - cos]]

    return loop_stencil(group, SQUARE, sums, strip_sums(3))


def _existing(lattice: Lattice, by_slice: Array) -> Array:
    """Values [..., t, chain] of an abelian group's plaquettes, with 0 across open ends."""
    return by_slice * lattice.ops.asarray(lattice.loop_weights(lattice.plaquettes)[:, 0], "float64")


def plaquette_slices(lattice: Lattice, x: Array) -> Array:
    """The `plaquette_sums` between each slice and the next: [3, t, chain]."""
    sums = lattice.apply(_fluxes(lattice.group), lattice.loops(lattice.plaquettes), [x])
    return _existing(lattice, lattice.by_slice(sums))


def plaquette_sums(lattice: Lattice, x: Array) -> Array:
    """Of an abelian group, [3, chain]: the charge, sum sin P, and sum (1 - cos P).

    On a periodic lattice the plaquette angles P add up to 0, so the charge is the sum of the turns
    that wrap them.
    """
    if lattice.is_open:
        return lattice.ops.sum(plaquette_slices(lattice, x), 1)
    return lattice.totals(
        lattice.apply(_windings(lattice.group), lattice.loops(lattice.plaquettes), [x])
    )


def smooth_winding_number(lattice: Lattice, x: Array) -> Array:
    """A differentiable function that follows the winding number closely: [chain]."""
    stencil = _smooth_windings(lattice.group)
    sums = lattice.apply(stencil, lattice.loops(lattice.plaquettes), [x])
    return lattice.ops.sum(_existing(lattice, lattice.by_slice(sums)[0]), 0)


def _bends(path: Path) -> list[int]:
    return [index for index, step in enumerate(path) if step != path[index - 1]]


@cache
def _leaves(group: Group, path: Path) -> Stencil:
    def leaves(_arithmetic: Arithmetic, loop: Loop, _: Scalars) -> list[Scalars]:
        return [[0.25 * part for part in loop.algebra_part(corner)] for corner in _bends(path)]

    return loop_stencil(group, signs(path), leaves, columns(group.algebra_width, 4, len(path)))


@lru_cache(8)
def clover(lattice: Lattice, paths: Paths) -> tuple[Stencil, Pattern]:
    """Each rectangle adds a quarter of its algebra part to the clover field at its four corners."""
    terms = [
        [*lattice.places(path), *(Place(corners(path)[n], plane, len(paths)) for n in _bends(path))]
        for plane, path in enumerate(paths)
    ]
    return _leaves(lattice.group, paths[0]), lattice.geometry.pattern(terms)


@cache
def _densities(group: Group) -> Stencil:
    def sums(_arithmetic: Arithmetic, field: Inputs, _: Scalars) -> list[Scalars]:
        tx, ty, tz, xy, xz, yz = field
        charge = (real_dot(xz, ty) - real_dot(xy, tz) - real_dot(tx, yz)) * (1 / (4 * math.pi**2))
        energy = sum(real_dot(plane, plane) for plane in field)
        return [[group.generator_norm * energy, group.generator_norm * charge]]

    return Stencil(sums, (columns(group.algebra_width, 6),), (strip_sums(2),))


def densities(lattice: Lattice) -> tuple[Stencil, Pattern]:
    """The sums of the energy density and of the charge density of a clover field."""
    planes = [Place(lattice.geometry.origin, plane, 6) for plane in range(6)]
    return _densities(lattice.group), lattice.geometry.pattern([planes])


def _of_slices(lattice: Lattice, field: Array, reach: int) -> tuple[Array, Array]:
    """A clover whose leaves have this `reach` vanishes where they would cross an open end."""
    sums, extent = lattice.by_slice(lattice.apply(*densities(lattice), [field])), lattice.shape[0]
    if lattice.is_open:
        sums = sums * lattice.ops.asarray(inside(extent, reach)[:, None], "float64")
    return sums[0] * (extent / lattice.geometry.volume), sums[1]


def clover_slices(lattice: Lattice, x: Array) -> tuple[Array, Array]:
    """The mean energy density and the charge of each time slice, as [t, chain]."""
    return _of_slices(lattice, lattice.apply(*clover(lattice, lattice.plaquettes), [x]), 1)


def energy_and_charge(lattice: Lattice, x: Array) -> tuple[Array, Array]:
    """The energy density E, as a `Lattice.plateau`, and the charge Q of each chain."""
    energy, charge = clover_slices(lattice, x)
    return lattice.plateau(energy), lattice.ops.sum(charge, 0)


def improved_charge(lattice: Lattice, x: Array) -> Array:
    """Q from a clover field in which 1x2 rectangles cancel the order a^2 (hep-lat/0203008)."""
    field = (5 / 3) * lattice.apply(*clover(lattice, lattice.plaquettes), [x])
    for sides in ((2, 1), (1, 2)):
        paths = tuple(rectangle(mu, nu, *sides) for mu, nu in combinations(range(4), 2))
        field = field - lattice.apply(*clover(lattice, paths), [x]) / 6
    return lattice.ops.sum(_of_slices(lattice, field, 2)[1], 0)
