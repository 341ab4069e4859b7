"""Moves under a model of the quarks, and then one test with their exact determinant.

The moves obey detailed balance for the gauge action plus the model. Their result is accepted on
the change of the model's error, which makes the chain exact for any model (Liu, Qi, Meng and Fu,
arXiv:1610.03137). It needs no solver.
"""

import math
from collections.abc import Callable

import numpy as np

from l2hmc.lattice.noise import Noise
from l2hmc.lattice.terms import GaugeTerm
from l2hmc.ops import Array
from l2hmc.samplers import winding
from l2hmc.samplers.determinant.hops import determinant_of, gauge_action, hopped
from l2hmc.samplers.determinant.model import Model, ModelTerm
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import accepting
from l2hmc.storage.columns import Column

COLUMNS = {
    **{name: TRAJECTORY_COLUMNS[name] for name in ("acc", "acc_mask")},
    "dH": Column("change of the error of the quarks' model", tabled=False, averaged=False),
    "trajectory_acc": Column("trajectories accepted"),
    **winding.COLUMNS,
}

# It is told how each chain's proposal changes the features, and the true action of the quarks.
Watcher = Callable[[np.ndarray, np.ndarray], None]

_LENGTH, _LONGEST_STEP, _USUAL_VOLUME = 1.5, 0.6, 1024
_STEP = 1.7  # of the model's force, in stable steps of the gauge action
_FEWEST_HOPS, _MOST_HOPS = 4, 400


class ModelledQuarks(Transition):
    """The moves are a trajectory and some winding hops, in a random order."""

    name = "model of the determinant"
    statistics = COLUMNS
    reversible = settles = True

    def __init__(
        self, dynamics: QuarkDynamics, model: Model, beta: float, watcher: Watcher | None = None
    ) -> None:
        self._dynamics, self._lattice, self._model = dynamics, dynamics.lattice, model
        self._determinant, self._watcher = determinant_of(dynamics), watcher
        volume, term = self._lattice.geometry.volume, ModelTerm(self._lattice, model)
        eps = min(_STEP * dynamics.action.stable_step(beta), _LONGEST_STEP)
        eps *= min(_USUAL_VOLUME / volume, 1) ** 0.25
        outer = HmcSettings("omf2", eps, max(round(_LENGTH / eps), 1))

        def levels(beta: float) -> Level:
            steps = dynamics.gauge_steps(outer, beta, [])
            inner = Level([GaugeTerm(dynamics.action, beta)], INTEGRATORS["force_gradient"], steps)
            return Level([term], INTEGRATORS[outer.integrator], outer.nleapfrog, inner)

        self._hmc = Hmc(self._lattice, levels, eps, dynamics.jitter)
        # Without quarks <Q^2> is about V / (4 pi^2 beta), and a random walk needs twice that.
        hops = math.ceil(_FEWEST_HOPS + volume / (2 * np.pi**2 * max(beta, 1)))
        self._hops, self.force_evals = min(hops, _MOST_HOPS), outer.force_evals
        self._known = (np.empty(0), np.empty(0))  # the last step's links, and their quarks' action

    def _quarks(self, angles: np.ndarray) -> np.ndarray:
        if np.array_equal(angles, self._known[0]):
            return self._known[1]
        return -self._dynamics.sea.flavours * self._determinant(angles)

    def _moved(self, x: Array, beta: float, noise: Noise) -> tuple[Array, Statistics]:
        def action(angles: np.ndarray) -> np.ndarray:
            return beta * gauge_action(self._dynamics.action, angles) + self._model.value(angles)

        row = {}
        for move in noise.generator("order").permutation(["hops", "trajectory"]):
            if move == "hops":
                x, row["winding_acc"] = hopped(self._lattice, x, action, self._hops, noise)
            else:
                (x, _), statistics = self._hmc.step(State(x, {}), beta, noise.at("trajectory"))
                row["trajectory_acc"] = statistics["acc"]
        return x, row

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, (moved, row) = self._lattice, self._moved(state.x, beta, noise)
        old, new = map(lattice.links_to_numpy, (state.x, moved))
        before, after = self._quarks(old), self._quarks(new)
        changes = self._model.features(new) - self._model.features(old)
        dH = after - before - changes @ self._model.weights
        if self._watcher:
            self._watcher(changes, after - before)
        chance = accepting(dH)
        accepted = lattice.ops.to_numpy(noise.uniform("determinant", len(old))) < chance
        x = lattice.select(lattice.ops.asarray(accepted, lattice.dtype) > 0, moved, state.x)
        self._known = lattice.links_to_numpy(x), np.where(accepted, after, before)
        row |= {"acc": chance, "acc_mask": accepted.astype(lattice.dtype), "dH": dH}
        return state._replace(x=x), row
