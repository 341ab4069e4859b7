"""The topological charge, and in four dimensions the energy density that is measured with it."""

import math

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loops import mean_4x4_loop, mean_loop
from l2hmc.lattice.topology import energy_and_charge, improved_charge, plaquette_sums
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.observables.plaquette import Plaquette
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column


class WindingNumber(Plaquette):
    """The charge of an abelian field in two dimensions. The same sums give its plaquette."""

    def __init__(self, lattice: Lattice) -> None:
        super().__init__(lattice)
        self.columns = {
            **self.columns,
            "intQ": Column("topological charge", tabled=False),
            "sinQ": Column("charge from the sines of the plaquettes", tabled=False),
        }

    def measure(self, x: Array) -> Arrays:
        lattice = self._lattice
        turns, sines, action = lattice.ops.unstack(plaquette_sums(lattice, x))
        loops = {"plaqs": 1 - action / lattice.geometry.volume, "p4x4": mean_4x4_loop(lattice, x)}
        return loops | {"intQ": turns, "sinQ": sines / math.tau}


def plaquette_energy(lattice: Lattice, x: Array) -> Array:
    """E = 2 sum Re tr(1 - plaquette), over the planes at a site."""
    planes = lattice.plaquettes
    return 2 * lattice.group.colours * len(planes) * (1 - mean_loop(lattice, x, planes))


class CloverCharge(Observable):
    """E and Q at each of the `flow_times`, which start at 0, and their other forms."""

    def __init__(
        self,
        lattice: Lattice,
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
        lattice, ops = self._lattice, self._lattice.ops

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
