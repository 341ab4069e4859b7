"""The loss of a learned flow: the mean square of the force on its variables z.

A smaller force allows longer steps, and lower barriers (Jin, arXiv:2201.01862). The chains move by
plain HMC, which is cheaper and has the same distribution.
"""

import math
from typing import Any

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.noise import Noise
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.samplers import State
from l2hmc.samplers.flow.variables import Variables
from l2hmc.samplers.hmc.transition import MolecularDynamics
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS
from l2hmc.samplers.on_host import placed
from l2hmc.storage.columns import Column
from l2hmc.training.objective import Objective, Outcome


class ForceLoss(Objective):
    """It has the force of the gauge `action` and of the Jacobian, but not that of quarks."""

    columns = {  # noqa: RUF012
        "acc": TRAJECTORY_COLUMNS["acc"],
        "loss": Column("mean square of the force on the variables of the flow", per_chain=False),
    }

    def __init__(
        self,
        variables: Variables,
        action: Action,
        dynamics: MolecularDynamics,
        micro_batches: int,
        ranks: int,
    ) -> None:
        self.variables, self._action, self._dynamics = variables, action, dynamics
        self.lattice, self.micro_batches = action.lattice, micro_batches
        self._parts = micro_batches * ranks

    def init(self, rng: np.random.Generator) -> Weights:
        return self.variables.transformation.init(rng)

    def inputs(self, x: Array, beta: float, noise: Noise) -> dict[str, Any]:
        hmc = placed(self._dynamics.cautious(beta), self._dynamics.lattice)
        state, row = hmc.step(State(x, {}), beta, noise)
        return {"x": state.x, "acc": self.lattice.ops.asarray(row["acc"], "float64")}

    def losses(self, ops: Ops, terms: dict[str, Arrays]) -> Arrays:
        return {"loss": terms["main"]["loss"]}

    def __call__(self, params: Arrays, inputs: dict[str, Any]) -> tuple[Array, Outcome]:
        lattice, weights = self.lattice, params | inputs["buffers"]

        def action(z: Array) -> tuple[Array, None]:
            x, logdet = self.variables.forward(weights, z)
            return inputs["beta"] * self._action.value(x) - logdet, None

        z = self.variables.inverse(weights, inputs["x"])
        force, _ = lattice.force_of(action, z, nested=True)
        loss = lattice.ops.mean(lattice.dot(force, force)) / math.prod(lattice.momentum_shape)
        outcome = Outcome(inputs["x"], {"acc": inputs["acc"]}, {"main": {"loss": loss}}, {})
        return inputs["scale"] * loss / self._parts, outcome
