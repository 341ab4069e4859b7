"""The one Metropolis step."""

import math
from typing import NamedTuple

from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array, Arrays, Ops


class Proposal(NamedTuple):
    x: Array
    v: Array
    logdet: Array  # float64, per chain
    trace: Arrays  # [leapfrog, chain] diagnostics of `dynamics.verbose`


def hamiltonian(lattice: Lattice, x: Array, v: Array, beta: Array) -> Array:
    """In float64, as `beta` must be: the difference of two float32 sums would bias the chain."""
    return beta * lattice.action(x) + lattice.chain_sum(v * v) / 2


def projected(lattice: Lattice, proposal: Proposal) -> Proposal:
    """The state that the chain would keep, which is the one to weigh.

    Rounding makes all SU(3) links grow or shrink alike in each drift. In float32 that moves the
    action of a large lattice by an amount of order one, which would bias the chain.
    """
    return proposal._replace(x=lattice.project(proposal.x))


def energy_change(lattice: Lattice, x: Array, v: Array, proposal: Proposal, beta: Array) -> Array:
    """dH with the log-Jacobian in it, so that exp(-dH) has the mean 1. NaN becomes infinity."""
    ops = lattice.ops
    change = hamiltonian(lattice, proposal.x, proposal.v, beta) - hamiltonian(lattice, x, v, beta)
    return finite_or_infinite(ops, change - proposal.logdet)


def finite_or_infinite(ops: Ops, change: Array) -> Array:
    return ops.where(ops.isfinite(change), change, ops.zeros_like(change) + math.inf)


def acceptance(ops: Ops, dH: Array) -> Array:
    return ops.exp(-ops.maximum(dH, 0.0))


def decide(ops: Ops, dH: Array, uniform: Array) -> tuple[Array, Array]:
    """Whether each chain accepts, and the probability that it had."""
    probability = acceptance(ops, dH)
    return uniform < probability, probability


def accept(
    lattice: Lattice, x: Array, proposal: Proposal, dH: Array, uniform: Array
) -> tuple[Array, Arrays]:
    """The next links, and the record of the decision on a `projected` proposal."""
    ops = lattice.ops
    accepted, probability = decide(ops, dH, uniform)
    record = {
        "acc": probability,
        "acc_mask": ops.astype(accepted, lattice.dtype),
        "sumlogdet": proposal.logdet,
        "dH": dH,
    }
    return lattice.select(accepted, proposal.x, x), record | proposal.trace


def metropolis(
    lattice: Lattice, x: Array, v: Array, proposal: Proposal, beta: Array, uniform: Array
) -> tuple[Array, Arrays]:
    proposal = projected(lattice, proposal)
    return accept(lattice, x, proposal, energy_change(lattice, x, v, proposal, beta), uniform)


def link_metropolis(
    lattice: Lattice, x: Array, proposed: Array, log_odds: Array, beta: Array, uniform: Array
) -> tuple[Array, Array]:
    """For a move without momenta, whose way back is exp(log_odds) times as likely."""
    ops, proposed = lattice.ops, lattice.project(proposed)
    change = beta * (lattice.action(proposed) - lattice.action(x)) - log_odds
    accepted, probability = decide(ops, finite_or_infinite(ops, change), uniform)
    return lattice.select(accepted, proposed, x), probability
