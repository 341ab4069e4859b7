"""The Wilson flow, by the third-order scheme of M. Luescher, arXiv:1006.4518, appendix C."""

import math

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import LoopAction, Loops
from l2hmc.ops import Array

# The scheme keeps one running sum of forces, so a step is a trajectory that starts from rest.
# Its drifts are in units of the step size, and its kicks in units of the flow's generator.
_DRIFTS = np.array([0, 1 / 4, -17 / 36, 17 / 36])
_KICKS = np.array([1, -32 / 17, 27 / 17, 0])


def flow_times(time: float, step: float) -> np.ndarray:
    """The times from 0 to `time`, in the fewest equal steps of at most `step`."""
    return np.linspace(0, time, math.ceil(time / step - 1e-9) + 1)


def flow_step(lattice: Lattice, x: Array, size: float, keep_stages: bool = False) -> Array:
    """The links after one step of the flow. A second derivative needs `keep_stages`."""
    ops, group = lattice.ops, lattice.group
    drifts, kicks = (
        ops.asarray(a, lattice.dtype) for a in (_DRIFTS * size, -_KICKS / group.force_scale)
    )
    v = ops.zeros_like(x[:, :, : group.algebra_width])
    action = LoopAction(lattice, [Loops(lattice.plaquettes, 1.0)], 1.0, for_the_flow=True)
    if not keep_stages:
        return lattice.trajectory(x, v, drifts, action.kicks(kicks))[0]
    for stage, drift in enumerate(_DRIFTS[1:]):
        v = v + action.impulse(x, kicks[stage])
        x = lattice.drift(x, v, drift * size)
    return x
