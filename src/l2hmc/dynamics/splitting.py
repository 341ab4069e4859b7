"""Trajectories of alternating link and momentum updates: HMC, and the equivariant sampler."""

from l2hmc.dynamics.metropolis import Proposal, hamiltonian
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array, Arrays, Carry

_UNROLL = 4


class Splitting:
    """Runs a schedule: for each row, x moves by `drift` times v, then v by `kick` times the force.

    A row may add the force's `profile`. Every row is a shear, so volume is preserved.
    With `traced`, the energy is recorded once the part `closing` of each kick is done.
    """

    def __init__(self, lattice: Lattice, traced: bool = False) -> None:
        self._lattice, self._traced = lattice, traced
        self._scan = lattice.ops.scan(self._row, _UNROLL)

    def _row(self, carry: Carry, row: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
        lattice, (x, v), beta = self._lattice, carry, constants["beta"]
        x = lattice.drift(x, row["drift"] * v)
        strength = row["kick"] * lattice.ops.astype(beta, lattice.dtype)
        impulse = lattice.force(x, strength, row.get("profile"))
        trace = {}
        if self._traced:
            trace["energy"] = hamiltonian(lattice, x, v - row["closing"] * impulse, beta)
        return (x, v - impulse), trace

    def run(self, schedule: Arrays, x: Array, v: Array, beta: Array) -> Proposal:
        lattice, ops = self._lattice, self._lattice.ops
        trace: Arrays = {}
        if lattice.integrate and not self._traced:
            kicks = schedule["kick"] * ops.astype(beta, lattice.dtype)
            x, v = lattice.integrate(x, v, schedule["drift"], kicks, schedule.get("profile"))
        else:
            (x, v), trace = self._scan((x, v), schedule, {"beta": beta})
        if self._traced:
            trace["logdet"] = ops.zeros_like(trace["energy"])
        return Proposal(x, v, ops.asarray([0.0] * lattice.nchains(x), "float64"), trace)
