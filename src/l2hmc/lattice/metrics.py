"""Observables of plain NumPy arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.errors import ConfigError
from l2hmc.lattice.u1 import U1Lattice
from l2hmc.ops.numpy import NumpyOps


class Charges(NamedTuple):
    intQ: np.ndarray
    sinQ: np.ndarray


class LatticeMetrics(NamedTuple):
    plaqs: np.ndarray
    charges: Charges
    p4x4: np.ndarray


def measure(x: ArrayLike) -> LatticeMetrics:
    """The observables of each chain of real U(1) links [chain, 2, T, X], in float64."""
    links = np.asarray(x)
    if links.ndim != 4 or links.shape[1] != 2 or links.size == 0 or links.dtype.kind not in "fiu":
        raise ConfigError(
            f"measure takes real U(1) links [chain, 2, T, X], not {links.dtype} {list(links.shape)}"
        )
    lattice = U1Lattice(NumpyOps(), links.shape[2:], "float64")
    found = lattice.observables(lattice.links_from_numpy(links))
    return LatticeMetrics(found["plaqs"], Charges(found["intQ"], found["sinQ"]), found["p4x4"])
