"""Planar Wilson loops of R links in space and T links in time."""

from typing import NamedTuple

import numpy as np

from l2hmc.group import su3
from l2hmc.group.su3 import Arithmetic, Scalars
from l2hmc.kernels.stencil import Pattern, Stencil
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.smearing import USUAL_WEIGHTS, smeared
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column

_USUAL_MOST_LINKS = 12


class LoopSettings(NamedTuple):
    """The keys of `wilson_loops`."""

    max_r: int | None = None
    max_t: int | None = None
    smearing: str | None = None
    steps: int = 0
    weight: float | None = None

    def sizes(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The largest R and T on this lattice."""
        r, t = (min(max(n // 2, 1), _USUAL_MOST_LINKS) for n in (min(shape[1:]), shape[0]))
        return self.max_r or r, self.max_t or t


def _columns(sizes: tuple[int, int], long_name: str) -> dict[str, Column]:
    lengths = {"R": np.arange(1, sizes[0] + 1), "T": np.arange(1, sizes[1] + 1)}
    return {"wilson_loops": Column(long_name, ("R", "T"), coords=lengths)}


class U1WilsonLoops(Observable):
    def __init__(self, lattice: U1Lattice, settings: LoopSettings) -> None:
        self._lattice, self._sizes = lattice, settings.sizes(lattice.shape)
        self.columns = _columns(self._sizes, "Wilson loop")

    def measure(self, x: Array) -> Arrays:
        """The angle of a loop is the sum of those of the plaquettes inside it."""
        angles = self._lattice.ops.to_numpy(self._lattice.plaquettes(x))
        loops, strip = np.empty((*self._sizes, angles.shape[-1])), 0
        for r in range(self._sizes[0]):
            strip, inside = strip + np.roll(angles, -r, 1), 0
            for t in range(self._sizes[1]):
                inside = inside + np.roll(strip, -t, 0)
                loops[r, t] = np.cos(inside).mean((0, 1), dtype=np.float64)
        return {"wilson_loops": loops}


def _raised(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    near, staple, far = inputs
    return [arithmetic.product(su3.dagger(near), arithmetic.product(staple, far))]


def _closed(_arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    """Re tr(staple line^dagger) / 3."""
    return [[sum(a * b for a, b in zip(*inputs, strict=True)) * (1 / 3)]]


_RAISE = Stencil(_raised, (0, 1, 0), (18, 18), 18)
_CLOSE = Stencil(_closed, (0, 1), (18, 18), 1)


def _lengthening_pattern(geometry: Geometry, length: int) -> Pattern:
    link = stencils.link
    return geometry.pattern([[link(i), link(i, i, length), link(i)] for i in (1, 2, 3)], 1)


def _raising_pattern(geometry: Geometry, length: int) -> Pattern:
    link = stencils.link
    terms = [[link(0), link(i), link(0, i, length), link(i, 0, 1)] for i in (1, 2, 3)]
    return geometry.pattern(terms, 1)


def _closing_pattern(geometry: Geometry) -> Pattern:
    link = stencils.link
    return geometry.pattern([[link(i), link(i), Place((0,) * 4, i - 1, 3)] for i in (1, 2, 3)], 1)


class SU3WilsonLoops(Observable):
    """Only the spatial links are smeared, so the loops still fall off with the true potential."""

    def __init__(self, lattice: SU3Lattice, settings: LoopSettings) -> None:
        self._lattice, self._settings = lattice, settings
        self._sizes, self._measure = settings.sizes(lattice.shape), lattice.measuring(self._loops)
        steps = f", after {settings.steps} {settings.smearing} steps in space"
        self.columns = _columns(self._sizes, "Wilson loop" + steps * bool(settings.smearing))

    def measure(self, x: Array) -> Arrays:
        return self._measure(x)

    def _loops(self, x: Array) -> Arrays:
        """A loop is a staple, open at its top, and the line that closes it there."""
        lattice, ops, (_, _, kind, steps, weight) = (
            self._lattice,
            self._lattice.engine.ops_for(x),
            self._settings,
        )
        if kind:
            x = smeared(lattice, x, kind, steps, weight or USUAL_WEIGHTS[kind], spatial=True)
        line, loops = x, []
        for length in range(1, self._sizes[0] + 1):
            staple = line
            for _ in range(self._sizes[1]):
                with lattice.engine.batch(x):
                    staple = lattice.apply(_RAISE, [x, staple], _raising_pattern, length)
                    traces = lattice.apply(_CLOSE, [staple, line], _closing_pattern)
                loops.append(lattice.chain_mean(traces))
            line = lattice.apply(stencils.PRODUCT, [line, x], _lengthening_pattern, length)
        return {"wilson_loops": ops.reshape(ops.stack(loops), (*self._sizes, -1))}
