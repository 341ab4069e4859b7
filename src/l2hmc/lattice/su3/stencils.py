"""The local arithmetic of SU(3), written once for both engines, and where each piece acts.

A loop's links are listed in the order walked, with the sign +1 for each that it walks forwards.
A link has 18 components, and any that follow them are ignored.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from l2hmc.group import su3
from l2hmc.group.su3 import Arithmetic, Scalars
from l2hmc.kernels.stencil import Pattern, Stencil
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.paths import PLAQUETTES, Path, Paths, corners, links, signs

Signs = tuple[int, ...]

_HERE = (0, 0, 0, 0)


def _loops(
    walk: Signs, arithmetic: Arithmetic, matrices: list[Scalars]
) -> Callable[[int], Scalars]:
    """The product around the loop, as a function of the corner that it starts from.

    Partial products are shared between the corners.
    """
    length = len(walk)

    @cache
    def stretch(start: int, size: int) -> Scalars:
        if size == 1:
            matrix = matrices[start][:18]
            return matrix if walk[start] > 0 else su3.dagger(matrix)
        head = 2 if start % 2 and size > 2 else 1
        return arithmetic.product(
            stretch(start, head), stretch((start + head) % length, size - head)
        )

    return lambda corner: stretch(corner, length)


def _trace(
    walk: Signs, arithmetic: Arithmetic, matrices: list[Scalars], _: Scalars
) -> list[Scalars]:
    return [[su3.real_trace(_loops(walk, arithmetic, matrices)(1)) * (1 / 3)]]


def _force(
    walk: Signs, arithmetic: Arithmetic, matrices: list[Scalars], profile: Scalars
) -> list[Scalars]:
    """The gradient of -Re tr(loop) / 3 in each link, times a polynomial in the loop's distance.

    A link's gradient is the algebra part of the loop that starts at that link's own site.
    """
    loop = _loops(walk, arithmetic, matrices)
    *lower, weight = profile
    if lower:
        distance = 2 / 3 - (2 / 9) * su3.real_trace(loop(1))
        for coefficient in reversed(lower):
            weight = weight * distance + coefficient
    weight = weight * (1 / 6)

    @cache
    def pull(corner: int) -> Scalars:
        return [weight * part for part in su3.algebra_part(loop(corner))]

    return [
        pull(index) if sign > 0 else [-part for part in pull((index + 1) % len(walk))]
        for index, sign in enumerate(walk)
    ]


def _leaves(
    walk: Signs, at: tuple[int, ...], arithmetic: Arithmetic, matrices: list[Scalars], _: Scalars
) -> list[Scalars]:
    """What a rectangle adds to the clover field at each of its four corners, which are `at`."""
    loop = _loops(walk, arithmetic, matrices)
    return [[0.25 * part for part in su3.algebra_part(loop(corner))] for corner in at]


def _turns(path: Path) -> tuple[int, ...]:
    return tuple(index for index, step in enumerate(path) if step != path[index - 1])


def _densities(_arithmetic: Arithmetic, field: list[Scalars], _: Scalars) -> list[Scalars]:
    """E and Q at a site, from the clover field in each plane."""

    def dot(first: Scalars, second: Scalars) -> su3.Scalar:
        return sum(a * b for a, b in zip(first, second, strict=True))

    tx, ty, tz, xy, xz, yz = field
    charge = (dot(xz, ty) - dot(xy, tz) - dot(tx, yz)) * (1 / (8 * np.pi**2))
    return [[0.5 * sum(dot(plane, plane) for plane in field), charge]]


def _drift(arithmetic: Arithmetic, inputs: list[Scalars], step: Scalars) -> list[Scalars]:
    matrix, momentum = inputs
    return [arithmetic.product(su3.exp(arithmetic, momentum, step[0]), matrix)]


def _product(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    return [arithmetic.product(*inputs)]


def _reunitarise(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    return [su3.reunitarise(arithmetic, inputs[0][:18])]


@cache
def trace(walk: Signs) -> Stencil:
    return Stencil(partial(_trace, walk), (0,) * len(walk), (18,), 1)


@cache
def force(walk: Signs) -> Stencil:
    return Stencil(partial(_force, walk), (0,) * len(walk), (18,), 8)


@cache
def clover(path: Path) -> Stencil:
    """The clover field of rectangles that are shaped like this one."""
    return Stencil(partial(_leaves, signs(path), _turns(path)), (0,) * len(path), (18,), 8)


CLOVER = clover(PLAQUETTES[0])
DENSITIES = Stencil(_densities, (0,) * 6, (8,), 2)
DRIFT = Stencil(_drift, (0, 1), (18, 8), 18)
PRODUCT = Stencil(_product, (0, 1), (18, 18), 18)
REUNITARISE = Stencil(_reunitarise, (0,), (18,), 18)


def link(mu: int, along: int = 0, distance: int = 0) -> Place:
    """The link in direction mu, at the site `distance` steps away in the direction `along`."""
    return Place(tuple(distance * (axis == along) for axis in range(4)), mu, 4)


def places(path: Path, stride: int = 1) -> list[Place]:
    """The links of a path, in order."""
    return [Place(tuple(stride * n for n in site), mu, 4) for site, mu in links(path)]


def trace_pattern(geometry: Geometry, paths: Paths, stride: int = 1) -> Pattern:
    terms = [[*places(path, stride), Place(_HERE, n, len(paths))] for n, path in enumerate(paths)]
    return geometry.pattern(terms, 1)


def force_pattern(geometry: Geometry, paths: Paths) -> Pattern:
    return geometry.pattern([2 * places(path) for path in paths], len(paths[0]))


def clover_pattern(geometry: Geometry, paths: Paths = PLAQUETTES) -> Pattern:
    terms = [
        places(path) + [Place(corners(path)[turn], plane, 6) for turn in _turns(path)]
        for plane, path in enumerate(paths)
    ]
    return geometry.pattern(terms, 4)


def density_pattern(geometry: Geometry) -> Pattern:
    return geometry.pattern([[*(Place(_HERE, n, 6) for n in range(6)), Place(_HERE, 0, 1)]], 1)


def link_pattern(geometry: Geometry, inputs: int) -> Pattern:
    return geometry.pattern([[link(mu)] * (inputs + 1) for mu in range(4)], 1)


def doubling_pattern(geometry: Geometry, length: int) -> Pattern:
    """Joins straight lines of `length` links end to end."""
    terms = [[link(mu), link(mu, mu, length), link(mu)] for mu in range(4)]
    return geometry.pattern(terms, 1)


def polyakov_pattern(geometry: Geometry, time: int) -> Pattern:
    """Extends the lines that start in the first time slice by the link at `time`."""
    line = Place(_HERE, 0, 1)
    term = [link(0) if time == 1 else line, link(0, 0, time), line]
    return geometry.pattern([term], 1, first_slice_only=True)
