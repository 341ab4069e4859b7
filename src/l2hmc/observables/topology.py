"""The topological charge, and in SU(3) the energy density that is measured with it."""

from itertools import combinations

import numpy as np

from l2hmc.group import u1
from l2hmc.lattice.paths import PLAQUETTES, rectangle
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


def improved_charge(lattice: SU3Lattice, x: Array) -> Array:
    """Q from a clover field in which 1x2 rectangles cancel the order a^2 (hep-lat/0203008)."""
    field = (5 / 3) * lattice.apply(stencils.CLOVER, [x], stencils.clover_pattern)
    for sides in ((2, 1), (1, 2)):
        paths = tuple(rectangle(mu, nu, *sides) for mu, nu in combinations(range(4), 2))
        leaves = lattice.apply(stencils.clover(paths[0]), [x], stencils.clover_pattern, paths)
        field = field - leaves / 6
    densities = lattice.apply(stencils.DENSITIES, [field], stencils.density_pattern)
    return lattice.chain_sum(densities[:, :, 1])


def plaquette_energy(lattice: SU3Lattice, x: Array) -> Array:
    """E = 2 sum Re tr(1 - plaquette), over the six planes at a site."""
    return 36 * (1 - lattice.chain_mean(lattice.traces(x, PLAQUETTES)))


class CloverCharge(Observable):
    """E and Q of SU(3) at each of the `flow_times`, which start at 0, and their other forms."""

    def __init__(
        self,
        lattice: SU3Lattice,
        flow_times: np.ndarray,
        with_plaquette: bool = False,
        with_improved: bool = False,
    ) -> None:
        self._lattice, self._steps = lattice, np.diff(flow_times)
        along, times = ("flow_time",), {"flow_time": flow_times}
        when = "after the flow" if len(self._steps) else "without a flow"
        self.columns = {
            "sinQ": Column("clover charge before the flow", tabled=False),
            "unflowed_E": Column("energy density before the flow", units="a^-4", tabled=False),
            "intQ": Column("topological charge, rounded", tabled=False),
            "Q": Column(f"clover charge {when}", tabled=False),
            "E": Column(f"energy density {when}", units="a^-4", tabled=False),
            "flow_Q": Column("clover charge along the flow", along, coords=times),
            "flow_E": Column("energy density along the flow", along, coords=times, units="a^-4"),
        }
        if with_plaquette:
            name = "energy density from the plaquette"
            self.columns["E_plaq"] = Column(f"{name}, {when}", units="a^-4", tabled=False)
            self.columns["flow_E_plaq"] = Column(
                f"{name}, along the flow", along, coords=times, units="a^-4"
            )
        if with_improved:
            self.columns["Q_improved"] = Column(f"improved charge {when}", tabled=False)

    def measure_without_flow(self, x: Array) -> Arrays:
        energy, charge = energy_and_charge(self._lattice, x)
        return {"sinQ": charge, "unflowed_E": energy}

    def measure(self, x: Array) -> Arrays:
        lattice, ops = self._lattice, self._lattice.engine.ops_for(x)

        def densities(x: Array) -> tuple[Array, ...]:
            others = [plaquette_energy(lattice, x)] if "E_plaq" in self.columns else []
            return *energy_and_charge(lattice, x), *others

        curve = [densities(x)]
        for size in self._steps:
            x = flow_step(lattice, x, size)
            curve.append(densities(x))
        energy, charge, *other = (ops.stack(values) for values in zip(*curve, strict=True))
        chosen = {"E_plaq": other[0][-1], "flow_E_plaq": other[0]} if other else {}
        if "Q_improved" in self.columns:
            chosen["Q_improved"] = improved_charge(lattice, x)
        return chosen | {
            "sinQ": charge[0],
            "unflowed_E": energy[0],
            "intQ": ops.floor(charge[-1] + 0.5),
            "Q": charge[-1],
            "E": energy[-1],
            "flow_Q": charge,
            "flow_E": energy,
        }
