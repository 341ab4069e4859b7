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
    extent, chains = layout.lattice.shape[0], np.arange(len(values))[:, None]
    for first in range(0, values.shape[1], SOURCES_A_PASS):
        own, when = (a[:, first : first + SOURCES_A_PASS] for a in (values, times))
        at_source = (chains, np.arange(when.shape[1]), when)
        field = np.zeros((*when.shape, extent, *own.shape[2:]), complex)
        field[at_source] = own
        field = layout.from_numpy(field)
        field = layout.to_numpy(solver.propagate(dirac, field)).reshape(
            *when.shape, extent, -1, 2, own[0, 0, 0].size // 2
        )
        reals, order = field.view(np.float64), (when[..., None] + np.arange(extent)) % extent
        pion = np.einsum("cstxhk,cstxhk->cst", reals, reals)
        axial = 2 * np.einsum("cstxk,cstxk->cst", reals[..., 0, :], reals[..., 1, :])
        trace = np.vecdot(
            own.reshape(*when.shape, -1), field[at_source].reshape(*when.shape, -1)
        ).real
        found.append([*(np.take_along_axis(a, order, 2) for a in (pion, axial)), trace])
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
