"""Two replicas of each chain: a plain one that is measured, and a biased one that tunnels.

They swap with the probability min(1, exp(V(biased) - V(plain))). That keeps the plain one exact
for any potential V (Eichhorn et al., arXiv:2307.04742).
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from l2hmc.countdown import counted_down
from l2hmc.distributed.signals import abandonable
from l2hmc.errors import ConfigError
from l2hmc.lattice.lumps import Lumps, Smearing, smearing_work
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.window import Window
from l2hmc.samplers.bias.local import RADII, SHARES, LocalSweeps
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
_LOCAL_OVER_REST = 2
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
    sweeps: int = 1  # of the whole lattice, in a move of overrelaxation
    local: int = 1  # the sweeps around the marked hypercube, in a move of a local bias


class Pairing:
    """Makes the transitions for one theory, on the lattice of its `dynamics`.

    `move` is "overrelax", "hmc", or None for the faster. With `unsettled`, new chains are far from
    equilibrium.
    """

    def __init__(self, dynamics: MolecularDynamics, move: str | None, unsettled: bool) -> None:
        self.dynamics, self.lattice, self._unsettled = dynamics, dynamics.lattice, unsettled
        self.lumps = lru_cache(1)(partial(Lumps, self.lattice))
        self.window = lru_cache(2)(self._window)
        self.heat_bath = self.sweeps = None
        self.has_quarks = isinstance(dynamics, QuarkDynamics)
        try:
            if not self.has_quarks:
                sweeps = Sweeps(dynamics.action)
                self.heat_bath = HeatBath(sweeps)
                self.sweeps = None if move == "hmc" else sweeps
        except ConfigError as error:
            if move in ("overrelax", "local"):
                raise ConfigError(f"bias.move={move} needs the heat bath, and {error}") from None

    def _window(self, smearing: Smearing, chains: int) -> Window:
        assert self.sweeps
        return Window(self.sweeps, smearing.steps, RADII, chains)

    def usual_proposals(self, bias: Bias) -> int:
        """They take a few times as long as one update of the plain replica."""
        if self.sweeps:
            return 8 if bias.local else 16
        return 4 if self.has_quarks else 1

    def usual_sweeps(self, bias: Bias) -> int:
        """They take half the work of measuring their result, or all of it if most are accepted."""
        work = self.sweeps.work() * (1 if bias.local else 2) if self.sweeps else math.inf
        return max(math.ceil(smearing_work(self.lattice, bias.smearing) / work), 1)

    def usual_local(self, bias: Bias, sweeps: int) -> int:
        """They take some times the work of the rest of a move."""
        if not (bias.local and self.sweeps):
            return 1
        window = self.window(bias.smearing, 1)
        each = sum(share * window.work(region) for region, share in enumerate(SHARES))
        rest = sweeps * self.sweeps.work() + smearing_work(self.lattice, bias.smearing)
        return math.ceil(_LOCAL_OVER_REST * rest / each)

    def _move(self, bias: Bias, settings: Settings) -> Move:
        if not self.sweeps:
            return BiasedHmc(self.lattice, self.trajectories(settings))
        if not bias.local:
            return FilteredSweeps(self.sweeps, settings.sweeps)
        windows = partial(self.window, bias.smearing)
        return LocalSweeps(self.sweeps, windows, settings.sweeps, settings.local)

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
        move = self._move(bias, settings)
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
        biased_sweeps = settings.proposals * move.sweeps
        self.sweeps = 0 if a_cycle else settings.cycles * (biased_sweeps + plain.sweeps)
        self.attrs = {"bias_levels": LEVELS.tolist(), "bias": bias.potential.values.tolist()}

    def start(self, state: State, beta: float, noise: Noise) -> State:
        return self._pairing.paired(state, beta, noise)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        replicas = Replicas(self._pairing.lattice, state)
        lumps = self._pairing.lumps(self._bias.smearing, len(replicas.rungs))
        rngs, chances = noise.per_chain("bias", len(replicas.rungs)), list[np.ndarray]()
        rows: list[Mapping[str, np.ndarray]] = []
        potential, places = self._bias.potential, self._pairing.lattice.geometry.volume
        levels = np.empty((*replicas.rungs.shape, places if self._bias.local else 1))
        energies = np.empty(replicas.rungs.shape)  # [chain, replica]

        def note(chosen: Any, found: np.ndarray) -> None:
            levels[chosen], energies[chosen] = found, potential.energy(found)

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
            note(replicas.rungs == PLAIN, self._move.levels(lumps))

        def move(noise: Noise) -> None:
            fetch(BIASED)
            before = levels[replicas.rungs == BIASED]
            attempt = self._move.attempt(lumps, potential, before, beta, noise)
            accepted = np.array([rng.random() for rng in rngs]) < attempt.chance
            after = attempt.after[:, None] if attempt.levels is None else attempt.levels
            for chain, replica in np.argwhere(replicas.rungs == BIASED)[accepted]:
                fields[chain, replica] = lumps.links[chain]
                note((chain, replica), after[chain])
            chances.extend(own.chance for own in attempt.inner or [attempt])
            rows.append(attempt.diagnostics)
            if self._watcher:
                self._watcher(attempt, accepted, lumps)

        fetch(BIASED)
        note(replicas.rungs == BIASED, self._move.levels(lumps))
        for cycle in range(self._settings.cycles):
            update_plain(noise.at("plain", cycle))
            for proposal in range(self._settings.proposals):
                move(noise.at("biased", cycle, proposal))
                self._swap(replicas, energies, rngs)
        replicas.fields, heights = engine.to_numpy(fields), np.exp(levels.max(-1))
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
