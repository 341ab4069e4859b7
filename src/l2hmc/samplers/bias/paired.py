"""Two replicas of each chain: a plain one that is measured, and a biased one that tunnels.

They swap with the probability min(1, exp(V(biased) - V(plain))). That keeps the plain one exact
for any potential V (Eichhorn et al., arXiv:2307.04742).
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from l2hmc.countdown import counted_down
from l2hmc.distributed.signals import abandonable
from l2hmc.errors import ConfigError
from l2hmc.lattice.lumps import Lumps, Smearing, smearing_work
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers.bias.moves import (
    Attempt,
    BiasedHmc,
    FilteredSweeps,
    Move,
    Trajectories,
    gauge_trajectories,
    quark_trajectories,
)
from l2hmc.samplers.bias.potential import LEVELS, Bias
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.quark_dynamics import SOLVER_COLUMNS, QuarkDynamics, QuarkSettings
from l2hmc.samplers.hmc.transition import MolecularDynamics, Settling
from l2hmc.samplers.on_host import placed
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
    step_size: float | None = None  # of HMC without quarks
    hmc: QuarkSettings | None = None  # with quarks
    sweeps: int = 1  # in a move of overrelaxation


class Pairing:
    """Makes the transitions for one theory, on the lattice of its `dynamics`.

    `move` is "overrelax", "hmc", or None for the faster. With `unsettled`, new chains are far from
    equilibrium.
    """

    def __init__(self, dynamics: MolecularDynamics, move: str | None, unsettled: bool) -> None:
        self.dynamics, self.lattice, self._unsettled = dynamics, dynamics.lattice, unsettled
        self.lumps = lru_cache(1)(partial(Lumps, self.lattice))
        self.heat_bath = self.sweeps = None
        self.has_quarks = isinstance(dynamics, QuarkDynamics)
        try:
            if not self.has_quarks:
                sweeps = Sweeps(dynamics.action)
                self.heat_bath = HeatBath(sweeps)
                self.sweeps = None if move == "hmc" else sweeps
        except ConfigError as error:
            if move == "overrelax":
                raise ConfigError(f"bias.move=overrelax needs the heat bath, and {error}") from None
        # They take a few times as long as one update of the plain replica.
        self.usual_proposals = 16 if self.sweeps else 4 if self.has_quarks else 1

    def usual_sweeps(self, smearing: Smearing) -> int:
        """As many as take the work of measuring their result."""
        work = self.sweeps.work() if self.sweeps else math.inf
        return max(round(smearing_work(self.lattice, smearing) / work), 1)

    def first_step_size(self, beta: float) -> float | None:
        """The one that tuning starts from, or None if `Settings.step_size` is not used."""
        return None if self.sweeps or self.has_quarks else self.dynamics.action.stable_step(beta)

    def trajectories(self, settings: Settings) -> Trajectories:
        if isinstance(self.dynamics, QuarkDynamics):
            assert settings.hmc
            return quark_trajectories(self.dynamics, settings.hmc)
        assert settings.step_size
        return gauge_trajectories(self.dynamics, settings.step_size)

    def transition(
        self, bias: Bias, settings: Settings, watcher: Watcher | None = None
    ) -> Transition:
        """It takes the links of the run's framework."""
        move: Move = (
            FilteredSweeps(self.sweeps, settings.sweeps)
            if self.sweeps
            else BiasedHmc(self.lattice, self.trajectories(settings))
        )
        plain = self.heat_bath or self.trajectories(settings)([])
        return placed(Paired(self, plain, move, bias, settings, watcher), self.lattice)

    @property
    def plain(self) -> Transition:
        """It brings links of the run's framework close to the plain distribution."""
        return placed(self.heat_bath, self.lattice) if self.heat_bath else self.dynamics.settling

    def paired(self, state: State, beta: float, noise: Noise) -> State:
        """The state of new chains. Overrelaxation alone could not bring them to equilibrium."""
        replicas = Replicas(self.lattice, replicated(self.lattice, state, 2))
        settling = self.heat_bath or Settling(self.dynamics)
        with abandonable():
            steps = SETTLING_STEPS * self._unsettled
            for index in counted_down("thermalising the replicas", steps):
                replicas.update([PLAIN, BIASED], settling, beta, noise.at("settle", index))
        return replicas.state()


class Paired(Transition):
    name = "bias"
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
        self._solves = SOLVER_COLUMNS if pairing.has_quarks else {}
        self.statistics = COLUMNS | self._solves
        a_cycle = plain.force_evals + settings.proposals * move.force_evals
        self.force_evals = settings.cycles * a_cycle
        biased_sweeps = settings.proposals * settings.sweeps
        self.sweeps = 0 if a_cycle else settings.cycles * (biased_sweeps + plain.sweeps)
        self.attrs = {"bias_levels": LEVELS.tolist(), "bias": bias.potential.values.tolist()}

    def start(self, state: State, beta: float, noise: Noise) -> State:
        return self._pairing.paired(state, beta, noise)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        replicas = Replicas(self._pairing.lattice, state)
        lumps = self._pairing.lumps(self._bias.smearing, len(replicas.rungs))
        rngs, chances = noise.per_chain("bias", len(replicas.rungs)), []
        rows: list[Mapping[str, np.ndarray]] = []
        levels = np.empty(replicas.rungs.shape)  # [chain, replica]

        engine = self._pairing.lattice.compiled
        fields = engine.array(replicas.fields.shape, replicas.fields)  # on the engine's device

        def fetch(rung: int) -> None:
            for chain, replica in np.argwhere(replicas.rungs == rung):
                lumps.links[chain] = fields[chain, replica]

        def update_plain(noise: Noise) -> None:
            fetch(PLAIN)
            state, row = self._plain.step(State(lumps.taken(), {}), beta, noise)
            lumps.put(state.x)
            rows.append(row)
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
            rows.append(attempt.diagnostics)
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
            **{name: np.sum([row[name] for row in rows], 0) for name in self._solves},
            "acc": np.mean(chances, 0),
            "lump": heights[replicas.rungs == PLAIN],
            "biased_lump": heights[replicas.rungs == BIASED],
        }

    @staticmethod
    def _swap(replicas: Replicas, potentials: np.ndarray, rngs: list[np.random.Generator]) -> None:
        for _parity in range(2):
            replicas.swap(lambda rungs: np.where(rungs == BIASED, potentials, 0.0), rngs)
