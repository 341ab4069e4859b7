"""The first links of new chains."""

import logging

from l2hmc.ops import Array
from l2hmc.samplers.hmc.transition import MolecularDynamics
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import State, Transition

_log = logging.getLogger(__name__)

SETTLING_STEPS = 30


def is_far_from_equilibrium(start: str) -> bool:
    return start in ("hot", "cold")


class Starts:
    """The start of this `name`. A step of `thermalise`, if there is one, follows it."""

    def __init__(
        self, name: str, dynamics: MolecularDynamics, thermalise: Transition | None = None
    ) -> None:
        self._name, self._dynamics, self._thermalise = name, dynamics, thermalise
        # Whether the Metropolis step of a trajectory would accept nothing from `links`.
        self.need_settling = is_far_from_equilibrium(name) and not thermalise

    def links(self, beta: float, nchains: int, noise: Noise) -> Array:
        x = noise.links(self._name, beta, nchains)
        if self._thermalise:
            _log.info("thermalising the %s start with the heat bath", self._name)
            return self._thermalise.step(State(x, {}), beta, noise.at("thermalise"))[0].x
        return x

    def settled(self, beta: float, nchains: int, noise: Noise) -> Array:
        """`links`, brought close to equilibrium by short trajectories if they need that."""
        x = self.links(beta, nchains, noise)
        for index in range(SETTLING_STEPS if self.need_settling else 0):
            x = self._dynamics.settle(x, beta, noise.at("settle", index))
        return x
