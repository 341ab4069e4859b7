"""The Wilson flow's integrator (M. Luescher, arXiv:1006.4518, appendix C)."""

import math

import numpy as np

# The third-order scheme keeps one running sum of forces, and so is a trajectory from rest: these
# are its drifts, in units of the step size, and its kicks. The flow's generator is -6 times the
# gradient of S / beta.
FLOW_STEP_ROWS = np.array([[0, 1 / 4, -17 / 36, 17 / 36], [6, -6 * 32 / 17, 6 * 27 / 17, 0]])


def flow_times(time: float, step: float) -> np.ndarray:
    """From 0 to `time` in the fewest equal steps of at most `step`."""
    return np.linspace(0, time, math.ceil(time / step - 1e-9) + 1)
