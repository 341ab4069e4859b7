"""U(1) in two dimensions. A link exp(i x) is its angle x, and a matrix is one complex number."""

import math

import numpy as np

from l2hmc.groups.protocol import Group
from l2hmc.ops import Array, Ops
from l2hmc.ops.matrices import Complex
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars, wrap

_TINY = 1e-30  # below this squared size, a sum of staples has no direction


class U1(Group):
    name, dimensions, colours, abelian = "U1", 2, 1, True
    link_width, algebra_width, matrix_width, compressed_width = 1, 1, 2, 2
    generator_norm, identity = 1.0, (0.0,)
    link_shape = momentum_shape = ()
    link_dtype_kinds = "fiu"
    precision, starts, gauge_formats = "float32", ("exact", "hot", "cold"), ("h5",)

    def __init__(self) -> None:
        self.scale = _non_compact_scaling

    def multiply(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalars:
        return [a[0] + b[0]]

    def inverse(self, a: Scalars) -> Scalars:
        return [-a[0]]

    def exp(self, arithmetic: Arithmetic, v: Scalars, step: Scalar) -> Scalars:
        return [step * v[0]]

    def project(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        return [wrap(arithmetic, a[0])]

    def trace(self, arithmetic: Arithmetic, a: Scalars) -> Complex:
        return Complex(arithmetic.cos(a[0]), arithmetic.sin(a[0]))

    def overlap(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalar:
        return arithmetic.cos(a[0] - b[0])

    def to_algebra(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        return [arithmetic.sin(a[0])]

    def distance(self, arithmetic: Arithmetic, a: Scalars) -> Scalar:
        """(angle / pi)^2, which resolves the barrier at pi."""
        angle = wrap(arithmetic, a[0])
        return angle * angle * math.pi**-2

    def algebra_gradient(self, arithmetic: Arithmetic, a: Scalars, gradient: Scalars) -> Scalars:
        return gradient

    def to_matrix(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        return list(self.trace(arithmetic, a))

    def compressed(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        return self.to_matrix(arithmetic, a)

    def decompressed(self, arithmetic: Arithmetic, compressed: Scalars) -> Scalars:
        return compressed

    def generator(self, v: Scalars) -> Scalars:
        return [0.0 * v[0], v[0]]

    def trace_gradient(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        return [-matrix[1]]

    def towards_group(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        re, im = matrix
        return list(Complex(re, im).scaled(arithmetic.inverse_root(re * re + im * im + _TINY)))

    def from_matrix(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        return [arithmetic.atan2(matrix[1], matrix[0])]

    def known_spacing(self, beta: float) -> float | None:
        """a sqrt(sigma), which is exact."""
        from scipy import special  # the kernels must import without SciPy

        return math.sqrt(-math.log(special.i1e(beta) / special.i0e(beta))) if beta else None

    def heat_bath(
        self, arithmetic: RandomArithmetic, link: Scalars, staples: Scalars, beta: Scalar
    ) -> Scalars:
        """Draws d = x + arg A with the weight exp(k cos d), where k = beta |A|.

        It makes one try of Best and Fisher's method (Appl. Statist. 28 (1979) 152), and the link
        stays if that fails. That is exact, because the chance of failing depends on k alone.
        """
        re, im = staples
        square = re * re + im * im
        k = beta * arithmetic.sqrt(square)
        # The proposal is a wrapped Cauchy distribution of concentration rho.
        tau = 1.0 + arithmetic.sqrt(1.0 + 4.0 * k * k)
        scale = tau + arithmetic.sqrt(2.0 * tau)
        rho, (cos, sin) = arithmetic.divide(2.0 * k, scale), arithmetic.direction()
        half = Complex((1.0 + rho) * cos, (1.0 - rho) * sin)  # its argument is d / 2
        sine = arithmetic.divide(half.im * half.im, half.re * half.re + half.im * half.im)
        c = (1.0 - rho) * (1.0 - rho) * scale * 0.25 + 2.0 * k * sine
        margin = 1.0 - c - arithmetic.log(arithmetic.divide(arithmetic.uniform(), c))
        new = half.times(half).times(Complex(arithmetic.if_less(square, _TINY, 1.0, re), -im))
        angle = arithmetic.if_less(0.0, margin, arithmetic.atan2(new.im, new.re), link[0])
        return [wrap(arithmetic, angle)]

    def overrelax(
        self, arithmetic: Arithmetic, link: Scalars, staples: Scalars, backwards: bool
    ) -> Scalars:
        """Takes x + arg A to its negative."""
        return [wrap(arithmetic, -2.0 * arithmetic.atan2(staples[1], staples[0]) - link[0])]

    def features(self, ops: Ops, x: Array) -> list[Array]:
        return [ops.cos(x), ops.sin(x)]

    def haar(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-np.pi, np.pi, shape)

    def components(self, links: np.ndarray, dtype: str) -> np.ndarray:
        return np.asarray(links, dtype)[..., None]

    def links(self, components: np.ndarray) -> np.ndarray:
        return components[..., 0]

    def matrices(self, links: np.ndarray) -> np.ndarray:
        return np.exp(1j * links)[..., None, None]


def _non_compact_scaling(ops: Ops, angle: Array, exponent: Array) -> tuple[Array, Array]:
    """2 atan(exp(exponent) tan(angle / 2)), and the logarithm of its derivative.

    It is the non-compact projection of arXiv:2002.02428. It is written as a shift, which has no
    pole at pi and keeps the winding.
    """
    factor, cos = ops.exp(exponent), ops.cos(angle)
    shift = 2 * ops.atan((factor - 1) * ops.sin(angle) / (1 + cos + factor * (1 - cos)))
    return angle + shift, exponent - ops.log((1 + cos + factor * factor * (1 - cos)) / 2)
