"""The differentiable functions of the links that a loss is made of."""

from collections.abc import Callable
from typing import Protocol

from l2hmc.group import u1
from l2hmc.lattice.action import Action
from l2hmc.lattice.paths import PLAQUETTES
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.flow import flow_step
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.observables.topology import energy_and_charge
from l2hmc.ops import Array, Ops

# The smooth charge of U(1) is sinQ as this radius goes to 0, and intQ at 1.
_SMOOTH_CHARGE_RADIUS = 0.8
# The smooth charge of SU(3) is the clover charge after this much flow.
_SMOOTHING_STEPS, _SMOOTHING_STEP = 3, 0.1


class Differentiable(Protocol):
    """Each method returns [chain]. A user's loss term gets this object as `lattice`."""

    ops: Ops
    action: Callable[[Array], Array]  # S / beta

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        """`sinQ`, or with `smooth` a charge that follows `intQ` more closely."""

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        """The mean squared change of the plaquettes' traces from x to y."""

    def link_distance(self, x: Array, y: Array) -> Array:
        """The mean of |y - x|^2 / N over the links, for the group's N x N matrices."""


class U1Differentiable(Differentiable):
    def __init__(self, lattice: U1Lattice, action: Action) -> None:
        self._lattice, self.ops, self.action = lattice, lattice.ops, action.value

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        ops, angle = self.ops, self._lattice.plaquettes(x)
        density = ops.sin(angle)
        if smooth:
            density = 2 * ops.atan(density / (1 / _SMOOTH_CHARGE_RADIUS + ops.cos(angle)))
        return ops.sum(density, (0, 1)) / u1.TWO_PI

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        # The distance of the angles would reward half an oscillation, which keeps the action.
        ops, plaquettes = self.ops, self._lattice.plaquettes
        return ops.mean((ops.cos(plaquettes(y)) - ops.cos(plaquettes(x))) ** 2, (0, 1))

    def link_distance(self, x: Array, y: Array) -> Array:
        return self.ops.mean(2 - 2 * self.ops.cos(y - x), (0, 1, 2))


class SU3Differentiable(Differentiable):
    def __init__(self, lattice: SU3Lattice, action: Action) -> None:
        self._lattice, self.ops, self.action = lattice, lattice.ops, action.value

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        for _ in range(_SMOOTHING_STEPS if smooth else 0):
            x = flow_step(self._lattice, x, _SMOOTHING_STEP)
        return energy_and_charge(self._lattice, x)[1]

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        lattice = self._lattice
        change = lattice.traces(y, PLAQUETTES) - lattice.traces(x, PLAQUETTES)
        return lattice.chain_mean(change**2)

    def link_distance(self, x: Array, y: Array) -> Array:
        return 6 * self._lattice.chain_mean((y - x) ** 2)  # a link has 18 numbers, and N = 3
