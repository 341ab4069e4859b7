"""The topological charge, and in four dimensions the energy density that is measured with it."""

import math

import numpy as np

from l2hmc.lattice import stencils
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loops import mean_4x4_loop
from l2hmc.lattice.paths import SQUARE
from l2hmc.lattice.topology import (
    clover_slices,
    energy_and_charge,
    improved_charge,
    plaquette_slices,
    plaquette_sums,
)
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.observables.plaquette import Plaquette
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column, Columns

# The improved charge costs more than a step of the flow, and changes slowly along it.
_IMPROVED_SPACING = 0.5


def _slice_columns(lattice: Lattice, when: str, **more: np.ndarray) -> Columns:
    coords, prefix = more | {"t": np.arange(lattice.shape[0])}, "flow_" * bool(more)
    dims, units = tuple(coords), f"a^-{len(lattice.shape)}"
    energy = Column(f"energy density of each time slice{when}", dims, coords=coords, units=units)
    charge = Column(f"charge of each time slice{when}", dims, coords=coords)
    return {f"{prefix}E_slice": energy, f"{prefix}Q_slice": charge}


class WindingNumber(Plaquette):
    """The charge of an abelian field in two dimensions. The same sums give its plaquette."""

    def __init__(self, lattice: Lattice, with_slices: bool = False) -> None:
        super().__init__(lattice)
        self.columns = {
            **self.columns,
            "intQ": Column("topological charge" + ", rounded" * lattice.is_open, tabled=False),
            "sinQ": Column("charge from the sines of the plaquettes", tabled=False),
            **(_slice_columns(lattice, "") if with_slices else {}),
        }

    def measure(self, x: Array) -> Arrays:
        lattice, (extent, width) = self._lattice, self._lattice.shape
        charge, sines, action = lattice.ops.unstack(plaquette_sums(lattice, x))
        found = {
            "plaqs": 1 - action / ((extent - lattice.is_open) * width),
            "p4x4": mean_4x4_loop(lattice, x),
            "intQ": lattice.ops.floor(charge + 0.5) if lattice.is_open else charge,
            "sinQ": sines / math.tau,
        }
        if "Q_slice" in self.columns:
            charge, _, action = lattice.ops.unstack(plaquette_slices(lattice, x))
            found |= {"E_slice": action * (2 / width), "Q_slice": charge}
        return found


def plaquette_energy(lattice: Lattice, x: Array) -> Array:
    """E = 2 sum Re tr(1 - plaquette) over the planes at a site, as a `Lattice.plateau`."""
    stencil, planes = stencils.action(lattice.group, SQUARE), lattice.loops(lattice.plaquettes)
    sums = lattice.by_slice(lattice.apply(stencil, planes, [x]))[0]
    return lattice.plateau(sums) * (2 * lattice.group.colours / math.prod(lattice.shape[1:]))


class CloverCharge(Observable):
    """E and Q at each of the `flow_times`, which start at 0, and their other forms."""

    def __init__(
        self,
        lattice: Lattice,
        flow_times: np.ndarray,
        with_plaquette: bool = False,
        with_improved: bool = False,
        with_slices: bool = False,
    ) -> None:
        self._lattice, self._steps = lattice, np.diff(flow_times)
        along, times = ("flow_time",), {"flow_time": flow_times}
        when = "after the flow" if len(self._steps) else "without a flow"
        self.columns = columns = {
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
            columns["E_plaq"] = Column(f"{name}, {when}", units="a^-4", tabled=False)
            columns["flow_E_plaq"] = Column(
                f"{name}, along the flow", along, coords=times, units="a^-4"
            )
        self._improved: list[int] = []  # the numbers of its flow times
        if with_improved:
            count = math.ceil(flow_times[-1] / _IMPROVED_SPACING - 1e-9) + 1
            self._improved = sorted({round(n) for n in np.linspace(len(self._steps), 0, count)})
            own = {"improved_flow_time": flow_times[self._improved]}
            columns["Q_improved"] = Column(f"improved charge {when}", tabled=False)
            columns["flow_Q_improved"] = Column(
                "improved charge along the flow", (*own,), coords=own
            )
        if with_slices:
            columns |= _slice_columns(lattice, f", {when}")
            columns |= _slice_columns(lattice, ", along the flow", **times)

    def measure_without_flow(self, x: Array) -> Arrays:
        energy, charge = energy_and_charge(self._lattice, x)
        return {"sinQ": charge, "unflowed_E": energy}

    def measure(self, x: Array) -> Arrays:
        lattice, ops = self._lattice, self._lattice.ops
        slices, plaquettes, improved = [], [], []
        for number, size in enumerate([0.0, *self._steps]):
            x = flow_step(lattice, x, size) if number else x
            slices.append(clover_slices(lattice, x))
            plaquettes += [plaquette_energy(lattice, x)] if "E_plaq" in self.columns else []
            improved += [improved_charge(lattice, x)] if number in self._improved else []
        energy, charge = (ops.stack(values) for values in zip(*slices, strict=True))
        curves = {"E": lattice.plateau(energy), "Q": ops.sum(charge, 1)}
        curves |= {"E_slice": energy, "Q_slice": charge} if "E_slice" in self.columns else {}
        others = {"E_plaq": plaquettes, "Q_improved": improved}
        curves |= {name: ops.stack(values) for name, values in others.items() if values}
        return {
            **{f"flow_{name}": curve for name, curve in curves.items()},
            **{name: curve[-1] for name, curve in curves.items()},
            "sinQ": curves["Q"][0],
            "unflowed_E": curves["E"][0],
            "intQ": ops.floor(curves["Q"][-1] + 0.5),
        }
