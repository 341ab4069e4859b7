"""The winding hop of U(1): add or subtract one quantum of flux, spread over the whole lattice."""

import numpy as np

from l2hmc.ops import Array, to_host
from l2hmc.samplers.metropolis import Metropolis
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.storage.columns import Column

COLUMNS = {"winding_acc": Column("hops accepted")}


def winding_field(shape: tuple[int, ...]) -> np.ndarray:
    """Links [1, 2, T, X] of charge 1, whose plaquettes are all 2 pi / V up to whole turns."""
    (length, width), turns = shape, np.zeros((1, 2, *shape))
    turns[0, 1] = np.arange(length)[:, None] / (length * width)
    turns[0, 0, -1] = -np.arange(width) / width
    return 2 * np.pi * turns


class WindingHop(Transition):
    """Adds the winding field with a random sign, and accepts on the change of the action."""

    name = "winding hop"
    statistics = COLUMNS
    reversible = True

    def __init__(self, metropolis: Metropolis) -> None:
        self._metropolis, self._lattice = metropolis, metropolis.lattice
        self._field = self._lattice.links_from_numpy(winding_field(self._lattice.shape))
        self._compiled = self._lattice.ops.compile(self._hop)

    def _hop(self, x: Array, beta: Array, uniforms: Array) -> tuple[Array, Array]:
        lattice, (coin, uniform) = self._lattice, self._lattice.ops.unstack(uniforms)
        sign = 2 * lattice.ops.astype(coin < 0.5, lattice.dtype) - 1
        proposed = lattice.drift(x, sign * self._field)
        return self._metropolis.after_move(x, proposed, 0.0, beta, uniform)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        ops, uniforms = (
            self._lattice.ops,
            noise.uniform("hop", self._lattice.nchains(state.x), (2,)),
        )
        x, chance = self._compiled(state.x, ops.asarray(beta, "float64"), uniforms)
        return state._replace(x=x), to_host(ops, {"winding_acc": chance})
