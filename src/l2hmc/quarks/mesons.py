"""The correlators of the pion and of the axial current, and the condensate.

With S = D^-1 from a point, they are the sums of tr S^+ S and of tr S^+ gamma_0 S over a time slice.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from l2hmc.quarks.operator import Dirac
from l2hmc.quarks.solvers import Solver

SOURCES_A_PASS = 2

_PHASES = np.array([1, 1j, -1, -1j])


class Correlators(NamedTuple):
    """Each has the axes [source, ..., chain], and t counts from the source."""

    pion: np.ndarray  # [source, t, chain]
    axial: np.ndarray
    condensate: np.ndarray  # Re Tr D^-1 / V


def _from_slices(
    dirac: Dirac, solver: Solver, values: np.ndarray, times: np.ndarray
) -> Correlators:
    """The sources have the `values` [chain, source, space, spin, colour] at their `times`."""
    layout, found = dirac.layout, []
    geometry, (extent, width, *_) = layout.geometry, layout.geometry.shape
    held_t, held_x = geometry.held[:2]
    values = values.reshape(*times.shape, 1, width, -1)[..., held_x, :]
    for first in range(0, values.shape[1], SOURCES_A_PASS):
        own, when = (a[:, first : first + SOURCES_A_PASS] for a in (values, times))
        source = (held_t == when[..., None])[..., None, None] * own.astype(complex)
        field = layout.to_numpy(solver.propagate(dirac, layout.from_numpy(source)))
        # The axes are [chain, source, t, x, other sites, half of the spins, real numbers].
        halves = (*source.shape[:4], -1, 2, math.prod(layout.spinor_shape))
        reals, given = (a.view(np.float64).reshape(halves) for a in (field, source))
        pairs = [(reals, reals), (2 * reals[..., 0, :], reals[..., 1, :]), (given, reals)]
        sums = np.array([(a * b).reshape(*halves[:4], -1).sum(-1) for a, b in pairs])
        pion, axial, trace = geometry.whole(sums, 3).sum(4)
        order = (when[..., None] + np.arange(extent)) % extent
        found.append([*(np.take_along_axis(a, order, 2) for a in (pion, axial)), trace.sum(2)])
    return Correlators(
        *(np.moveaxis(np.concatenate(a, 1), 0, -1) for a in zip(*found, strict=True))
    )


def stochastic_correlators(
    dirac: Dirac, solver: Solver, generators: Sequence[np.random.Generator], count: int
) -> Correlators:
    """From `count` time slices of Z4 noise, evenly spread from a random one.

    On an open lattice all lie in the middle. Each chain has a generator. Their means are those of
    a point source.
    """
    (extent, *space), spinor = dirac.layout.lattice.shape, dirac.layout.spinor_shape
    shape = (count, math.prod(space), *spinor)
    times = np.array(
        [rng.integers(extent) + np.arange(count) * extent // count for rng in generators]
    )
    times = np.full_like(times, extent // 2) if dirac.layout.lattice.is_open else times
    values = _PHASES[np.array([rng.integers(len(_PHASES), size=shape) for rng in generators])]
    found = _from_slices(dirac, solver, values, times % extent)
    return Correlators(*(a / math.prod(space) for a in found))


def point_correlator(dirac: Dirac, solver: Solver) -> np.ndarray:
    """The pion's correlator [t, chain], from the origin, or the middle slice of an open lattice."""
    spinor, space = dirac.layout.spinor_shape, math.prod(dirac.layout.lattice.shape[1:])
    values = np.zeros((dirac.nchains, count := math.prod(spinor), space, *spinor), np.int8)
    values[:, :, 0] = np.eye(count).reshape(count, *spinor)
    time = dirac.layout.lattice.shape[0] // 2 * dirac.layout.lattice.is_open
    return _from_slices(dirac, solver, values, np.full((dirac.nchains, count), time)).pion.sum(0)
