"""The learned shift of U(1) in many patches at once, each with its own Metropolis decision."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from l2hmc.kernels.stencil import (
    MASK_BITS,
    Operand,
    Stencil,
    independent_runs,
    listed_pattern,
    strip_sums,
)
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.view import NetworkView
from l2hmc.ops import Array, to_host
from l2hmc.ops.scalars import Arithmetic, Scalars
from l2hmc.samplers.metropolis import decide, finite_or_infinite
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.storage.columns import Column


def _rise(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    """The change of -cos P if the plaquette's angle P grows by `sign` times `flux`."""
    (a,), (b,), (c,), (d,), (flux,), (sign,) = inputs
    angle = a + b - c - d
    return [[arithmetic.cos(angle) - arithmetic.cos(angle + sign * flux)]]


# The patterns' time slices are the patches.
_RISE = Stencil(
    _rise, (Operand(1, (0, 1, 2, 3)), Operand(1, (4,)), Operand(1, (5,))), (strip_sums(1),)
)
_SHIFT = Stencil(
    lambda _, a, __: [[a[0][0] + a[1][0] * a[2][0]]],
    (Operand(1), Operand(1), Operand(1, (1,))),
    (Operand(1),),
)


class TiledShift(Transition):
    """A sweep lays as many patches as fit side by side, from a random corner, and offers each the
    shift with a random sign. They share no plaquette, so they change Wilson's action independently.

    `shift` [2, T, X] is the field of the patch at the origin. It changes the plaquettes from -1 to
    `side` - 2 in each direction. On an extent below `side`, one patch wraps around.
    """

    name = "tiled shift"
    statistics = {"tile_acc": Column("patches accepted")}  # noqa: RUF012
    reversible = True

    def __init__(self, lattice: Lattice, shift: np.ndarray, side: int, sweeps: int = 1) -> None:
        self._view, self._lattice = NetworkView(lattice), lattice.with_chains_in_lanes()
        shape, volume = lattice.shape, lattice.geometry.volume
        sites, counts = np.indices(shape), [max(extent // side, 1) for extent in shape]
        places = (sites + 1) % np.array(shape)[:, None, None] // side
        covered = (places[0] < counts[0]) & (places[1] < counts[1])
        self._count, self._sweeps = math.prod(counts), sweeps
        # The number of the patch that each site's links and plaquette belong to, if to any.
        patches = np.where(covered, places[0] * counts[1] + places[1], 0).ravel()
        moving = (sites[0] < counts[0] * side) & (sites[1] < counts[1] * side)
        field = np.moveaxis(moving * shift[:, sites[0] % side, sites[1] % side], 0, -1).ravel()

        table = self._lattice.loops(lattice.plaquettes, with_output=True).table[:, :-1] >> MASK_BITS
        table = table[covered.ravel()[table[:, -1]]]
        table = table[np.argsort(patches[table[:, -1]], kind="stable")]
        flux = np.zeros(volume)
        flux[table[:, -1]] = field[table[:, :4]] @ [1, 1, -1, -1]
        rises = listed_pattern(np.c_[table, patches[table[:, -1]]], 2 * volume)
        rises.table[:, -1] = rises.table[:, 5]
        self._rises = replace(
            rises,
            runs=independent_runs(self._count, len(table)),
            strips=self._count,
            entries=(2 * volume,) * 4 + (volume, self._count),
        )
        shifts = listed_pattern(np.c_[: 2 * volume, patches.repeat(2)], 2 * volume)
        self._shifts = replace(shifts, entries=(2 * volume, self._count))
        # With two periods in each direction, a translation is a slice.
        self._sites = np.tile(np.arange(volume).reshape(shape), (2, 2))

        @lru_cache(1)
        def constants(chains: int) -> list[Array]:
            return [
                lattice.ops.asarray(np.tile(a[:, None, None], (1, 1, 1, chains)), lattice.dtype)
                for a in (field, flux)
            ]

        self._constants = constants

    def _translated(self, x: Array, corner: np.ndarray) -> Array:
        """The links, with the site `corner` moved to the origin."""
        ops, shape = self._lattice.ops, self._lattice.shape
        sources = self._sites[
            *(slice(at % n, at % n + n) for at, n in zip(corner, shape, strict=True))
        ]
        moved = ops.take(ops.reshape(x, (sources.size, -1)), sources.ravel())
        return ops.reshape(moved, (1, 2 * sources.size, 1, -1))

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, ops, x = self._lattice, self._lattice.ops, self._view.by_site(state.x)
        chains, chances = x.shape[-1], []
        corners = noise.generator("corner").integers(lattice.shape, size=(self._sweeps, 2))
        drawn = noise.uniform("patches", chains, (2, self._sweeps, self._count))
        signs = 2 * ops.astype(drawn[0] < 0.5, lattice.dtype) - 1
        (field, flux) = self._constants(chains)
        for sweep, step in enumerate(np.diff(corners, axis=0, prepend=0)):
            x, sign = self._translated(x, step), signs[sweep][None, :, None]
            rise = beta * lattice.apply(_RISE, self._rises, [x, flux, sign])[0, :, 0]
            accepted, chance = decide(ops, finite_or_infinite(ops, rise), drawn[1, sweep])
            taken = sign * ops.astype(accepted, lattice.dtype)[:, None]
            x = lattice.apply(_SHIFT, self._shifts, [x, field, taken])
            chances.append(chance)
        x = lattice.project(self._translated(x, -corners[-1]))
        x = self._view.from_sites(ops.reshape(x, (lattice.geometry.volume, -1, chains)), 1)
        return state._replace(x=x), to_host(ops, {"tile_acc": ops.mean(ops.concat(chances), 0)})
