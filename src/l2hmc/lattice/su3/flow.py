"""The Wilson flow, by the third-order scheme of M. Luescher, arXiv:1006.4518, appendix C."""

import math

import numpy as np

from l2hmc.lattice.su3.action import plaquette_action
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops import Array

# The scheme keeps one running sum of forces, so a step is a trajectory that starts from rest.
# Its drifts are in units of the step size. The flow's generator is -6 times the Wilson force.
_DRIFTS = np.array([0, 1 / 4, -17 / 36, 17 / 36])
_KICKS = np.array([6, -6 * 32 / 17, 6 * 27 / 17, 0])


def flow_times(time: float, step: float) -> np.ndarray:
    """The times from 0 to `time`, in the fewest equal steps of at most `step`."""
    return np.linspace(0, time, math.ceil(time / step - 1e-9) + 1)


def flow_step(lattice: SU3Lattice, x: Array, size: float) -> Array:
    """The links after one step of the flow. It is differentiable."""
    ops, wilson = lattice.engine.ops_for(x), plaquette_action(lattice)
    drifts, kicks = (ops.asarray(row, lattice.dtype) for row in (_DRIFTS * size, _KICKS))
    assert wilson.trajectory
    return wilson.trajectory(x, ops.zeros_like(x[:, :, :8]), drifts, kicks)[0]
