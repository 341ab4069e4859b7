"""The built-in observables. A new one is a line in `built_in`."""

from collections.abc import Collection, Sequence

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.static_loops import LoopSettings
from l2hmc.observables.glueballs import GlueballOperators
from l2hmc.observables.plaquette import Plaquette
from l2hmc.observables.polyakov import PolyakovLoop
from l2hmc.observables.protocol import Observable
from l2hmc.observables.topology import CloverCharge, WindingNumber
from l2hmc.observables.wilson_loops import WilsonLoops
from l2hmc.ops import Array, Arrays


def built_in(
    lattice: Lattice,
    flow_times: np.ndarray,
    chosen: Collection[str] = (),
    loops: LoopSettings | None = None,
    glueball_steps: Sequence[int] = (),
) -> Observable:
    """Those of every run, and the `chosen` ones. Their values are NumPy arrays."""
    lattice = lattice.host
    parts: list[Observable] = []
    slices = "slices" in chosen or lattice.is_open  # they give an open lattice's susceptibility
    if lattice.group.abelian:
        parts.append(WindingNumber(lattice, slices))
    else:
        forms = ("plaquette_energy" in chosen, "improved_charge" in chosen, slices)
        parts += [Plaquette(lattice), CloverCharge(lattice, flow_times, *forms)]
        parts += [] if lattice.is_open else [PolyakovLoop(lattice)]
    if "glueballs" in chosen:
        parts.append(GlueballOperators(lattice, glueball_steps))
    if "wilson_loops" in chosen:
        parts.append(WilsonLoops(lattice, loops or LoopSettings()))
    return Combined(lattice, parts)


class Combined(Observable):
    """Observables that are written on `Ops`, measured in one call."""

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
