"""Trajectories of alternating link and momentum updates: HMC, and the equivariant sampler."""

import numpy as np

from l2hmc.ops import Array, Arrays, Carry
from l2hmc.ops.protocol import python_scan
from l2hmc.samplers.metropolis import Metropolis, Proposal

_UNROLL = 4


class Splitting:
    """Runs a schedule: for each row, x moves by `drift` times v, then v by `kick` times the force.

    A row may add the force's `profile`. Every row is a shear, so volume is preserved.
    With `traced`, the energy is recorded once the part `closing` of each kick is done.
    With `inline`, the loop is left for the caller to compile.
    """

    def __init__(self, metropolis: Metropolis, traced: bool = False, inline: bool = False) -> None:
        self._metropolis, self._action, self._traced = metropolis, metropolis.action, traced
        lattice = self._lattice = metropolis.lattice
        self._scan = (
            python_scan(lattice.ops.stack, self._row)
            if inline
            else lattice.ops.scan(self._row, _UNROLL)
        )

    def _row(self, carry: Carry, row: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
        lattice, (x, v), beta = self._lattice, carry, constants["beta"]
        x = lattice.drift(x, row["drift"] * v)
        strength = row["kick"] * lattice.ops.astype(beta, lattice.dtype)
        impulse = self._action.impulse(x, strength, row.get("profile"))
        trace = {}
        if self._traced:
            trace["energy"] = self._metropolis.hamiltonian(x, v - row["closing"] * impulse, beta)
        return (x, v - impulse), trace

    def advance(self, schedule: Arrays, x: Array, v: Array, beta: Array) -> tuple[Carry, Arrays]:
        """Runs all the rows, and returns `(x, v)` and the trace."""
        lattice = self._lattice
        if self._action.trajectory and not self._traced:
            kicks = schedule["kick"] * lattice.ops.astype(beta, lattice.dtype)
            profiles = schedule.get("profile")
            return self._action.trajectory(x, v, schedule["drift"], kicks, profiles), {}
        return self._scan((x, v), schedule, {"beta": beta})

    def proposal(self, state: Carry, trace: Arrays) -> Proposal:
        """The result of `advance` as a proposal, whose log-Jacobian is 0."""
        (x, v), ops = state, self._lattice.ops
        if self._traced:
            trace = trace | {"logdet": ops.zeros_like(trace["energy"])}
        return Proposal(x, v, ops.asarray(np.zeros(self._lattice.nchains(x)), "float64"), trace)
