"""The staples of a link, and the stencil that updates the link from their sum.

A staple is the rest of a loop through the link. With A the sum of the staples times their
coefficients, the link U has the weight exp(beta Re tr(U A) / N).
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil
from l2hmc.lattice.boundary import loop_weights
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.loop_action import Loops
from l2hmc.lattice.paths import Path, corners, reverse
from l2hmc.lattice.stencils import Inputs, Weights, columns
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars

# Each loop through a link, starting with that link, and its coefficient.
Staples = tuple[tuple[Path, float], ...]
UpdateKind = Literal["heat bath", "overrelaxation", "inverse overrelaxation"]

_MOST_STAPLE_LINKS = 800  # a kernel with more takes minutes to compile


def _staples(loops: Sequence[Loops], mu: int) -> Staples:
    found: dict[Path, float] = {}
    for paths, coefficient in loops:
        for way in (way for path in paths for way in (path, reverse(path))):
            for start in (n for n, step in enumerate(way) if step == (mu, 1)):
                loop = way[start:] + way[:start]
                found[loop] = found.get(loop, 0.0) + coefficient
    return tuple(sorted(found.items()))


def _turned(staples: Staples, mu: int) -> Staples:
    """The staples of a link in direction 0, turned into those of direction mu, in their order."""
    axes = {0: mu, mu: 0}
    return tuple((tuple((axes.get(nu, nu), s) for nu, s in loop), c) for loop, c in staples)


def staples_of(loops: Sequence[Loops], dimensions: int) -> Staples:
    """Those of a link in direction 0. One kernel must serve all directions."""
    staples = _staples(loops, 0)
    if any(sorted(_turned(staples, mu)) != list(_staples(loops, mu)) for mu in range(dimensions)):
        raise ConfigError("the heat bath needs symmetric action terms: use HMC for these")
    if (size := sum(len(loop) - 1 for loop, _ in staples)) > _MOST_STAPLE_LINKS:
        raise ConfigError(
            f"a link's staples have {size} links in this action, and the heat bath's limit "
            f"is {_MOST_STAPLE_LINKS}: use HMC"
        )
    return staples


def _places(loop: Path, dimensions: int) -> list[Place]:
    sites = corners(loop, dimensions)
    return [Place(sites[n + (sign < 0)], mu, dimensions) for n, (mu, sign) in enumerate(loop)]


def neighbourhood(staples: Staples, dimensions: int, mu: int = 0) -> list[Place]:
    """The link in direction mu, and then each link of its staples once."""
    loops = [_places(loop, dimensions) for loop, _ in _turned(staples, mu)]
    return [loops[0][0], *dict.fromkeys(place for loop in loops for place in loop[1:])]


def open_factors(staples: Staples, shape: tuple[int, ...]) -> np.ndarray:
    """[t, direction, ...]: each staple's coefficient times its weight, and if the link exists."""
    found = np.transpose(
        [
            [c * loop_weights(shape[0], loop, from_start=True) for loop, c in _turned(staples, mu)]
            for mu in range(len(shape))
        ],
        (2, 0, 1),
    )
    return np.concatenate([found, found.any(2, keepdims=True)], 2)


def _add_scaled(_: Arithmetic, total: Scalars, matrix: Scalars, factor: Scalars) -> list[Scalars]:
    return [[held + factor[0] * part for held, part in zip(total, matrix, strict=True)]]


def _staple_sum(
    group: Group,
    staples: Staples,
    arithmetic: Arithmetic,
    links: Inputs,
    weights: Inputs,
    factors: Scalars = (),
) -> Scalars:
    """The links may have `weights`, or the staples `factors`."""
    places = neighbourhood(staples, group.dimensions)

    @cache
    def product(walk: Path, part: int) -> Scalars:
        """One of the `Group.parts` of the product along the walk, without its first link."""
        link = arithmetic.reload(links[places.index(_places(walk, group.dimensions)[-1], 1)])
        link = link if walk[-1][1] > 0 else group.inverse(link)
        if len(walk) == 2:
            return group.parts(link)[part]
        return group.multiply(arithmetic, product(walk[:-1], part), link)

    total: Scalars = [0.0] * group.matrix_width
    for n, (loop, coefficient) in enumerate(staples):
        along = (weights[places.index(p)][0] for p in _places(loop, group.dimensions) if weights)
        factor = factors[n] if factors else math.prod(along, start=coefficient)
        joined = [a for part in range(len(group.parts(links[0]))) for a in product(loop, part)]
        (total,) = _add_scaled(arithmetic, total, group.to_matrix(arithmetic, joined), [factor])
    return total


@cache
def update(group: Group, staples: Staples, kind: UpdateKind, weights: Weights = "none") -> Stencil:
    """Its columns are the `neighbourhood`, and it reads the links and perhaps their weights.

    With the `weights` "loop", one more column holds the `open_factors`.
    Its parameters are beta and, if only some lanes may move, a flag for each lane.
    """
    count = len(neighbourhood(staples, group.dimensions))

    def updated(arithmetic: RandomArithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        link, own, factors = inputs[0], inputs[count:], list[Scalar]()
        if weights == "loop":
            own, factors = [], list(own[0])
        total = _staple_sum(group, staples, arithmetic, inputs, own, factors)
        if kind == "heat bath":
            new = group.heat_bath(arithmetic, link, total, params[0])
        else:
            new = group.overrelax(arithmetic, link, total, kind == "inverse overrelaxation")
        if flags := [*params[1:], *factors[len(staples) :]]:
            moves = math.prod(flags)
            new = [arithmetic.if_less(0.5, moves, a, b) for a, b in zip(new, link, strict=True)]
        return [new]

    further = {"links": columns(1, count), "loop": Operand(len(staples) + 1, (count,))}
    reads = (columns(group.link_width, count), *([further[weights]] if weights in further else []))
    return Stencil(updated, reads, (Operand(group.link_width),), random=kind == "heat bath")


@cache
def overrelaxation_where(
    group: Group, staples: Staples, backwards: bool, flags: int, inverse: int | None = None
) -> Stencil:
    """It moves only the lanes that a second field flags, at the column `flags`.

    With an `inverse`, it also writes each link's inverse at that column.
    """
    plain = update(group, staples, "inverse overrelaxation" if backwards else "overrelaxation")

    def updated(arithmetic: RandomArithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        *links, (flag,) = inputs
        (new,) = plain.function(arithmetic, links, [params[0], math.prod(params[1:], start=flag)])
        return [new] if inverse is None else [new, group.inverse(new)]

    written = Operand(group.link_width, (0,) if inverse is None else (0, inverse))
    return Stencil(updated, (*plain.reads, Operand(1, (flags,))), (written,))


@cache
def stout(group: Group, staples: Staples) -> Stencil:
    """A step of the size params[0]. Its columns are the `neighbourhood`."""
    count = len(neighbourhood(staples, group.dimensions))

    def smeared(arithmetic: Arithmetic, links: Inputs, params: Scalars) -> list[Scalars]:
        total = _staple_sum(group, staples, arithmetic, links, [])
        force = group.to_algebra(arithmetic, group.multiply(arithmetic, links[0], total))
        return [group.multiply(arithmetic, group.exp(arithmetic, force, -params[0]), links[0])]

    return Stencil(smeared, (columns(group.link_width, count),), (Operand(group.link_width),))
