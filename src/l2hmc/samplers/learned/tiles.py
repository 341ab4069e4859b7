"""The learned shift of U(1) in many patches at once, each with its own Metropolis decision."""

import math

import numpy as np

from l2hmc.lattice.u1.action import U1Action
from l2hmc.ops import Array, to_host
from l2hmc.samplers.metropolis import decide, finite_or_infinite
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.storage.columns import Column


class TiledShift(Transition):
    """Lays as many patches as fit side by side, from a random corner, and offers each the shift
    with a random sign. They share no plaquette, so their changes of the action are independent.

    `shift` [2, T, X] is the field of the patch at the origin. It changes the plaquettes from -1 to
    `side` - 2 in each direction. On an extent below `side`, one patch wraps around.
    """

    name = "tiled shift"
    statistics = {"tile_acc": Column("patches accepted")}  # noqa: RUF012
    reversible = True

    def __init__(self, action: U1Action, shift: np.ndarray, side: int) -> None:
        self._action, self._lattice, shape = action, action.lattice, action.lattice.shape
        sites = np.indices(shape)
        extents = np.array(shape)[:, None, None]
        counts = [max(extent // side, 1) for extent in shape]
        places = (sites + 1) % extents // side
        covered = (places[0] < counts[0]) & (places[1] < counts[1])
        self._count = math.prod(counts)
        # The number of the patch that each site's links and plaquette belong to, if to any.
        self._patches = np.where(covered, places[0] * counts[1] + places[1], 0)
        moving = (sites[0] < counts[0] * side) & (sites[1] < counts[1] * side)
        self._field = moving * shift[:, sites[0] % side, sites[1] % side]
        by_patch = np.argsort(self._patches[covered], kind="stable")
        self._plaquettes = sites[:, covered][:, by_patch]

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, ops, x = self._lattice, self._lattice.ops, state.x
        shape, nchains, energies = lattice.shape, lattice.nchains(x), self._action.energies
        corner = noise.generator("corner").integers(shape)
        field = ops.asarray(np.roll(self._field, corner, (1, 2))[..., None], lattice.dtype)
        patches = np.roll(self._patches, corner, (0, 1)).ravel()
        plaquettes = np.ravel_multi_index(self._plaquettes + corner[:, None], shape, mode="wrap")

        def shifted(signs: Array) -> Array:
            return x + field * ops.reshape(ops.take(signs, patches), (*shape, nchains))

        coins, uniforms = ops.unstack(noise.uniform("patches", nchains, (2, self._count)))
        signs = 2 * ops.astype(coins < 0.5, lattice.dtype) - 1
        changes = ops.reshape(energies(shifted(signs)) - energies(x), (-1, nchains))
        by_patch = ops.reshape(ops.take(changes, plaquettes), (self._count, -1, nchains))
        change = beta * ops.sum(ops.astype(by_patch, "float64"), 1)
        accepted, chance = decide(ops, finite_or_infinite(ops, change), uniforms)
        x = lattice.project(shifted(signs * ops.astype(accepted, lattice.dtype)))
        return state._replace(x=x), to_host(ops, {"tile_acc": ops.mean(chance, 0)})
