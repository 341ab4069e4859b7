"""Tempering on the boundary conditions with dynamical quarks (Bonanno et al., arXiv:2404.14151).

The defect weights only the loops of the gauge action. All rungs have the same quarks, so a swap
needs no determinant.
"""

import math

import numpy as np

from l2hmc.countdown import counted_down
from l2hmc.lattice.defect import Defect
from l2hmc.lattice.noise import Noise
from l2hmc.samplers.hmc.quark_dynamics import SOLVER_COLUMNS, QuarkDynamics, QuarkSettings
from l2hmc.samplers.hmc.transition import Settling
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import COLUMNS as REPLICA_COLUMNS
from l2hmc.samplers.replicas import Replicas, replicated
from l2hmc.samplers.tempering.boundary import Settings
from l2hmc.samplers.tempering.tempered import Rungs

COLUMNS = REPLICA_COLUMNS | SOLVER_COLUMNS
USUAL_ROUNDS = 2

# The loops through the defect have forgotten their values after a trajectory of this length.
_SHORT_LENGTH = 0.5
_OPENING_ROUNDS = 4


class QuarkTempering(Transition):
    """A round is a short trajectory on every rung, swaps, and a translation on rung 0.

    A cycle is `local` rounds, and then as many steps again on the last rung, where charge enters.
    """

    name = "tempering"
    statistics = COLUMNS

    def __init__(self, dynamics: QuarkDynamics, settings: Settings, hmc: QuarkSettings) -> None:
        self._dynamics, self._settings, self._lattice = dynamics, settings, dynamics.lattice
        self._whole, self._splitting = hmc.parted()
        steps = min(max(round(_SHORT_LENGTH / hmc.eps), 1), hmc.nleapfrog)
        self._short = self._whole._replace(nleapfrog=steps)
        rounds = settings.local * len(settings.ladder)
        self._on_the_last = math.ceil(rounds * self._short.force_evals / self._whole.force_evals)
        a_cycle = rounds * self._short.force_evals + self._on_the_last * self._whole.force_evals
        self.force_evals = self._whole.force_evals + settings.cycles * a_cycle

    def _ladder(self, chains: int) -> list[QuarkDynamics]:
        action, defect = self._dynamics.action, Defect(self._lattice.shape, self._settings.defect)
        weighted = (
            action.weighted(defect.weights(np.full(chains, factor)))
            for factor in self._settings.ladder[1:]
        )
        return [self._dynamics, *map(self._dynamics.with_action, weighted)]

    def start(self, state: State, beta: float, noise: Noise) -> State:
        """Each replica gets used to its rung, by trajectories with no Metropolis step."""
        lattice, size = self._lattice, len(self._settings.ladder)
        replicas = Replicas(lattice, replicated(lattice, state, size))
        ladder = self._ladder(len(replicas.rungs))
        for number in counted_down("thermalising the replicas", _OPENING_ROUNDS):
            for rung in range(1, size):
                replicas.update([rung], Settling(ladder[rung]), beta, noise.at(number, rung))
        return replicas.state()

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        replicas, settings = Replicas(self._lattice, state), self._settings
        ladder, last = self._ladder(chains := len(replicas.rungs)), len(settings.ladder) - 1
        short = [own.unplaced(self._short, self._splitting) for own in ladder]
        whole = {n: ladder[n].unplaced(self._whole, self._splitting) for n in (0, last)}
        rungs = Rungs(self._lattice, [own.action for own in ladder], short)
        rows = [replicas.update([0], whole[0], beta, noise.at("first"))]
        for done in range(1, settings.cycles * settings.local + 1):
            replicas.translate(0, noise.at(done).per_chain("translation", chains))
            rows += rungs.update(replicas, beta, noise.at(done))
            for number in range(self._on_the_last * (done % settings.local == 0)):
                rows.append(
                    replicas.update([last], whole[last], beta, noise.at(done, "last", number))
                )
            rungs.swap(replicas, beta, noise.at(done))
        solves = {name: np.sum([row[name] for row in rows], 0) for name in SOLVER_COLUMNS}
        return replicas.state(), replicas.statistics() | solves
