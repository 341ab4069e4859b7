"""The differentiable functions of the links that a loss is made of."""

import math

from l2hmc.lattice import stencils, topology
from l2hmc.lattice.actions import Action
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.ops import Array

# The smooth clover charge is taken after this much flow.
_SMOOTHING_STEPS, _SMOOTHING_STEP = 3, 0.1


class Differentiable:
    """Each method returns [chain] in the links' type. A user's loss term gets this as `lattice`."""

    def __init__(self, action: Action) -> None:
        self._lattice, self.ops = action.lattice, action.lattice.ops
        self.action = action.value  # S / beta, in float64

    def _in_own_type(self, values: Array) -> Array:
        return self.ops.astype(values, self._lattice.dtype)

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        """`sinQ`, or with `smooth` a charge that follows `intQ` more closely."""
        lattice = self._lattice
        if lattice.group.abelian and smooth:
            return self._in_own_type(topology.smooth_winding_number(lattice, x))
        if lattice.group.abelian:
            return self._in_own_type(topology.plaquette_sums(lattice, x)[1] / math.tau)
        for _ in range(_SMOOTHING_STEPS if smooth else 0):
            x = flow_step(lattice, x, _SMOOTHING_STEP)
        return self._in_own_type(topology.energy_and_charge(lattice, x)[1])

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        """The mean squared change of the plaquettes' traces from x to y.

        The distance of the plaquettes themselves would reward half an oscillation of the links.
        """
        lattice, planes = self._lattice, self._lattice.plaquettes
        change = lattice.traces(y, planes) - lattice.traces(x, planes)
        return self._in_own_type(
            lattice.dot(change, change) / (len(planes) * lattice.geometry.volume)
        )

    def link_distance(self, x: Array, y: Array) -> Array:
        """The mean of |y - x|^2 / N over the links, for the group's N x N matrices."""
        lattice, links = self._lattice, len(self._lattice.shape) * self._lattice.geometry.volume
        overlap = lattice.totals(lattice.entrywise(stencils.overlap(lattice.group), x, y))[0]
        return self._in_own_type(2 - 2 * overlap / links)
