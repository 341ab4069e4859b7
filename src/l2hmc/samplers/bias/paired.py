"""Two replicas of each chain: a plain one that is measured, and a biased one that tunnels.

They swap with the probability min(1, exp(V(biased) - V(plain))). That keeps the plain one exact
for any potential V (Eichhorn et al., arXiv:2307.04742).
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from l2hmc.countdown import counted_down
from l2hmc.distributed.signals import abandonable
from l2hmc.errors import ConfigError
from l2hmc.lattice.action import Action
from l2hmc.lattice.lumps import Lumps
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers.bias.moves import Attempt, BiasedHmc, FilteredSweep, Move
from l2hmc.samplers.bias.potential import LEVELS, Bias
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.transition import MolecularDynamics
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import COLUMNS as REPLICA_COLUMNS
from l2hmc.samplers.replicas import Replicas, replicated
from l2hmc.samplers.starts import SETTLING_STEPS
from l2hmc.storage.columns import Column

PLAIN, BIASED = 0, 1
COLUMNS = REPLICA_COLUMNS | {
    "acc": Column("probability of accepting a biased move", tabled=False),
    "lump": Column("lump height", tabled=False),
    "biased_lump": Column("lump height of the biased replica", tabled=False),
}

# It is told of each attempt and of the chains that accepted it. `Lumps` still holds the proposal.
Watcher = Callable[[Attempt, np.ndarray, Lumps], None]


class Settings(NamedTuple):
    proposals: int  # biased moves in a cycle, each followed by a swap
    cycles: int  # in a step: each starts with an update of the plain replica
    step_size: float | None = None  # of HMC


class Pairing:
    """Makes the transitions for one action. `move` is "overrelax", "hmc", or None for the faster.

    With `unsettled`, new chains are far from equilibrium.
    """

    def __init__(
        self, action: Action, dynamics: MolecularDynamics, move: str | None, unsettled: bool
    ) -> None:
        self._action, self._dynamics, self._unsettled = action, dynamics, unsettled
        self.lattice, self.lumps = action.lattice, lru_cache(1)(partial(Lumps, action.lattice))
        self.heat_bath = self.sweep = None
        try:
            sweeps = Sweeps(action)
            self.heat_bath = HeatBath(sweeps)
            self.sweep = None if move == "hmc" else FilteredSweep(sweeps)
        except ConfigError as error:
            if move == "overrelax":
                raise ConfigError(f"bias.move=overrelax needs the heat bath, and {error}") from None
        self.usual_proposals = (self.sweep or BiasedHmc).usual_proposals

    def first_step_size(self, beta: float) -> float | None:
        """The one that tuning starts from, or None if no HMC is used."""
        return None if self.sweep else self._action.stable_step(beta)

    def transition(
        self, bias: Bias, settings: Settings, watcher: Watcher | None = None
    ) -> "Paired":
        if self.sweep and self.heat_bath:
            return Paired(self, self.heat_bath, self.sweep, bias, settings, watcher)
        assert settings.step_size
        move = BiasedHmc(self._action, settings.step_size)
        plain = self.heat_bath or self._dynamics.hmc(move.without_bias)
        return Paired(self, plain, move, bias, settings, watcher)

    def settle(self, replicas: Replicas, beta: float, noise: Noise) -> None:
        """Brings both replicas close to the plain distribution. Overrelaxation alone could not."""
        settling = self.heat_bath or self._dynamics.settling
        for index in counted_down("thermalising the replicas", SETTLING_STEPS):
            replicas.update([PLAIN, BIASED], settling, beta, noise.at("settle", index))

    def paired(self, state: State, beta: float, noise: Noise) -> State:
        """The state of new chains."""
        replicas = Replicas(self.lattice, replicated(self.lattice, state, 2))
        if self._unsettled:
            with abandonable():
                self.settle(replicas, beta, noise)
        return replicas.state()


class Paired(Transition):
    name = "bias"
    statistics = COLUMNS
    settles = True

    def __init__(
        self,
        pairing: Pairing,
        plain: Transition,
        move: Move,
        bias: Bias,
        settings: Settings,
        watcher: Watcher | None,
    ) -> None:
        self._pairing, self._plain, self._move = pairing, plain, move
        self._bias, self._settings, self._watcher = bias, settings, watcher
        a_cycle = plain.force_evals + settings.proposals * move.force_evals
        self.force_evals = settings.cycles * a_cycle
        self.sweeps = 0 if a_cycle else settings.cycles * (settings.proposals + plain.sweeps)
        self.attrs = {"bias_levels": LEVELS.tolist(), "bias": bias.potential.values.tolist()}

    def start(self, state: State, beta: float, noise: Noise) -> State:
        return self._pairing.paired(state, beta, noise)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        replicas = Replicas(self._pairing.lattice, state)
        lumps = self._pairing.lumps(self._bias.smearing, len(replicas.rungs))
        rngs, chances = noise.per_chain("bias", len(replicas.rungs)), []
        levels = np.empty(replicas.rungs.shape)  # [chain, replica]

        engine = self._pairing.lattice.compiled
        fields = engine.array(replicas.fields.shape, replicas.fields)  # on the engine's device

        def fetch(rung: int) -> None:
            for chain, replica in np.argwhere(replicas.rungs == rung):
                lumps.links[chain] = fields[chain, replica]

        def update_plain(noise: Noise) -> None:
            fetch(PLAIN)
            state = State(lumps.taken(), {})
            lumps.put(self._plain.step(state, beta, noise)[0].x)
            for chain, replica in np.argwhere(replicas.rungs == PLAIN):
                fields[chain, replica] = lumps.links[chain]
            levels[replicas.rungs == PLAIN] = lumps.levels()

        def move(noise: Noise) -> None:
            fetch(BIASED)
            before = levels[replicas.rungs == BIASED]
            attempt = self._move.attempt(lumps, self._bias.potential, before, beta, noise)
            accepted = np.array([rng.random() for rng in rngs]) < attempt.chance
            for chain, replica in np.argwhere(replicas.rungs == BIASED)[accepted]:
                fields[chain, replica] = lumps.links[chain]
                levels[chain, replica] = attempt.after[chain]
            chances.append(attempt.chance)
            if self._watcher:
                self._watcher(attempt, accepted, lumps)

        fetch(BIASED)
        levels[replicas.rungs == BIASED] = lumps.levels()
        for cycle in range(self._settings.cycles):
            update_plain(noise.at("plain", cycle))
            for proposal in range(self._settings.proposals):
                move(noise.at("biased", cycle, proposal))
                self._swap(replicas, self._bias.potential(levels), rngs)
        replicas.fields, heights = engine.to_numpy(fields), np.exp(levels)
        return replicas.state(), replicas.statistics() | {
            "acc": np.mean(chances, 0),
            "lump": heights[replicas.rungs == PLAIN],
            "biased_lump": heights[replicas.rungs == BIASED],
        }

    @staticmethod
    def _swap(replicas: Replicas, potentials: np.ndarray, rngs: list[np.random.Generator]) -> None:
        for _parity in range(2):
            replicas.swap(lambda rungs: np.where(rungs == BIASED, potentials, 0.0), rngs)
