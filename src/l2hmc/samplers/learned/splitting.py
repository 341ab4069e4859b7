"""Trajectories of alternating link and momentum updates, whose coefficients are learned."""

import numpy as np

from l2hmc.ops import Array, Arrays, Carry
from l2hmc.samplers.metropolis import Metropolis, Proposal

_UNROLL = 4


class Splitting:
    """Runs a schedule: for each row, x moves by `drift` times v, then v by `kick` times the force.

    Each row has the force's `profile`. Every row is a shear, so volume is preserved.
    With `traced`, the energy is recorded once the part `closing` of each kick is done.
    """

    def __init__(self, metropolis: Metropolis, traced: bool = False) -> None:
        self._metropolis, self._action, self._traced = metropolis, metropolis.action, traced
        self._lattice = metropolis.lattice
        self._scan = metropolis.lattice.ops.scan(self._row, _UNROLL)

    def _row(self, carry: Carry, row: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
        lattice, (x, v), beta = self._lattice, carry, constants["beta"]
        x = lattice.drift(x, row["drift"] * v)
        strength = row["kick"] * lattice.ops.astype(beta, lattice.dtype)
        impulse = self._action.impulse(x, strength, row["profile"])
        trace = {}
        if self._traced:
            trace["energy"] = self._metropolis.hamiltonian(x, v - row["closing"] * impulse, beta)
        return (x, v - impulse), trace

    def advance(self, schedule: Arrays, x: Array, v: Array, beta: Array) -> tuple[Carry, Arrays]:
        """Runs all the rows, and returns `(x, v)` and the trace."""
        lattice = self._lattice
        strengths = -schedule["kick"] * lattice.ops.astype(beta, lattice.dtype)
        if not self._traced and (kicks := self._action.kicks(strengths, schedule["profile"])):
            return lattice.trajectory(x, v, schedule["drift"], kicks), {}
        return self._scan((x, v), schedule, {"beta": beta})

    def proposal(self, state: Carry, trace: Arrays) -> Proposal:
        """The result of `advance` as a proposal, whose log-Jacobian is 0."""
        (x, v), ops = state, self._lattice.ops
        if self._traced:
            trace = trace | {"logdet": ops.zeros_like(trace["energy"])}
        return Proposal(x, v, ops.asarray(np.zeros(self._lattice.nchains(x)), "float64"), trace)
