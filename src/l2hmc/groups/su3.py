"""SU(3). Its matrices fit into registers, and two rows of one give the third."""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.groups.sun import SUN, Hermitian
from l2hmc.ops.matrices import Complex, dot, numbers, parts, real_dot, rows
from l2hmc.ops.scalars import Arithmetic, Scalar, Scalars, Subroutine


def _third_row(first: Scalars, second: Scalars) -> Scalars:
    """The complex conjugate of the cross product."""
    a, b = numbers(first), numbers(second)
    pairs = ((1, 2), (2, 0), (0, 1))
    return parts([dot([a[i], a[j]], [b[j], b[i].negated()]).conj() for i, j in pairs])


class SU3(SUN):
    gauge_formats = (*SUN.gauge_formats, "openqcd")

    def __init__(self) -> None:
        super().__init__(3)
        self.compressed_width = 12

    def known_spacing(self, beta: float) -> float | None:
        """a / r0 (Necco and Sommer, hep-lat/0108008)."""
        logarithm = sum(
            c * (beta - 6) ** n for n, c in enumerate((-1.6804, -1.7331, 0.7849, -0.4428))
        )
        return math.exp(logarithm) if 5.7 <= beta <= 6.92 else None

    def _call(
        self, arithmetic: Arithmetic, function: Subroutine, *arguments: Scalars
    ) -> list[Scalars]:
        return function(arithmetic, *arguments)

    def _powers(self, arithmetic: Arithmetic, q: Hermitian) -> tuple[list[Hermitian], list[Scalar]]:
        diagonal, upper = q
        a, b, c = upper.values()
        aa, bb, cc = (real_dot(z, z) for z in (a, b, c))
        squared = [d * d + s for d, s in zip(diagonal, (aa + bb, aa + cc, bb + cc), strict=True)]
        crossed = [b.times(c.conj()), a.times(c), a.conj().times(b)]
        terms = zip(upper.items(), crossed, diagonal[::-1], strict=True)
        squared_upper = {place: x.plus(z.scaled(-d)) for (place, z), x, d in terms}
        determinant = diagonal[0] * (diagonal[1] * diagonal[2] - cc) - diagonal[1] * bb
        determinant = determinant - diagonal[2] * aa + 2.0 * real_dot(crossed[1], b)
        return [q, (squared, squared_upper)], [sum(squared), 3.0 * determinant]

    def _determinant(self, arithmetic: Arithmetic, given: Sequence[Scalars]) -> Complex:
        return dot([z.conj() for z in numbers(_third_row(*given[:2]))], numbers(given[2]))

    def project(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        first, second = self._orthonormal(arithmetic, self.parts(a))
        return self.to_matrix(arithmetic, [*first, *second])

    def parts(self, a: Scalars) -> list[Scalars]:
        return rows(a)[:2]

    def to_matrix(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        return a if len(a) == self.link_width else [*a, *_third_row(*rows(a, self.colours))]

    def haar(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        drawn = rng.standard_normal((2, *shape, 3, 2)).view(complex)[..., 0]
        first = drawn[0] / np.linalg.norm(drawn[0], axis=-1, keepdims=True)
        second = drawn[1] - first * np.vecdot(first, drawn[1])[..., None]
        second /= np.linalg.norm(second, axis=-1, keepdims=True)
        return np.stack([first, second, np.cross(first, second).conj()], axis=-2)
