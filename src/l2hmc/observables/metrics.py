"""Observables of plain NumPy arrays."""

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.configs.dynamics import Flow
from l2hmc.configs.problems import validate_section
from l2hmc.configs.records import Charges, LatticeMetrics
from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.runner import available_cores
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.flow import flow_times
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.observables.standard import su3_observables, u1_observables
from l2hmc.ops.numpy import NumpyOps


def checked_flow(time: float, step: float) -> tuple[float, float]:
    flow = validate_section(Flow, "flow", {"time": time, "step": step, "every": 1})
    return flow.time, flow.step


def measure_all(links: np.ndarray, flow_time: float, flow_step: float) -> dict[str, np.ndarray]:
    """Every standard observable of the group that the links belong to, in float64."""
    times = flow_times(*checked_flow(flow_time, flow_step))
    shape, kind = links.shape, links.dtype.kind
    if links.size and len(shape) == 4 and shape[1] == 2 and kind in U1Lattice.link_dtype_kinds:
        u1 = U1Lattice(NumpyOps(), shape[2:], "float64")
        return u1_observables(u1).measure(u1.links_from_numpy(links))
    if links.size and shape[1:2] + shape[6:] == (4, 3, 3) and kind in SU3Lattice.link_dtype_kinds:
        su3 = SU3Lattice(NumpyOps(), shape[2:6], "float64", available_cores())
        return su3_observables(su3, times).measure(su3.links_from_numpy(links))
    raise ConfigError(
        "links are real [chain, 2, T, X] for U(1), or complex [chain, 4, T, X, Y, Z, 3, 3] "
        f"for SU(3), not {links.dtype} {list(shape)}"
    )


def measure(x: ArrayLike, flow_time: float = 1.0, flow_step: float = 0.1) -> LatticeMetrics:
    """The observables of each chain, in float64. SU(3)'s `intQ` is taken after the Wilson flow."""
    found = measure_all(np.asarray(x), flow_time, flow_step)
    return LatticeMetrics(found["plaqs"], Charges(found["intQ"], found["sinQ"]), found["p4x4"])
