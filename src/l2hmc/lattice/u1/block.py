"""The U(1) links near a defect, as a small lattice of their own whose rim never moves."""

from collections.abc import Sequence

import numpy as np

from l2hmc.lattice.defect import Block, Defect
from l2hmc.lattice.u1.action import U1Action
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.lattice.u1.sweeps import U1Sweeps
from l2hmc.ops.numpy import NumpyOps


class U1Block(Block):
    lanes = threads = 1

    def __init__(self, action: U1Action, defect: Defect, moving: np.ndarray) -> None:
        # The lines of sites that hold a moving link, and their neighbours.
        lines = (moving.any((0, 2)), moving.any((0, 1)))
        kept = [np.flatnonzero(on | np.roll(on, 1) | np.roll(on, -1)) for on in lines]
        self._times, self._places = np.ix_(*kept)
        self._lattice = U1Lattice(NumpyOps(), tuple(map(len, kept)), action.lattice.dtype)
        self._moving = moving[:, self._times, self._places][..., None]
        crossing = defect.links[0, self._times, self._places].astype(int)
        self._powers = (crossing + np.roll(crossing, -1, 1))[..., None]
        self._x = np.empty(0)  # [2, T, X, chain, replica]

    def _sites(self, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        """Indexes the window of the chosen replicas' fields as [2, T, X, chosen]."""
        directions = np.arange(2)[:, None, None, None]
        return (*np.nonzero(chosen), directions, self._times[..., None], self._places[..., None])

    def read(self, fields: np.ndarray, chosen: np.ndarray) -> None:
        if self._x.shape[3:] != chosen.shape:
            self._x = np.empty((*self._lattice.link_shape, *chosen.shape), fields.dtype)
        self._x[..., chosen] = fields[self._sites(chosen)]

    def write(self, fields: np.ndarray, chosen: np.ndarray) -> None:
        fields[self._sites(chosen)] = self._x[..., chosen]

    def translated(self, field: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.roll(field, shift, (1, 2))

    def update(self, factors: np.ndarray, beta: float, rngs: Sequence[np.random.Generator]) -> None:
        lattice, x = self._lattice, self._x.reshape(*self._lattice.link_shape, -1)
        weights = (factors.ravel() ** self._powers).astype(x.dtype)
        sweeps = U1Sweeps(U1Action(lattice, weights), self._moving)
        shape = (2, *lattice.link_shape, factors.shape[1])
        uniforms = np.concatenate([rng.random(shape) for rng in rngs], -1)
        self._x = sweeps.heat_bath(x, x.dtype.type(beta), uniforms).reshape(self._x.shape)

    def defect_action(self) -> np.ndarray:
        terms, powers = 1 - np.cos(self._lattice.plaquettes(self._x)), self._powers[..., 0]
        sums = [terms[powers == power].sum(0, np.float64) for power in (1, 2)]
        return np.stack([np.zeros_like(sums[0]), *sums])
