"""The local arithmetic of SU(3), written once for both engines, and where each piece acts.

A loop's links are listed in the order walked: the first half forwards, the second backwards.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations, permutations

import numpy as np

from l2hmc.group import su3
from l2hmc.group.su3 import Arithmetic, Scalars
from l2hmc.kernels.stencil import Pattern, Stencil
from l2hmc.lattice.geometry import Geometry, Place

PLANES = list(combinations(range(4), 2))
_HERE = (0, 0, 0, 0)


def _loops(arithmetic: Arithmetic, links: list[Scalars]) -> Callable[[int], Scalars]:
    """The closed loop from each of its corners. Pairs of links are shared between them."""
    length = len(links)

    @cache
    def stretch(start: int, size: int) -> Scalars:
        if size == 1:
            return links[start] if start < length // 2 else su3.dagger(links[start])
        head = 2 if start % 2 and size > 2 else 1
        return arithmetic.product(
            stretch(start, head), stretch((start + head) % length, size - head)
        )

    return lambda corner: stretch(corner % length, length)


def _trace(arithmetic: Arithmetic, links: list[Scalars], _: Scalars) -> list[Scalars]:
    return [[su3.real_trace(_loops(arithmetic, links)(1)) * (1 / 3)]]


def _force(arithmetic: Arithmetic, links: list[Scalars], profile: Scalars) -> list[Scalars]:
    """The gradient of -Re tr(loop) / 3 in each link, times a polynomial in the loop's distance."""
    loop, half = _loops(arithmetic, links), len(links) // 2
    *lower, weight = profile
    if lower:
        distance = 2 / 3 - (2 / 9) * su3.real_trace(loop(1))
        for coefficient in reversed(lower):
            weight = weight * distance + coefficient
    weight = weight * (1 / 6)

    @cache
    def pull(corner: int) -> Scalars:
        return [weight * part for part in su3.algebra_part(loop(corner))]

    forwards = [pull(link) for link in range(half)]
    return forwards + [
        [-p for p in pull((link + 1) % (2 * half))] for link in range(half, 2 * half)
    ]


def _leaves(arithmetic: Arithmetic, links: list[Scalars], _: Scalars) -> list[Scalars]:
    loop = _loops(arithmetic, links)
    return [[0.25 * part for part in su3.algebra_part(loop(corner))] for corner in range(4)]


def _densities(_arithmetic: Arithmetic, field: list[Scalars], _: Scalars) -> list[Scalars]:
    """E and Q at a site, from the clover field in each plane."""

    def dot(first: Scalars, second: Scalars) -> su3.Scalar:
        return sum(a * b for a, b in zip(first, second, strict=True))

    tx, ty, tz, xy, xz, yz = field
    charge = (dot(xz, ty) - dot(xy, tz) - dot(tx, yz)) * (1 / (8 * np.pi**2))
    return [[0.5 * sum(dot(plane, plane) for plane in field), charge]]


def _drift(arithmetic: Arithmetic, inputs: list[Scalars], step: Scalars) -> list[Scalars]:
    link, momentum = inputs
    return [arithmetic.product(su3.exp(arithmetic, momentum, step[0]), link)]


def _product(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    return [arithmetic.product(*inputs)]


def _reunitarise(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    return [su3.reunitarise(arithmetic, inputs[0])]


# By the number of links in the loop.
TRACE = {size: Stencil(_trace, (0,) * size, (18,), 1) for size in (4, 6)}
FORCE = {size: Stencil(_force, (0,) * size, (18,), 8) for size in (4, 6)}
CLOVER = Stencil(_leaves, (0,) * 4, (18,), 8)
DENSITIES = Stencil(_densities, (0,) * 6, (8,), 2)
DRIFT = Stencil(_drift, (0, 1), (18, 8), 18)
PRODUCT = Stencil(_product, (0, 1), (18, 18), 18)
REUNITARISE = Stencil(_reunitarise, (0,), (18,), 18)


def _away(*steps: int, stride: int = 1) -> tuple[int, ...]:
    return tuple((stride * np.bincount(np.array(steps, int), minlength=4)).tolist())


def _link(mu: int, *steps: int, stride: int = 1) -> Place:
    return Place(_away(*steps, stride=stride), mu, 4)


def _loop_places(size: int, stride: int = 1) -> list[list[Place]]:
    """The plaquettes, or the rectangles, that start at a site."""
    if size == 4:
        paths = [[(mu,), (nu, mu), (mu, nu), (nu,)] for mu, nu in PLANES]
    else:
        paths = [
            [(mu,), (mu, mu), (nu, mu, mu), (mu, mu, nu), (mu, nu), (nu,)]
            for mu, nu in permutations(range(4), 2)
        ]
    return [[_link(*link, stride=stride) for link in path] for path in paths]


def trace_pattern(geometry: Geometry, size: int, stride: int = 1) -> Pattern:
    loops = _loop_places(size, stride)
    return geometry.pattern(
        [[*loop, Place(_HERE, n, len(loops))] for n, loop in enumerate(loops)], 1
    )


def force_pattern(geometry: Geometry, size: int) -> Pattern:
    return geometry.pattern([loop + loop for loop in _loop_places(size)], size)


def clover_pattern(geometry: Geometry) -> Pattern:
    terms = [
        loop + [Place(_away(*corner), plane, 6) for corner in ((), (mu,), (mu, nu), (nu,))]
        for plane, ((mu, nu), loop) in enumerate(zip(PLANES, _loop_places(4), strict=True))
    ]
    return geometry.pattern(terms, 4)


def density_pattern(geometry: Geometry) -> Pattern:
    return geometry.pattern([[*(Place(_HERE, n, 6) for n in range(6)), Place(_HERE, 0, 1)]], 1)


def link_pattern(geometry: Geometry, inputs: int) -> Pattern:
    return geometry.pattern([[_link(mu)] * (inputs + 1) for mu in range(4)], 1)


def doubling_pattern(geometry: Geometry, length: int) -> Pattern:
    """Joins straight lines of `length` links end to end."""
    terms = [[_link(mu), _link(mu, mu, stride=length), _link(mu)] for mu in range(4)]
    return geometry.pattern(terms, 1)


def polyakov_pattern(geometry: Geometry, time: int) -> Pattern:
    """Extends the lines that start in the first time slice by the link at `time`."""
    line = Place(_HERE, 0, 1)
    term = [_link(0) if time == 1 else line, _link(0, 0, stride=time), line]
    return geometry.pattern([term], 1, first_slice_only=True)
