"""The built-in observables. A new one is a line in its group's list."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from l2hmc.group.u1 import TWO_PI
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.lattice.u1.kernels import KernelLattice
from l2hmc.observables.plaquette import SU3Plaquette, U1Plaquette
from l2hmc.observables.polyakov import PolyakovLoop
from l2hmc.observables.protocol import Observable
from l2hmc.observables.topology import CloverCharge, WindingNumber
from l2hmc.observables.wilson_loops import LoopSettings, SU3WilsonLoops, U1WilsonLoops
from l2hmc.ops import Array, Arrays


def u1_observables(lattice: U1Lattice) -> Observable:
    return Combined(lattice, [U1Plaquette(lattice), WindingNumber(lattice)])


class FusedU1Observables(Observable):
    """The same values from one kernel. It takes the links of the framework."""

    columns = {**U1Plaquette.columns, **WindingNumber.columns}  # noqa: RUF012

    def __init__(self, lattice: KernelLattice) -> None:
        self._lattice, self._volume = lattice, math.prod(lattice.shape)

    def measure(self, x: Array) -> Arrays:
        x = self._lattice.ops.framework.to_numpy(x)
        small, large, turns, sines = self._lattice.batch(self._lattice.nchains(x)).sums(x)
        loops = {"plaqs": 1 - small / self._volume, "p4x4": 1 - large / self._volume}
        return loops | {"intQ": turns, "sinQ": sines / TWO_PI}


def su3_observables(
    lattice: SU3Lattice, flow_times: np.ndarray, chosen: Collection[str] = ()
) -> Observable:
    """Those of every run, and the `chosen` ones that share their flow."""
    flowed = CloverCharge(
        lattice, flow_times, "plaquette_energy" in chosen, "improved_charge" in chosen
    )
    return Combined(lattice, [SU3Plaquette(lattice), flowed, PolyakovLoop(lattice)])


def further_observables(
    lattice: U1Lattice | SU3Lattice, chosen: Collection[str], loops: LoopSettings
) -> list[Observable]:
    """The `chosen` ones that need no flow."""
    if "wilson_loops" not in chosen:
        return []
    if isinstance(lattice, U1Lattice):
        return [U1WilsonLoops(lattice, loops)]
    return [SU3WilsonLoops(lattice, loops)]


class Combined(Observable):
    """Observables that are written on `Ops`, measured in one compiled call. It returns NumPy."""

    def __init__(self, lattice: Lattice, parts: Sequence[Observable]) -> None:
        def everything(x: Array) -> Arrays:
            return {name: a for part in parts for name, a in part.measure(x).items()}

        def without_flow(x: Array) -> Arrays:
            return {name: a for part in parts for name, a in part.measure_without_flow(x).items()}

        self.columns = {name: column for part in parts for name, column in part.columns.items()}
        self._everything = self._without_flow = lattice.measuring(everything)
        if any("flow_time" in column.dims for column in self.columns.values()):
            self._without_flow = lattice.measuring(without_flow)

    def measure(self, x: Array) -> Arrays:
        return self._everything(x)

    def measure_without_flow(self, x: Array) -> Arrays:
        return self._without_flow(x)
