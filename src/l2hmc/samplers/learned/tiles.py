"""The learned shift of U(1) in many patches at once, each with its own Metropolis decision."""

import math

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.view import NetworkView
from l2hmc.ops import Array, to_host
from l2hmc.samplers.metropolis import decide, finite_or_infinite
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.storage.columns import Column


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
        self._lattice, self._view, shape = lattice, NetworkView(lattice), lattice.shape
        sites = np.indices(shape)
        extents = np.array(shape)[:, None, None]
        counts = [max(extent // side, 1) for extent in shape]
        places = (sites + 1) % extents // side
        covered = (places[0] < counts[0]) & (places[1] < counts[1])
        self._count, self._sweeps = math.prod(counts), sweeps
        # The number of the patch that each site's links and plaquette belong to, if to any.
        patches = np.where(covered, places[0] * counts[1] + places[1], 0)
        moving = (sites[0] < counts[0] * side) & (sites[1] < counts[1] * side)
        field = moving * shift[:, sites[0] % side, sites[1] % side]
        self._plaquettes = np.flatnonzero(covered)[np.argsort(patches[covered], kind="stable")]
        # With two periods in each direction, a translation is a slice.
        self._patches, self._field, self._sites = (
            np.tile(a, (2, 2)) for a in (patches, field, np.arange(covered.size).reshape(shape))
        )

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, ops, x = self._lattice, self._lattice.ops, state.x
        corners = noise.generator("corner").integers(lattice.shape, size=(self._sweeps, 2))
        drawn = noise.uniform("patches", lattice.nchains(x), (2, self._sweeps, self._count))
        signs, chances = 2 * ops.astype(drawn[0] < 0.5, lattice.dtype) - 1, []
        for number, corner in enumerate(corners.tolist()):
            x, chance = self._sweep(x, beta, corner, signs[number], drawn[1, number])
            chances.append(chance)
        statistics = to_host(ops, {"tile_acc": ops.mean(ops.concat(chances), 0)})
        return state._replace(x=lattice.project(x)), statistics

    def _sweep(
        self, x: Array, beta: float, corner: list[int], signs: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        """The new links, and the chance of acceptance. Like the signs, it is [patch, chain]."""
        lattice, ops, view = self._lattice, self._lattice.ops, self._view
        shape, nchains = lattice.shape, lattice.nchains(x)
        back = [slice(n - at, 2 * n - at) for at, n in zip(corner, shape, strict=True)]
        onwards = [slice(at, at + n) for at, n in zip(corner, shape, strict=True)]
        field = ops.asarray(
            self._field[:, *back].reshape(len(shape), -1).T[..., None], lattice.dtype
        )
        patches = self._patches[*back].ravel()
        plaquettes = self._sites[*onwards].ravel()[self._plaquettes]

        def shifted(signs: Array) -> Array:
            return x + view.from_sites(field * ops.take(signs, patches)[:, None], 1)

        old, new = (lattice.traces(links, lattice.plaquettes) for links in (x, shifted(signs)))
        changes = view.by_site(old - new)[:, 0]
        by_patch = ops.reshape(ops.take(changes, plaquettes), (self._count, -1, nchains))
        change = beta * ops.sum(ops.astype(by_patch, "float64"), 1)
        accepted, chance = decide(ops, finite_or_infinite(ops, change), uniforms)
        return shifted(signs * ops.astype(accepted, lattice.dtype)), chance
