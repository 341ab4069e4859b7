"""The local arithmetic of links, written once for every group and engine.

A loop's links are listed in the order walked, with the sign +1 for each that it walks forwards.
With the `weights` "links", each link has a weight, and a loop counts with the product of those.
With "loop", the column after the links has the loop's weight, and with "forces" it has a factor for
the force on each link.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

from l2hmc.groups import Group
from l2hmc.kernels.philox import random_bits
from l2hmc.kernels.stencil import WHOLE, Operand, Stencil, strip_sums
from l2hmc.lattice.paths import Signs
from l2hmc.ops.matrices import real_dot
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars

Inputs = list[Scalars]
Weights = Literal["none", "links", "loop", "forces"]


def columns(width: int, count: int, first: int = 0) -> Operand:
    """A field that is read or written at `count` successive columns."""
    return Operand(width, tuple(range(first, first + count)))


class Loop:
    """The products of the links around one loop. Its corners share their partial products."""

    def __init__(self, group: Group, arithmetic: Arithmetic, walk: Signs, inputs: Inputs) -> None:
        self._group, self._arithmetic, self._length = group, arithmetic, len(walk)
        steps = zip(walk, inputs, strict=False)
        self._links = [link if sign > 0 else group.inverse(link) for sign, link in steps]
        weights = inputs[len(walk) :]
        self.weight = math.prod(own[0] for own in weights if len(own) == 1)
        self.factors = next((own for own in weights if len(own) > 1), [1.0] * len(walk))
        self._stretch = cache(self._product)

    def _product(self, start: int, size: int) -> Scalars:
        if size == 1:
            return self._links[start]
        head = 2 if start % 2 and size > 2 else 1
        rest = self._stretch((start + head) % self._length, size - head)
        return self._group.multiply(self._arithmetic, self._stretch(start, head), rest)

    def whole(self, corner: int = 1) -> Scalars:
        """The product that starts at this corner."""
        return self._stretch(corner, self._length)

    def algebra_part(self, corner: int) -> Scalars:
        return self._group.to_algebra(self._arithmetic, self.whole(corner))

    def corner(self, number: int) -> int:
        """One corner for all those whose products are the same."""
        return 1 if self._group.abelian else number % self._length

    def trace(self) -> Scalar:
        """Re tr / N, which needs no last product."""
        rest = self._group.inverse(self._stretch(3, self._length - 2))
        return self._group.overlap(self._arithmetic, self._stretch(1, 2), rest)


def loop_stencil(
    group: Group,
    walk: Signs,
    outputs: Callable[[Arithmetic, Loop, Scalars], list[Scalars]],
    write: Operand,
    weights: Weights = "none",
) -> Stencil:
    """A stencil whose first columns are the links of a loop."""

    def function(arithmetic: Arithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        return outputs(arithmetic, Loop(group, arithmetic, walk, inputs), params)

    count = len(walk)
    further = {"links": columns(1, count), "loop": Operand(1, (count,))}
    further["forces"] = Operand(count, (count,))
    reads = (columns(group.link_width, count), *([further[weights]] if weights in further else []))
    return Stencil(function, reads, (write,))


@cache
def trace(group: Group, walk: Signs) -> Stencil:
    """Re tr / N of each loop, in the column after its links."""
    return loop_stencil(group, walk, lambda _, loop, __: [[loop.trace()]], Operand(1, (len(walk),)))


@cache
def action(group: Group, walk: Signs, weights: Weights = "none") -> Stencil:
    """The sum of 1 - Re tr / N."""

    def outputs(_arithmetic: Arithmetic, loop: Loop, _params: Scalars) -> list[Scalars]:
        return [[loop.weight * (1.0 - loop.trace())]]

    return loop_stencil(group, walk, outputs, strip_sums(1), weights)


@cache
def force(group: Group, walk: Signs, weights: Weights = "none") -> Stencil:
    """The gradient of -Re tr / N in each link, times sum_k params[k] `Group.distance`^k.

    A link's gradient is the algebra part of the loop that starts at that link's own site.
    """

    def outputs(arithmetic: Arithmetic, loop: Loop, profile: Scalars) -> list[Scalars]:
        *lower, factor = profile
        distance = group.distance(arithmetic, loop.whole()) if lower else None
        for coefficient in reversed(lower):
            factor = factor * distance + coefficient
        factor = factor * (group.force_scale * loop.weight)
        scaled = cache(lambda corner: [factor * part for part in loop.algebra_part(corner)])
        corners = (loop.corner(index + (sign < 0)) for index, sign in enumerate(walk))
        links = zip(walk, loop.factors, map(scaled, corners), strict=True)
        return [[own * (a if sign > 0 else -a) for a in parts] for sign, own, parts in links]

    return loop_stencil(group, walk, outputs, columns(group.algebra_width, len(walk)), weights)


def _on_links(
    function: Callable[..., Scalars], widths: Sequence[int], width: int, with_params: bool = False
) -> Stencil:
    """A stencil that reads and writes each field at one and the same entry."""

    def outputs(arithmetic: Arithmetic, inputs: Inputs, params: Scalars) -> list[Scalars]:
        return [function(arithmetic, *inputs, *params[:with_params])]

    return Stencil(outputs, tuple(map(Operand, widths)), (Operand(width),))


@cache
def drift(group: Group) -> Stencil:
    """exp(params[0] v) x."""

    def moved(arithmetic: Arithmetic, link: Scalars, v: Scalars, step: Scalar) -> Scalars:
        return group.multiply(arithmetic, group.exp(arithmetic, v, step), link)

    return _on_links(moved, (group.link_width, group.algebra_width), group.link_width, True)


@cache
def project(group: Group) -> Stencil:
    return _on_links(group.project, [group.link_width], group.link_width)


@cache
def complex_trace(group: Group) -> Stencil:
    return _on_links(group.trace, [group.link_width], 2)


@cache
def complex_matrix(group: Group) -> Stencil:
    return _on_links(group.complex_matrix, [group.link_width], 2 * group.colours**2)


@cache
def algebra_gradient(group: Group) -> Stencil:
    return _on_links(group.algebra_gradient, [group.link_width] * 2, group.algebra_width)


@cache
def product(group: Group) -> Stencil:
    """The link of one field in column 0, times that of another in column 1, into column 2."""
    first, second, result = (Operand(group.link_width, (n,)) for n in range(3))
    return Stencil(lambda ar, links, _: [group.multiply(ar, *links)], (first, second), (result,))


@cache
def prepend(group: Group, sign: int) -> Stencil:
    """As `product`, with the first link inverted if the sign is negative."""
    if sign > 0:
        return product(group)
    return product(group)._replace(
        function=lambda ar, links, _: [group.multiply(ar, group.inverse(links[0]), links[1])]
    )


@cache
def gauge_transform(group: Group) -> Stencil:
    """The link in column 0, between a second field at its start and the inverse at its end."""

    def turned(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        link, start, end = inputs
        return [
            group.multiply(arithmetic, group.multiply(arithmetic, start, link), group.inverse(end))
        ]

    link = Operand(group.link_width)
    return Stencil(turned, (link, columns(group.link_width, 2, 1)), (link,))


@cache
def displacement(group: Group) -> Stencil:
    """The algebra part of y x^-1, for the fields x and y."""

    def part(arithmetic: Arithmetic, x: Scalars, y: Scalars) -> Scalars:
        return group.to_algebra(arithmetic, group.multiply(arithmetic, y, group.inverse(x)))

    return _on_links(part, [group.link_width] * 2, group.algebra_width)


@cache
def overlap(group: Group) -> Stencil:
    """The sum of Re tr(a b^-1) / N over the entries of two fields."""
    reads = (Operand(group.link_width),) * 2
    return Stencil(lambda ar, links, _: [[group.overlap(ar, *links)]], reads, (strip_sums(1),))


@cache
def dot(width: int) -> Stencil:
    """The sum of the products of two fields."""
    return Stencil(lambda _, a, __: [[real_dot(*a)]], (Operand(width),) * 2, (strip_sums(1),))


@cache
def kinetic_change(width: int) -> Stencil:
    """The sum of (b^2 - a^2) / 2 over two fields a and b."""

    def change(_arithmetic: Arithmetic, v: Inputs, _: Scalars) -> list[Scalars]:
        return [[0.5 * sum((b - a) * (b + a) for a, b in zip(*v, strict=True))]]

    return Stencil(change, (Operand(width),) * 2, (strip_sums(1),))


@cache
def total(width: int) -> Stencil:
    """The sum of all components."""
    return Stencil(lambda _, a, __: [[sum(a[0])]], (Operand(width),), (strip_sums(1),))


@cache
def select(width: int) -> Stencil:
    """The first field in the chains whose flag is 1, and the second in the others."""

    def chosen(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        first, second, (flag,) = inputs
        return [[arithmetic.if_less(0.5, flag, *pair) for pair in zip(first, second, strict=True)]]

    return Stencil(
        chosen, (Operand(width), Operand(width), Operand(1, (WHOLE,))), (Operand(width),)
    )


@cache
def normal(width: int, dtype: str) -> Stencil:
    """An even number of standard normal numbers, by the method of Box and Muller."""

    def drawn(arithmetic: RandomArithmetic, *_: object) -> list[Scalars]:
        found = []
        for _pair in range(width // 2):
            # A second number refines the first, because the tails come from those near 0.
            coarse, fine = arithmetic.uniform(), arithmetic.uniform()
            uniform = coarse + (fine - 0.5) * 2.0 ** -random_bits(dtype)
            square, (cos, sin) = -2.0 * arithmetic.log(uniform), arithmetic.direction()
            radius = arithmetic.sqrt(arithmetic.if_less(0.0, square, square, 0.0))
            found += [radius * (cos * cos - sin * sin), radius * (2.0 * cos * sin)]
        return [found]

    return Stencil(drawn, (), (Operand(width),), random=True)
