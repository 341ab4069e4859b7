"""The Dirac operator of a gauge field, and its even-odd preconditioned form.

M = A_e - kappa^2 H A_o^-1 H acts on the even sites, and det D = det A_o det M.
"""

import math
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels.stencil import Step
from l2hmc.lattice.boundary import inside
from l2hmc.lattice.fields import Lattice
from l2hmc.ops import Array
from l2hmc.quarks import hopping
from l2hmc.quarks.clover import Clover
from l2hmc.quarks.layout import EVEN, ODD, Layout


class Couplings(NamedTuple):
    kappa: float
    csw: float = 0.0
    boundary: str = "antiperiodic"  # or periodic, in time

    def mass(self, dimensions: int) -> float:
        """The bare mass."""
        return 1 / (2 * self.kappa) - dimensions

    def checked(self) -> "Couplings":
        if not (math.isfinite(self.kappa) and self.kappa >= 0 and math.isfinite(self.csw)):
            raise ConfigError(
                f"kappa={self.kappa}, csw={self.csw}: use finite numbers, and no negative kappa"
            )
        if self.boundary not in ("antiperiodic", "periodic"):
            raise ConfigError(f"boundary={self.boundary!r}: use antiperiodic or periodic")
        return self


def _signs(layout: Layout, boundary: str, nchains: int) -> Array:
    """For each strip, the factors of the hops in time from ahead and from behind."""
    lattice, geometry = layout.lattice, layout.geometry
    signs = np.ones((lattice.shape[0], 2))
    signs[-1, 0] = signs[0, 1] = 1 if boundary == "periodic" else -1
    field = np.repeat(signs[geometry.times[geometry.strips.t]].transpose(0, 2, 1)[None], nchains, 0)
    return layout.ops.asarray(lattice.chains_first(field), lattice.dtype)


def _open_hops(lattice: Lattice) -> np.ndarray:
    """[t, direction]: 0 for the links that touch an open end. D is 1 there, and acts on nothing."""
    within = inside(lattice.shape[0])
    return np.stack([within * np.roll(within, -1), *[within] * (len(lattice.shape) - 1)], 1)


