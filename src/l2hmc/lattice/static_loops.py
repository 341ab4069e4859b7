"""The Wilson loops of two static quarks, which lie along an axis or off the axes."""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil
from l2hmc.lattice import stencils
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.loops import path_products
from l2hmc.lattice.smearing import smeared
from l2hmc.ops import Array
from l2hmc.ops.scalars import Arithmetic, Scalars
from l2hmc.time_slices import plateau_margin

_USUAL_MOST_LINKS = 12


class LoopSettings(NamedTuple):
    """The keys of `wilson_loops`."""

    max_r: int | None = None
    max_t: int | None = None
    smearing: str | None = None
    steps: int = 0
    weight: float | None = None
    off_axis: bool = False

    def sizes(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The largest R and T on this lattice."""
        r, t = (min(max(n // 2, 1), _USUAL_MOST_LINKS) for n in (min(shape[1:]), shape[0]))
        return self.max_r or r, self.max_t or t

    def smears(self, shape: tuple[int, ...]) -> bool:
        """With one spatial direction there are no spatial staples."""
        return bool(self.smearing) and len(shape) > 2

    def diagonals(self, shape: tuple[int, ...]) -> dict[int, int]:
        """For the diagonals of 2 and of 3 axes, the steps that stay within the largest R."""
        most_r, axes = self.sizes(shape)[0], range(2, len(shape) * self.off_axis)
        return {n: steps for n in axes if (steps := math.isqrt(most_r**2 // n))}


@cache
def _raising(group: Group) -> Stencil:
    def raised(arithmetic: Arithmetic, inputs: stencils.Inputs, _: Scalars) -> list[Scalars]:
        near, far, staple = inputs
        turned = group.multiply(arithmetic, staple, far)
        return [group.multiply(arithmetic, group.inverse(near), turned)]

    links, staple, result = (Operand(group.link_width, at) for at in ((0, 1), (2,), (3,)))
    return Stencil(raised, (links, staple), (result,))


def _directions(dimensions: int, axes: int) -> list[tuple[int, ...]]:
    """The spatial steps along this many axes at once, each in only one of its two senses."""
    steps = product([0], *[(1, 0, -1)] * (dimensions - 1))
    return [a for a in steps if np.count_nonzero(a) == axes and a > (0,) * dimensions]


def _top_weights(lattice: Lattice, height: int) -> np.ndarray:
    """[t, 1]: the share in the mean of the loops that end at t. Open ends are kept far away."""
    extent, times = lattice.shape[0], np.arange(lattice.shape[0])[:, None]
    margin = min(plateau_margin(extent), (extent - 1 - height) // 2)
    counted = (times - height >= margin) & (times < extent - margin) | (not lattice.is_open)
    return counted / counted.sum()


def _loops(lattice: Lattice, x: Array, axes: int, most_r: int, most_t: int) -> Array:
    """[R, T, chain], for R steps along this many axes at once.

    A loop is a staple, which is raised one step in time after the other, and the line at its top.
    """
    ops, geometry, group = lattice.ops, lattice.geometry, lattice.group
    directions, origin = _directions(len(lattice.shape), axes), geometry.origin
    paths = [tuple((mu, sign) for mu, sign in enumerate(a) if sign) for a in directions]
    step = ops.stack([path_products(lattice, x, path) for path in paths], 2)
    line = step = ops.reshape(step, (x.shape[0], -1, *x.shape[2:]))
    own, time = [Place(origin, n, len(paths)) for n in range(len(paths))], geometry.link(0)
    later, loops = geometry.link(0, 0, 1).offset, []
    for r in range(1, most_r + 1):
        ends = [(a, tuple(r * n for n in end)) for a, end in zip(own, directions, strict=True)]
        raising = geometry.pattern(
            [[time, time._replace(offset=end), a, a._replace(offset=later)] for a, end in ends]
        )
        staple = line
        for height in range(1, most_t + 1):
            staple = lattice.apply(_raising(group), raising, [x, staple])
            sums = lattice.by_slice(lattice.entrywise(stencils.overlap(group), staple, line))[0]
            loops.append(ops.sum(sums * ops.asarray(_top_weights(lattice, height), "float64"), 0))
        joining = geometry.pattern([[a, a._replace(offset=end), a] for a, end in ends])
        line = lattice.apply(stencils.product(group), joining, [line, step])
    count = len(paths) * math.prod(lattice.shape[1:])
    return ops.reshape(ops.stack(loops), (most_r, most_t, -1)) / count


def static_loops(lattice: Lattice, x: Array, settings: LoopSettings) -> list[Array]:
    """The mean loops [R, T, chain] along the axes, and then along each of the `diagonals`.

    Only the spatial links are smeared, so the loops still fall off with the true potential.
    """
    most_r, most_t = settings.sizes(lattice.shape)
    if settings.smearing:
        x = smeared(lattice, x, settings.smearing, settings.steps, settings.weight, spatial=True)
    lengths = {1: most_r} | settings.diagonals(lattice.shape)
    return [_loops(lattice, x, axes, steps, most_t) for axes, steps in lengths.items()]
