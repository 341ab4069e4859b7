"""Observables of plain NumPy arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.configs.schema import Flow
from l2hmc.configs.validate import validate_section
from l2hmc.errors import ConfigError
from l2hmc.kernels.runner import available_cores
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.su3 import SU3Lattice
from l2hmc.lattice.u1 import U1Lattice
from l2hmc.ops.numpy import NumpyOps


class Charges(NamedTuple):
    intQ: np.ndarray
    sinQ: np.ndarray


class LatticeMetrics(NamedTuple):
    plaqs: np.ndarray
    charges: Charges
    p4x4: np.ndarray


def checked_flow(time: float, step: float) -> tuple[float, float]:
    flow = validate_section(Flow, "flow", {"time": time, "step": step, "every": 1})
    return flow.time, flow.step


def lattice_for(links: np.ndarray, flow_time: float = 0.0, flow_step: float = 0.1) -> Lattice:
    """The float64 lattice on NumPy that an array of links belongs to."""
    flow = checked_flow(flow_time, flow_step)
    shape, kind = links.shape, links.dtype.kind
    if links.size and len(shape) == 4 and shape[1] == 2 and kind in U1Lattice.link_dtype_kinds:
        return U1Lattice(NumpyOps(), shape[2:], "float64")
    if links.size and shape[1:2] + shape[6:] == (4, 3, 3) and kind in SU3Lattice.link_dtype_kinds:
        return SU3Lattice(NumpyOps(), shape[2:6], "float64", flow=flow, threads=available_cores())
    raise ConfigError(
        "links are real [chain, 2, T, X] for U(1), or complex [chain, 4, T, X, Y, Z, 3, 3] "
        f"for SU(3), not {links.dtype} {list(shape)}"
    )


def measure(x: ArrayLike, flow_time: float = 1.0, flow_step: float = 0.1) -> LatticeMetrics:
    """The observables of each chain, in float64. SU(3)'s `intQ` is taken after the Wilson flow."""
    links = np.asarray(x)
    lattice = lattice_for(links, flow_time, flow_step)
    field = lattice.links_from_numpy(links)
    found = lattice.measure(field)
    return LatticeMetrics(found["plaqs"], Charges(found["intQ"], found["sinQ"]), found["p4x4"])
