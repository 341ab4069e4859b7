"""What a gauge group must offer.

The methods that take an `arithmetic` are formulas on scalars, from which kernels are generated. A
link is `link_width` scalars, and a momentum v is the `algebra_width` components of v_a T_a. A sum
of links is no link: it is a matrix, of `matrix_width` scalars.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

import numpy as np

from l2hmc.ops import Array, Ops
from l2hmc.ops.matrices import Complex
from l2hmc.ops.scalars import Arithmetic, RandomArithmetic, Scalar, Scalars


class BulkTransition(NamedTuple):
    """A first-order transition of Wilson's action, which a chain on a large lattice cannot cross.

    It parts the phase of strong coupling from the one that has a continuum limit.
    """

    beta: float
    metastable: float  # down to this beta, a cold chain stays in the phase of weak coupling
    plaquette: float  # a value between those of the two phases


class Group(Hashable, Protocol):
    name: str  # as in `dynamics.group`
    dimensions: int  # of its lattices
    colours: int  # N, the size of its matrices
    abelian: bool  # then a link is an angle, and the charge is a winding number
    link_width: int
    algebra_width: int
    matrix_width: int
    compressed_width: int
    generator_norm: float  # -tr T_a T_a of one generator
    identity: tuple[float, ...]

    # Of one link and its momentum, in the public layout.
    link_shape: tuple[int, ...]
    momentum_shape: tuple[int, ...]
    link_dtype_kinds: str  # the kinds of NumPy array that may hold links

    # The defaults of a run. The first start and the first format are the usual ones.
    precision: str
    starts: tuple[str, ...]
    gauge_formats: tuple[str, ...]
    preset: str | None = None  # the file in conf/ that holds the others
    relative_size: float = 1.0  # its generators, over those of the group that this file names

    # What is known of Wilson's action.
    bulk_transition: BulkTransition | None = None
    reference_plaquette: tuple[float, float, float] | None = None  # on 4^4: beta, mean and error

    # (ops, x, exponent) -> (x, log-derivative of each link): a bijection that -exponent undoes.
    scale: Callable[[Ops, Array, Array], tuple[Array, Array]] | None = None

    def __hash__(self) -> int:
        return id(self)

    @property
    def title(self) -> str:
        """Its name in prose, such as U(1)."""
        return f"{self.name.removesuffix(str(self.colours))}({self.colours})"

    def known_spacing(self, beta: float) -> float | None:
        """The lattice spacing of Wilson's action in some fixed unit, where a formula gives it."""
        return None

    @property
    def force_scale(self) -> float:
        """The gradient of -Re tr U / N along the momenta is this times `to_algebra(U)`."""
        return self.generator_norm / self.colours

    @property
    def flow_level(self) -> float:
        """t^2 <E> at t0, and t d/dt of that at w0^2. It is 0.3 in SU(3) (arXiv:1607.05939)."""
        return 9 * (self.colours**2 - 1) / (80 * self.colours)

    def matching_beta(self, beta: float, other: "Group", is_wilson: bool) -> float:
        """About the beta with the lattice spacing that the `other` group has at this one."""
        return beta

    def multiply(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalars:
        """a b. The first factor may also be one of the `parts` of a link."""

    def inverse(self, a: Scalars) -> Scalars: ...

    def exp(self, arithmetic: Arithmetic, v: Scalars, step: Scalar) -> Scalars:
        """exp(step v_a T_a). It is NaN where it would be inaccurate, which rejects a proposal."""

    def project(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        """The link that rounding has moved `a` away from, in its standard form."""

    def trace(self, arithmetic: Arithmetic, a: Scalars) -> Complex:
        """tr a / N."""

    def overlap(self, arithmetic: Arithmetic, a: Scalars, b: Scalars) -> Scalar:
        """Re tr(a b^-1) / N."""

    def to_algebra(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        """The components of the anti-Hermitian part of a, projected onto the algebra."""

    def distance(self, arithmetic: Arithmetic, a: Scalars) -> Scalar:
        """A gauge-invariant number from 0, at the identity, to at most 1."""

    def algebra_gradient(self, arithmetic: Arithmetic, a: Scalars, gradient: Scalars) -> Scalars:
        """Turns a gradient in the scalars of a link into one along its momentum."""

    def parts(self, a: Scalars) -> list[Scalars]:
        """The parts of a link that determine it, and that can be multiplied on separately."""
        return [a]

    def to_matrix(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        """A link, or its `parts` joined together, as a matrix."""
        return a

    def compressed(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        """The few entries of a link's complex matrix from which the others follow quickly."""
        return [scalar for part in self.parts(a) for scalar in part]

    def decompressed(self, arithmetic: Arithmetic, compressed: Scalars) -> Scalars:
        """The whole complex N x N matrix, in the layout of `ops.matrices`."""
        return self.to_matrix(arithmetic, compressed)

    def complex_matrix(self, arithmetic: Arithmetic, a: Scalars) -> Scalars:
        """The same, of a link."""
        return self.decompressed(arithmetic, self.compressed(arithmetic, a))

    def generator(self, v: Scalars) -> Scalars:
        """v_a T_a, as such a matrix."""

    def algebra_part(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        """`to_algebra` for any such matrix. It undoes `generator`."""
        return [a * (-1 / self.generator_norm) for a in self.trace_gradient(arithmetic, matrix)]

    def trace_gradient(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        """The gradient of Re tr(exp(v_a T_a) m) at v = 0, for any complex N x N matrix m."""

    def towards_group(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        """One step of an iteration towards the group. It commutes with gauge transformations."""

    def from_matrix(self, arithmetic: Arithmetic, matrix: Scalars) -> Scalars:
        """The link of a matrix that lies in the group."""
        return matrix

    def heat_bath(
        self, arithmetic: RandomArithmetic, link: Scalars, staples: Scalars, beta: Scalar
    ) -> Scalars:
        """A new link U. It keeps the weight exp(beta Re tr(U A) / N), where A is the `staples`."""

    def overrelax(
        self, arithmetic: Arithmetic, link: Scalars, staples: Scalars, backwards: bool
    ) -> Scalars:
        """A distant link of the same weight. The update `backwards` undoes it."""

    def features(self, ops: Ops, x: Array) -> list[Array]:
        """What a dense network reads of a field of links: fields that are shaped like it."""
        return [x]

    def haar(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Uniformly random links [*shape, *link_shape]."""

    def components(self, links: np.ndarray, dtype: str) -> np.ndarray:
        """Links [..., *link_shape] as real numbers [..., link_width]."""

    def links(self, components: np.ndarray) -> np.ndarray:
        """The inverse of `components`."""

    def matrices(self, links: np.ndarray) -> np.ndarray:
        """Links [..., *link_shape] as complex matrices [..., N, N]."""
        return links
