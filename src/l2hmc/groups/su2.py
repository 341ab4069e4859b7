"""SU(2). A link [[a, b], [-b*, a*]] is held as its first row, and so is any sum of links."""

import numpy as np

from l2hmc.groups import subgroups
from l2hmc.groups.subgroups import Quaternion
from l2hmc.groups.sun import SUN
from l2hmc.ops.matrices import Complex, numbers, parts, real_dot
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars


def _whole(row: Scalars) -> Scalars:
    return [*row, *parts(Quaternion(*numbers(row)).lower_row())]


class SU2(SUN):
    def __init__(self) -> None:
        super().__init__(2)
        self.link_width = self.matrix_width = self.compressed_width = len(self.identity)

    def multiply(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalars:
        return arithmetic.product(a, _whole(b))

    def inverse(self, a: Scalars) -> Scalars:
        return [a[0], -a[1], -a[2], -a[3]]

    def trace(self, arithmetic: Arithmetic, a: Scalars) -> Complex:
        return Complex(a[0], 0.0 * a[0])

    def overlap(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalar:
        return real_dot(a, b)

    def to_algebra(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        return [2.0 * a[3], 2.0 * a[2], 2.0 * a[1]]

    def algebra_gradient(self, arithmetic: Arithmetic, a: Scalars, gradient: Scalars) -> Scalars:
        _, *vector = self.multiply(arithmetic, gradient, self.inverse(a))
        return [0.5 * part for part in vector[::-1]]

    def exp(self, arithmetic: Arithmetic, v: Scalars, step: Scalar) -> Scalars:
        return super().exp(arithmetic, v, step)[: self.link_width]

    def project(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        unit, square = subgroups.with_norm(arithmetic, *numbers(a))
        return parts(unit.scaled(arithmetic.inverse_root(square)))

    def decompressed(self, arithmetic: Arithmetic, compressed: Scalars) -> Scalars:
        return _whole(compressed)

    def towards_group(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        return self.project(arithmetic, matrix)

    def _inverse_block(
        self, arithmetic: Arithmetic, link: Scalars, staples: Scalars
    ) -> tuple[Quaternion, Scalar]:
        """That of `subgroups`, for the only subgroup."""
        block = self.inverse(self.multiply(arithmetic, link, staples))
        return subgroups.with_norm(arithmetic, *numbers(block))

    def heat_bath(
        self, arithmetic: RandomArithmetic, link: Scalars, staples: Scalars, beta: Scalar
    ) -> Scalars:
        factor = subgroups.drawn(arithmetic, *self._inverse_block(arithmetic, link, staples), beta)
        return self.project(arithmetic, self.multiply(arithmetic, parts(factor), link))

    def overrelax(
        self, arithmetic: Arithmetic, link: Scalars, staples: Scalars, backwards: bool
    ) -> Scalars:
        factor = subgroups.reflection(arithmetic, *self._inverse_block(arithmetic, link, staples))
        return self.multiply(arithmetic, parts(factor), link)

    def components(self, links: np.ndarray, dtype: str) -> np.ndarray:
        return super().components(links[..., :1, :], dtype)

    def links(self, components: np.ndarray) -> np.ndarray:
        return super().links(np.stack(_whole(list(np.moveaxis(components, -1, 0))), -1))
