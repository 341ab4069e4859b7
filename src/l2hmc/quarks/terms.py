"""The terms of HMC for two flavours. det D^2 = det A_o^2 det M^+ M."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.recording import operations
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.terms import CostlyTerm
from l2hmc.ops import Array
from l2hmc.quarks import hopping
from l2hmc.quarks.layout import EVEN, Layout
from l2hmc.quarks.operator import Couplings, Dirac, Preconditioned
from l2hmc.quarks.solvers import Solver

# The rest of a force, in products with M in float32: the operator, and the derivative.
_REST_OF_A_FORCE = {False: 40, True: 75}  # without and with a clover term


_INVERSE_ITERATIONS = 4


class Twists(NamedTuple):
    """The twisted masses of a pseudofermion. HMC is exact if that of its action is 0.

    Where an eigenvalue of D passes through 0 the action is infinite. With a twist in the force, a
    trajectory can cross that barrier.
    """

    force: float = 0.0
    action: float = 0.0


NO_TWISTS = Twists()


def factors(masses: Sequence[float]) -> list[tuple[float, float | None]]:
    """The `light` and the `heavy` shift of each pseudofermion, for Hasenbusch's masses."""
    return list(zip([0.0, *masses], [*masses, None], strict=True))


class Sea:
    """The dynamical quarks. It keeps the operator of the latest links, which all terms share."""

    def __init__(self, layout: Layout, couplings: Couplings, flavours: int) -> None:
        self.layout, self.couplings, self.flavours = layout, couplings, flavours
        self._latest: tuple[Array, Dirac] | None = None

    def dirac(self, x: Array) -> Dirac:
        if not self._latest or self._latest[0] is not x:
            self._latest = None  # frees its memory first
            self._latest = x, Dirac(self.layout, x, self.couplings)
        return self._latest[1]

    def work(self, products: float, forces: float = 1.0) -> float:
        """The operations in float32 of these products with M, and of the rest of these forces."""
        group, clover = self.layout.group, bool(self.couplings.csw)
        site = operations(hopping.hop_and_subtract(group, clover, False), 3)
        return (products + forces * _REST_OF_A_FORCE[clover]) * site * self.layout.geometry.volume

    def pseudofermions(
        self,
        masses: Sequence[float],
        for_force: Solver,
        for_action: Solver,
        twists: Twists = NO_TWISTS,
    ) -> list[list["Pseudofermion"]]:
        """For each factor of the determinant, the lightest first: a term for each two flavours."""
        return [
            [
                Pseudofermion(
                    self, light, heavy, for_force, for_action, NO_TWISTS if light else twists
                )
                for _ in range(self.flavours // 2)
            ]
            for light, heavy in factors(masses)
        ]

    def smallest_singular_values(self, x: Array, noise: Noise, solver: Solver) -> np.ndarray:
        """That of M for each chain, roughly, by inverse iteration."""
        layout, matrix = self.layout, Preconditioned(self.dirac(x))
        vector = _gaussian(layout, noise, matrix.dirac.nchains)
        for _ in range(_INVERSE_ITERATIONS):
            image, vector = solver.solve_both(matrix, vector)
        return np.sqrt(layout.squared_norms(image) / layout.squared_norms(vector))


def _gaussian(layout: Layout, noise: Noise, nchains: int) -> Array:
    """A spinor eta on the even sites, with the weight exp(-|eta|^2)."""
    noise, width = replace(noise, lattice=layout.gauge), 2 * math.prod(layout.spinor_shape)
    drawn = noise.normal("pseudofermion", nchains, 1, width)
    return math.sqrt(0.5) * layout.half(layout.lattice.from_numpy(drawn), EVEN)


class CloverDeterminant(CostlyTerm):
    """S = -flavours log det A_o."""

    def __init__(self, sea: Sea) -> None:
        self._sea = sea

    def value(self, x: Array) -> Array:
        clover = self._sea.dirac(x).clover
        assert clover
        return -self._sea.flavours * clover.odd_log_determinant

    def _force(self, x: Array) -> Array:
        layout, clover = self._sea.layout, self._sea.dirac(x).clover
        assert clover
        return layout.gauge.taken_from(
            layout.lattice, clover.log_determinant_gradient(-self._sea.flavours)
        )

    def work(self) -> float:
        return self._sea.work(0, 0.5)


class Pseudofermion(CostlyTerm):
    """S = |(L^+)^-1 W^+ phi|^2, whose integral over phi is det L^+ L / det W^+ W.

    L = M + `light` and W = M + `heavy` (Hasenbusch, hep-lat/0107019). Without a `heavy`, W = 1.
    """

    def __init__(
        self,
        sea: Sea,
        light: float,
        heavy: float | None,
        for_force: Solver,
        for_action: Solver,
        twists: Twists = NO_TWISTS,
    ) -> None:
        self._sea, self._light, self._heavy, self._twists = sea, light, heavy, twists
        self._for_force, self._for_action, self._products = for_force, for_action, 0.0
        self._phi: Array = None
        self._start: tuple[Array, Array] = (None, None)  # the links of `refresh`, and S on them

    def refresh(self, x: Array, noise: Noise) -> "Pseudofermion":
        """phi = (W^+)^-1 L^+ eta, for eta with the weight exp(-|eta|^2)."""
        dirac, term = self._sea.dirac(x), copy(self)
        eta = _gaussian(self._sea.layout, noise, dirac.nchains)
        term._phi = Preconditioned(dirac, self._light, self._twists.action).adjoint(eta)
        if self._heavy is not None:
            term._phi = self._for_action.solve(
                Preconditioned(dirac, self._heavy).adjoint, term._phi
            )
        term._start, term._latest = (x, self._norms(eta)), None
        return term

    def _norms(self, field: Array) -> Array:
        layout = self._sea.layout
        return layout.ops.asarray(layout.squared_norms(field), "float64")

    def _source(self, dirac: Dirac) -> Array:
        """W^+ phi."""
        if self._heavy is None:
            return self._phi
        return Preconditioned(dirac, self._heavy).adjoint(self._phi)

    def value(self, x: Array) -> Array:
        if x is self._start[0]:
            return self._start[1]
        dirac = self._sea.dirac(x)
        light = Preconditioned(dirac, self._light, self._twists.action)
        return self._norms(self._for_action.solve(light.adjoint, self._source(dirac)))

    def _force(self, x: Array) -> Array:
        """dS = -2 Re (Y - phi)^+ dM X, with Y = (L^+)^-1 W^+ phi and X = L^-1 Y.

        Without a W, the phi is absent from this.
        """
        dirac, solver = self._sea.dirac(x), self._for_force
        before = solver.tally.products
        y, solution = solver.solve_both(
            Preconditioned(dirac, self._light, self._twists.force), self._source(dirac)
        )
        self._products = solver.tally.products - before
        solver.tally.forces += 1
        return dirac.gradient(y if self._heavy is None else y - self._phi, solution, -2.0)

    def work(self) -> float:
        return self._sea.work(self._products)
