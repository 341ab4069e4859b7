"""Two replicas of each chain: a plain one that is measured, and a biased one that tunnels.

They swap with the probability min(1, exp(V(biased) - V(plain))). That keeps the plain one exact
for any potential V (Eichhorn et al., arXiv:2307.04742).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from l2hmc.countdown import counted_down
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.lumps import Lumps
from l2hmc.lattice.noise import Noise
from l2hmc.samplers.bias.moves import Attempt, Move
from l2hmc.samplers.bias.potential import LEVELS, Bias
from l2hmc.samplers.hmc.quark_dynamics import SOLVER_COLUMNS, QuarkSettings
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import COLUMNS as REPLICA_COLUMNS
from l2hmc.samplers.replicas import Replicas, replicated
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
    sweeps: int = 1  # of the whole lattice, in a move of overrelaxation
    local: int = 1  # the sweeps around the marked hypercube, in a move of a local bias


class Paired(Transition):
    """`lumps(chains)` measures that many fields. New replicas first get the `opening` updates."""

    name = "bias"
    settles = True
    opening: Sequence[Transition] = ()

    def __init__(
        self,
        lattice: Lattice,
        lumps: Callable[[int], Lumps],
        plain: Transition,
        move: Move,
        bias: Bias,
        settings: Settings,
        watcher: Watcher | None,
    ) -> None:
        self._lattice, self._lumps, self._plain, self._move = lattice, lumps, plain, move
        self._bias, self._settings, self._watcher = bias, settings, watcher
        self._solves = SOLVER_COLUMNS if "iterations" in plain.statistics else {}
        self.statistics = COLUMNS | self._solves
        a_cycle = plain.force_evals + settings.proposals * move.force_evals
        self.force_evals = settings.cycles * a_cycle
        biased_sweeps = settings.proposals * move.sweeps
        self.sweeps = 0 if a_cycle else settings.cycles * (biased_sweeps + plain.sweeps)
        self.attrs = {"bias_levels": LEVELS.tolist(), "bias": bias.potential.values.tolist()}

    def start(self, state: State, beta: float, noise: Noise) -> State:
        replicas = Replicas(self._lattice, replicated(self._lattice, state, 2))
        for index in counted_down("thermalising the replicas", len(self.opening)):
            replicas.update([PLAIN, BIASED], self.opening[index], beta, noise.at("settle", index))
        return replicas.state()

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        replicas = Replicas(self._lattice, state)
        lumps = self._lumps(len(replicas.rungs))
        rngs, chances = noise.per_chain("bias", len(replicas.rungs)), list[np.ndarray]()
        rows: list[Mapping[str, np.ndarray]] = []
        potential, places = self._bias.potential, self._lattice.geometry.volume
        levels = np.empty((*replicas.rungs.shape, places if self._bias.local else 1))
        energies = np.empty(replicas.rungs.shape)  # [chain, replica]

        def note(chosen: Any, found: np.ndarray) -> None:
            levels[chosen], energies[chosen] = found, potential.energy(found)

        engine = self._lattice.compiled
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
        replicas.fields, heights = engine.to_numpy(fields), lumps.heights(levels.max(-1))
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
