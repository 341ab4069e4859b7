"""Tempering on the boundary conditions (Hasenbusch, arXiv:1706.04443).

The rungs differ in a factor on the links of a defect. Where it is 0, charge can enter.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from l2hmc.countdown import counted_down
from l2hmc.errors import ConfigError
from l2hmc.lattice.actions import Action
from l2hmc.lattice.block import DefectBlock
from l2hmc.lattice.defect import Defect
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.replicas import Replicas
from l2hmc.samplers.tempering.tempered import Tempered

# In a smaller block the replicas stall on the ladder, and a larger one only costs more.
_RADIUS = 1.0
# A translation copies a whole field, so it is spaced by both of these.
_ROUNDS_A_TRANSLATION, _TRANSLATIONS_A_CYCLE = 16, 4


class Settings(NamedTuple):
    defect: int  # its side
    ladder: list[float]  # the factor on each rung, from 1 down
    local: int  # rounds in a cycle: each is a sweep of every replica's block, and swaps
    cycles: int  # in a step: each ends with a full update of the last rung


class BoundaryTempering:
    """Makes the transitions for one action.

    Charge enters on the last rung, so that one gets nearly all the sweeps of the whole lattice.
    The rungs between only carry replicas there and back, for which sweeps of the block suffice.
    """

    def __init__(self, action: Action) -> None:
        try:
            self._sweeps = Sweeps(action)
        except ConfigError as error:
            raise ConfigError(f"tempering runs on the heat bath, and {error}") from None
        self.lattice, self._action = action.lattice, action
        self.block = cache(self._block)
        self.heat_bath = HeatBath(self._sweeps)
        self._weighted = cache(self._weighted_heat_bath)

    def _block(self, side: int) -> DefectBlock:
        defect = Defect(self.lattice.shape, side)
        return DefectBlock(self._sweeps, defect, defect.block(_RADIUS))

    def _weighted_heat_bath(self, side: int, factors: Sequence[float], chains: int) -> HeatBath:
        """An update of a batch that holds, chain after chain, a replica for each factor."""
        weights = Defect(self.lattice.shape, side).weights(np.tile(factors, chains))
        return HeatBath(Sweeps(self._action.weighted(weights)))

    def transition(self, settings: Settings, thermalise: int = 0) -> Tempered:
        """New replicas get `thermalise` full updates each."""

        def opening(replicas: Replicas, beta: float, noise: Noise) -> None:
            for update in counted_down("thermalising the replicas", thermalise):
                for rung in range(len(settings.ladder)):
                    self._full_update(settings, rung, replicas, beta, noise.at(update, rung))

        # The swaps come last, so that no sweep can hide a fault of theirs from `l2hmc check`.
        moves = [partial(self._full_update, settings, 0), partial(self._cycles, settings)]
        tempered = Tempered(self.lattice, len(settings.ladder), moves, opening)
        tempered.settles = True
        return tempered

    def _full_update(
        self, settings: Settings, rung: int, replicas: Replicas, beta: float, noise: Noise
    ) -> None:
        factors, chains = (settings.ladder[rung],), len(replicas.rungs)
        heat_bath = self._weighted(settings.defect, factors, chains) if rung else self.heat_bath
        replicas.update([rung], heat_bath, beta, noise)

    def _cycles(self, settings: Settings, replicas: Replicas, beta: float, noise: Noise) -> None:
        block, ladder = self.block(settings.defect), np.array(settings.ladder)
        rngs, last = noise.per_chain("local", len(replicas.rungs)), len(ladder) - 1
        spacing = max(_ROUNDS_A_TRANSLATION, settings.local // _TRANSLATIONS_A_CYCLE)
        block.read(replicas.fields, replicas.rungs >= 0)
        key = block.key_field(np.array([rng.integers(2**63) for rng in rngs]))
        for done in range(settings.cycles * settings.local):
            if done % spacing == 0:
                with _whole_fields(block, replicas, 0):
                    replicas.translate(0, rngs)
            block.update(ladder[replicas.rungs], beta, key)
            replicas.swap(partial(_evaluated, beta * block.defect_action(), ladder), rngs)
            if (done + 1) % settings.local == 0:
                with _whole_fields(block, replicas, last):
                    self._full_update(settings, last, replicas, beta, noise.at(done))
        block.write(replicas.fields, replicas.rungs >= 0)


@contextmanager
def _whole_fields(block: DefectBlock, replicas: Replicas, rung: int) -> Iterator[None]:
    """Inside, the fields on this rung hold their block's links, and may be changed."""
    block.write(replicas.fields, replicas.rungs == rung)
    yield
    block.read(replicas.fields, replicas.rungs == rung)


def _evaluated(polynomial: np.ndarray, ladder: np.ndarray, rungs: np.ndarray) -> np.ndarray:
    return polyval(ladder[rungs], polynomial, tensor=False)
