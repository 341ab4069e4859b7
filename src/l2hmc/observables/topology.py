"""The topological charge, and in SU(3) the energy density that is measured with it."""

import numpy as np

from l2hmc.group import u1
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.flow import flow_step
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column

_U1_COLUMNS = {
    "intQ": Column("topological charge", tabled=False),
    "sinQ": Column("charge from the sines of the plaquettes", tabled=False),
}


class WindingNumber(Observable):
    """The charge of U(1)."""

    columns = _U1_COLUMNS

    def __init__(self, lattice: U1Lattice) -> None:
        self._lattice = lattice

    def measure(self, x: Array) -> Arrays:
        ops, angle = self._lattice.ops, self._lattice.plaquettes(x)
        return {
            # The unwrapped angles sum to zero, so the charge is the sum of the turns taken off.
            "intQ": ops.sum(u1.turns(ops, angle), (0, 1)),
            "sinQ": ops.sum(ops.sin(angle), (0, 1)) / u1.TWO_PI,
        }


def energy_and_charge(lattice: SU3Lattice, x: Array) -> tuple[Array, Array]:
    """The energy density E and the charge Q of each chain, from the clover field."""
    with lattice.engine.batch(x):
        field = lattice.apply(stencils.CLOVER, [x], stencils.clover_pattern)
        densities = lattice.apply(stencils.DENSITIES, [field], stencils.density_pattern)
    return lattice.chain_mean(densities[:, :, 0]), lattice.chain_sum(densities[:, :, 1])


class CloverCharge(Observable):
    """E and Q of SU(3) at each of the `flow_times`, which start at 0."""

    def __init__(self, lattice: SU3Lattice, flow_times: np.ndarray) -> None:
        self._lattice, self._steps = lattice, np.diff(flow_times)
        along, times = ("flow_time",), {"flow_time": flow_times}
        self.columns = {
            "sinQ": Column("clover charge before the flow", tabled=False),
            "unflowed_E": Column("energy density before the flow", units="a^-4", tabled=False),
            "intQ": Column("topological charge, rounded", tabled=False),
            "Q": Column("clover charge after the flow", tabled=False),
            "E": Column("energy density after the flow", units="a^-4", tabled=False),
            "flow_Q": Column("clover charge along the flow", along, coords=times),
            "flow_E": Column("energy density along the flow", along, coords=times, units="a^-4"),
        }

    def measure_without_flow(self, x: Array) -> Arrays:
        energy, charge = energy_and_charge(self._lattice, x)
        return {"sinQ": charge, "unflowed_E": energy}

    def measure(self, x: Array) -> Arrays:
        lattice, ops = self._lattice, self._lattice.engine.ops_for(x)
        curve = [energy_and_charge(lattice, x)]
        for size in self._steps:
            x = flow_step(lattice, x, size)
            curve.append(energy_and_charge(lattice, x))
        energy, charge = (ops.stack(values) for values in zip(*curve, strict=True))
        return {
            "sinQ": charge[0],
            "unflowed_E": energy[0],
            "intQ": ops.floor(charge[-1] + 0.5),
            "Q": charge[-1],
            "E": energy[-1],
            "flow_Q": charge,
            "flow_E": energy,
        }