class Dirac:
    """D on the links x, which are in the layout of `layout.gauge`. Its spinors are in float64."""

    def __init__(self, layout: Layout, x: Array, couplings: Couplings) -> None:
        self.layout, self.kappa, self._boundary = layout, couplings.kappa, couplings.boundary
        lattice, ops = layout.lattice, layout.ops
        links, self.nchains = lattice.taken_from(layout.gauge, x), layout.gauge.nchains(x)
        # A trajectory that has left the range of its integrator has links that are NaN.
        self.has_finite_links = np.isfinite(ops.to_numpy(lattice.chain_sum(links)))
        self.clover = Clover(layout, links, self.kappa * couplings.csw) if couplings.csw else None

        self.fields = {  # that its steps read
            "links": lattice.entrywise(hopping.compress(layout.group), links),
            "signs": _signs(layout, couplings.boundary, self.nchains),
        }
        if lattice.is_open:
            self.fields["links"] = lattice.times_slices(self.fields["links"], _open_hops(lattice))
        if self.clover:
            self.fields |= {"clover": self.clover.even, "inverse": self.clover.odd_inverse}

    @cached_property
    def single(self) -> "Dirac":
        """A copy whose `fields` and steps are in float32. It has no other use."""
        layout, single = self.layout, copy(self)
        parities = {"links": None, "clover": EVEN, "inverse": ODD}
        single.layout = layout.single
        single.fields = {
            n: layout.to_single(a, parities[n]) for n, a in self.fields.items() if n in parities
        }
        single.fields["signs"] = _signs(layout.single, self._boundary, self.nchains)
        return single

    def hop_to_odd(self, source: str, target: str, sources: int, adjoint: bool = False) -> Step:
        """target = A_o^-1 H source."""
        stencil = hopping.hop(self.layout.group, bool(self.clover), adjoint)
        reads = ("links", source, "signs", *["inverse"] * bool(self.clover))
        return Step(stencil, self.layout.hops(ODD, sources), reads, (target,))

    def hop_and_subtract(
        self,
        parity: int,
        reads: tuple[str, str, str],
        writes: tuple[str, str],
        params: tuple[float, float, float],
        sources: int,
        adjoint: bool = False,
    ) -> Step:
        """`hopping.hop_and_subtract` onto that parity, with the `reads` psi, chi and partner."""
        stencil = hopping.hop_and_subtract(self.layout.group, bool(self.clover), adjoint)
        names = ("links", reads[0], "signs", *reads[1:], *["clover"] * bool(self.clover))
        return Step(stencil, self.layout.hops(parity, sources), names, writes, params)

    def _onto(self, parity: int, psi: Array, chi: Array, factor: float) -> Array:
        """A chi - factor H psi, where chi lies on that parity."""
        reads, sources = ("psi", "chi", "chi"), self.layout.sources(psi)
        step = self.hop_and_subtract(parity, reads, ("out", "sums"), (0.0, 0.0, factor), sources)
        own = {"clover": self.clover.odd} if self.clover and parity == ODD else {}
        return self.layout.result([step], self.fields | own | {"psi": psi, "chi": chi})

    def __call__(self, psi: Array) -> Array:
        """D psi, on the whole lattice."""
        even, odd = (self.layout.half(psi, parity) for parity in (EVEN, ODD))
        return self.layout.whole(
            self._onto(EVEN, odd, even, self.kappa), self._onto(ODD, even, odd, self.kappa)
        )

    def _odd_part(self, even: Array, adjoint: bool = False) -> Array:
        """kappa A_o^-1 H even. With it, D gives 0 on the odd sites."""
        step = self.hop_to_odd("even", "odd", self.layout.sources(even), adjoint)
        return self.kappa * self.layout.result([step], self.fields | {"even": even})

    def _odd_inverse_times(self, odd: Array) -> Array:
        if not self.clover:
            return odd
        layout = self.layout
        pattern, fields = layout.on_sites(ODD, layout.sources(odd)), [odd, self.clover.odd_inverse]
        return layout.lattice.apply(hopping.on_site(layout.group), pattern, fields)

    def even_source(self, source: Array) -> Array:
        """The b with which M psi = b gives the even part of D^-1 source."""
        even, odd = (self.layout.half(source, parity) for parity in (EVEN, ODD))
        nothing = self.layout.ops.zeros_like(even)
        return even + self._onto(EVEN, self._odd_inverse_times(odd), nothing, -self.kappa)

    def completed(self, even: Array, source: Array) -> Array:
        """All of D^-1 source, from its even part."""
        odd = self._odd_inverse_times(self.layout.half(source, ODD)) + self._odd_part(even)
        return self.layout.whole(even, odd)

    def gradient(self, y: Array, x: Array, factor: float) -> Array:
        """That of `factor` Re y^+ M x in the links, shaped like the momenta of `layout.gauge`."""
        whole = self.layout.whole
        x, y = whole(x, self._odd_part(x)), whole(y, self._odd_part(y, adjoint=True))
        return self.whole_gradient(y, x, factor)

    def whole_gradient(self, y: Array, x: Array, factor: float) -> Array:
        """The same of `factor` Re y^+ D x, for spinors on the whole lattice."""
        layout, fields, ops = self.layout, self.fields, self.layout.ops
        reads = [fields["links"], x, fields["signs"], y, x, y]
        params = ops.asarray([-factor * self.kappa], "float64")
        found = layout.lattice.apply(
            hopping.hop_gradient(layout.group), layout.hops(None), reads, params
        )
        found = ops.reshape(found, (found.shape[0], -1, layout.group.algebra_width, found.shape[3]))
        if self.clover:
            found = found + self.clover.gradient(y, x, factor)
        return layout.gauge.taken_from(layout.lattice, found)


class Preconditioned(NamedTuple):
    """M + shift + i twist gamma_5, or its adjoint. The twist adds its square to M^+ M."""

    dirac: Dirac
    shift: float = 0.0
    twist: float = 0.0
    is_adjoint: bool = False

    @property
    def adjoint(self) -> "Preconditioned":
        return self._replace(twist=-self.twist, is_adjoint=not self.is_adjoint)

    def steps(self, source: str, target: str, partner: str, sources: int) -> list[Step]:
        """They also leave partner^+ target and |target|^2 in the field `<target> sums`."""
        dirac, params = self.dirac, (self.shift, self.twist, self.dirac.kappa**2)
        reads, writes = ("odd", source, partner), (target, f"{target} sums")
        return [
            dirac.hop_to_odd(source, "odd", sources, self.is_adjoint),
            dirac.hop_and_subtract(EVEN, reads, writes, params, sources, self.is_adjoint),
        ]

    def __call__(self, psi: Array) -> Array:
        layout = self.dirac.layout
        steps = self.steps("psi", "out", "psi", layout.sources(psi))
        return layout.result(steps, self.dirac.fields | {"psi": psi})
