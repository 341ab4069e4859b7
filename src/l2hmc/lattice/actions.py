"""Gauge actions, and sums of them. An action is S / beta, so that one serves every beta."""

import math
from typing import Protocol

import numpy as np

from l2hmc.kernels.stencil import Update
from l2hmc.lattice.fields import Lattice
from l2hmc.ops import Array


class Action(Protocol):
    lattice: Lattice

    def value(self, x: Array) -> Array:
        """S / beta: [chain] in float64."""

    def force(self, x: Array) -> Array:
        """The gradient of `value` along `Lattice.drift`, shaped like the momenta."""

    def work(self) -> float:
        """The operations of one force of one chain."""

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        """`strength` times the force.

        With a `profile`, each plaquette's part is multiplied by sum_k profile[k] u^k, where u is
        that plaquette's `Group.distance` from the identity.
        """
        return strength * self.force(x)

    def kicks(self, strengths: Array, profiles: Array | None = None) -> list[Update] | None:
        """The `impulse` of each row of a trajectory as stencils, if it has such a form."""
        return None

    def stable_step(self, beta: float) -> float:
        """About the largest step size at which leapfrog is stable. Infinite if it is not known."""
        return math.inf

    def weighted(self, weights: np.ndarray) -> "Action":
        """The action in which each loop counts with the product of its links' weights.

        Each chain has weights of its own: [chain, direction, *shape]. What is no loop stays as is.
        """
        return self

    def __add__(self, other: "Action") -> "Action":
        return ActionSum(self, other)


class ActionSum(Action):
    def __init__(self, first: Action, second: Action) -> None:
        self.lattice, self._first, self._second = first.lattice, first, second

    def value(self, x: Array) -> Array:
        return self._first.value(x) + self._second.value(x)

    def force(self, x: Array) -> Array:
        return self._first.force(x) + self._second.force(x)

    def work(self) -> float:
        return self._first.work() + self._second.work()

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        first, second = (a.impulse(x, strength, profile) for a in (self._first, self._second))
        return first + second

    def kicks(self, strengths: Array, profiles: Array | None = None) -> list[Update] | None:
        first, second = (a.kicks(strengths, profiles) for a in (self._first, self._second))
        return first and second and first + second

    def stable_step(self, beta: float) -> float:
        """The squared frequencies of the parts add."""
        return 1 / math.hypot(*(1 / a.stable_step(beta) for a in (self._first, self._second)))

    def weighted(self, weights: np.ndarray) -> Action:
        return ActionSum(self._first.weighted(weights), self._second.weighted(weights))
