"""How long the Wilson flow must run to reach the scales t0 and w0."""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.topology import energy_and_charge
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.ops import Array

PILOT_FIELDS = 6
_MARGIN = 1.1


def longest_flow(shape: Sequence[int]) -> float:
    """The flow then reaches half way round the lattice, sqrt(8 t) = L / 2. It is at least 1."""
    return max(min(shape) ** 2 / 32, 1.0)


def time_of_both_scales(lattice: Lattice, x: Array, step: float) -> float:
    """When t^2 E and t d/dt (t^2 E) of these links have both reached their level, if ever."""
    before = 0.0
    for count in range(1, math.ceil(longest_flow(lattice.shape) / step) + 1):
        x = flow_step(lattice, x, step)
        now = (count * step) ** 2 * float(energy_and_charge(lattice, x)[0][0])
        if min(now, (count - 0.5) * (now - before)) >= lattice.group.flow_level:
            break
        before = now
    return count * step


def common_flow_time(times: Sequence[float], shape: Sequence[int], step: float) -> float:
    """One time for a whole ensemble, safely beyond the `times` of a few of its fields.

    If each field stopped at its own time, the mean of the curves would be biased.
    """
    enough = _MARGIN * (np.mean(times) + 2 * np.std(times) / math.sqrt(max(len(times) - 1, 1)))
    return round(step * math.ceil(min(enough, longest_flow(shape)) / step - 1e-9), 9)
