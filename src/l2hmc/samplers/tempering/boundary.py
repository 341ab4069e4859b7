"""Tempering on the boundary conditions (Hasenbusch, arXiv:1706.04443).

The rungs differ in a factor on the links of a defect. Where it is 0, charge can enter.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from l2hmc.errors import ConfigError
from l2hmc.lattice.action import Action
from l2hmc.lattice.defect import Block, Defect
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.su3.action import LoopAction
from l2hmc.lattice.su3.block import SU3Block
from l2hmc.lattice.u1.action import U1Action
from l2hmc.lattice.u1.block import U1Block
from l2hmc.samplers.heatbath.transitions import HeatBath, updates_for
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.tempering.replicas import Replicas, to_batch, to_fields
from l2hmc.samplers.tempering.tempered import Tempered, all_at_once

_RADIUS = 1.5  # of the block around the defect
_LOCAL_OVERRELAX, _FULL_OVERRELAX = 1, 1
_ROUNDS_A_TRANSLATION = 16


class Settings(NamedTuple):
    defect: int  # its side
    ladder: list[float]  # the factor on each rung, from 1 down to 0
    local: int  # rounds of a block update and swaps, before each full update
    updates: int  # full updates in a step


def blocks_for(action: Action) -> Callable[[Defect, np.ndarray], Block]:
    """It refuses an action that the heat bath cannot sample."""
    try:
        updates_for(action)
    except ConfigError as error:
        raise ConfigError(f"tempering runs on the heat bath, and {error}") from None
    if isinstance(action, LoopAction):
        return partial(SU3Block, action)
    assert isinstance(action, U1Action)
    return partial(U1Block, action)


class BoundaryTempering:
    """Makes the transitions for one action and this rank's `chains`."""

    def __init__(self, lattice: Lattice, action: Action) -> None:
        self.lattice, self.action, self._make_block = lattice, action, blocks_for(action)
        self._block = cache(self._new_block)

    def _new_block(self, side: int) -> Block:
        defect = Defect(self.lattice.shape, side)
        return self._make_block(defect, defect.block(_RADIUS))

    def transition(self, settings: Settings) -> Tempered:
        ladder = np.array(settings.ladder)
        local = partial(self._local_rounds, self._block(settings.defect), ladder, settings.local)
        defect = Defect(self.lattice.shape, settings.defect)

        @cache
        def heat_bath(chains: int) -> HeatBath:
            weighted = self.action.weighted(defect.weights(np.tile(ladder, chains)))
            return HeatBath(updates_for(weighted), _FULL_OVERRELAX, 1)

        def full(replicas: Replicas, beta: float, noise: Noise) -> None:
            all_at_once(self.lattice, heat_bath(len(replicas.rungs)))(replicas, beta, noise)

        tempered = Tempered(self.lattice, len(ladder), [local, full] * settings.updates)
        tempered.settles = True
        return tempered

    def _local_rounds(
        self,
        block: Block,
        ladder: np.ndarray,
        rounds: int,
        replicas: Replicas,
        beta: float,
        noise: Noise,
    ) -> None:
        """Updates the block and swaps. The periodic replica is translated now and then."""
        rngs, everyone = noise.per_chain("local", len(replicas.rungs)), replicas.rungs >= 0
        block.read(replicas.fields, everyone)
        for done in range(rounds):
            if done % _ROUNDS_A_TRANSLATION == 0:
                periodic = replicas.rungs == 0
                block.write(replicas.fields, periodic)
                replicas.fields[periodic] = self._translated(replicas.fields[periodic], rngs)
                block.read(replicas.fields, periodic)
            block.update(ladder[replicas.rungs], beta, _LOCAL_OVERRELAX, rngs)
            polynomial = beta * block.defect_action()
            replicas.swap(partial(_evaluated, polynomial, ladder), rngs)
        block.write(replicas.fields, everyone)

    def _translated(self, fields: np.ndarray, rngs: list[np.random.Generator]) -> np.ndarray:
        """Each chain's field, moved by a random vector."""
        lattice, axes = self.lattice, tuple(range(1, 1 + len(self.lattice.shape)))
        links = lattice.links_to_numpy(to_batch(lattice, fields[:, None]))
        shifts = [rng.integers(lattice.shape) for rng in rngs]
        moved = [np.roll(x, shift, axes) for x, shift in zip(links, shifts, strict=True)]
        return to_fields(lattice, lattice.links_from_numpy(np.stack(moved)), len(rngs))[:, 0]


def _evaluated(polynomial: np.ndarray, ladder: np.ndarray, rungs: np.ndarray) -> np.ndarray:
    return polyval(ladder[rungs], polynomial, tensor=False)
