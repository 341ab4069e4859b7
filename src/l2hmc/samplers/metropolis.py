"""The Metropolis step, which makes any invertible proposal exact."""

import math
from abc import abstractmethod
from typing import NamedTuple

from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.samplers.protocol import Transition
from l2hmc.storage.columns import Column, Columns

TRAJECTORY_COLUMNS = {
    "acc": Column("probability of acceptance", tabled=False),
    "acc_mask": Column("whether the proposal was accepted", tabled=False),
    "sumlogdet": Column("log-Jacobian of the proposal", tabled=False, averaged=False),
    "dH": Column("change of the Hamiltonian, less the log-Jacobian", tabled=False, averaged=False),
}


class Proposal(NamedTuple):
    """The end of a trajectory."""

    x: Array
    v: Array
    logdet: Array  # the log-Jacobian in float64, [chain]
    trace: Arrays  # what `dynamics.verbose` records after each layer, [leapfrog, chain]

    def projected(self, lattice: Lattice) -> "Proposal":
        """The proposal with its links put back into the group, as the chain would keep them.

        dH must be taken after this. Rounding makes all matrices grow or shrink alike in each
        drift, and in float32 that changes the action of a large lattice by about 1.
        """
        return self._replace(x=lattice.project(self.x))


def finite_or_infinite(ops: Ops, change: Array) -> Array:
    """Replaces whatever is not finite by infinity, so that it is rejected."""
    return ops.where(ops.isfinite(change), change, ops.zeros_like(change) + math.inf)


def acceptance(ops: Ops, dH: Array) -> Array:
    """min(1, exp(-dH))."""
    return ops.exp(-ops.maximum(dH, 0.0))


def decide(ops: Ops, dH: Array, uniform: Array) -> tuple[Array, Array]:
    """Whether each chain accepts, and the probability with which it does."""
    probability = acceptance(ops, dH)
    return uniform < probability, probability


def accept(
    lattice: Lattice, x: Array, proposal: Proposal, dH: Array, uniform: Array
) -> tuple[Array, Arrays]:
    """Decides on a projected proposal. It returns the next links and `TRAJECTORY_COLUMNS`."""
    accepted, probability = decide(lattice.ops, dH, uniform)
    record = {
        "acc": probability,
        "acc_mask": lattice.ops.astype(accepted, lattice.dtype),
        "sumlogdet": proposal.logdet,
        "dH": dH,
    }
    return lattice.select(accepted, proposal.x, x), record | proposal.trace


class Metropolis:
    """Accepts or rejects proposals for one action. `beta` is a float64 array throughout."""

    def __init__(self, action: Action) -> None:
        self.lattice, self.action, self._ops = action.lattice, action, action.lattice.ops
        self.after_trajectory = self._ops.compile(self._after_trajectory)

    def hamiltonian(self, x: Array, v: Array, beta: Array) -> Array:
        """H = S + v^2 / 2 in float64. The difference of two float32 sums would bias the chain."""
        return beta * self.action.value(x) + self.lattice.dot(v, v) / 2

    def energy_change(self, x: Array, v: Array, proposal: Proposal, beta: Array) -> Array:
        """dH = H(proposal) - H(x, v) - logdet, for which the mean of exp(-dH) is 1."""
        rise = beta * (self.action.value(proposal.x) - self.action.value(x))
        change = rise + self.lattice.kinetic_change(v, proposal.v)
        return finite_or_infinite(self._ops, change - proposal.logdet)

    def _after_trajectory(
        self, x: Array, v: Array, proposal: Proposal, beta: Array, uniform: Array
    ) -> tuple[Array, Arrays]:
        proposal = proposal.projected(self.lattice)
        return accept(self.lattice, x, proposal, self.energy_change(x, v, proposal, beta), uniform)

    def after_move(
        self, x: Array, proposed: Array, log_odds: Array, beta: Array, uniform: Array
    ) -> tuple[Array, Array]:
        """Decides on new links, whose way back is exp(log_odds) times as likely as the way there.

        It returns the next links and the probability of acceptance.
        """
        proposed = self.lattice.project(proposed)
        change = beta * (self.action.value(proposed) - self.action.value(x)) - log_odds
        accepted, probability = decide(self._ops, finite_or_infinite(self._ops, change), uniform)
        return self.lattice.select(accepted, proposed, x), probability


class TrajectoryTransition(Transition):
    """Draws momenta, follows a trajectory, and accepts its end with min(1, exp(-dH))."""

    statistics: Columns = TRAJECTORY_COLUMNS
    reversible = True

    @abstractmethod
    def propose(self, x: Array, v: Array, beta: float, noise: Noise) -> Proposal:
        """The end of the trajectory from (x, v)."""

    @abstractmethod
    def retrace(self, x: Array, end: Proposal, beta: float, noise: Noise) -> Proposal:
        """The reverse of the proposal that led from x to `end` with this noise."""
