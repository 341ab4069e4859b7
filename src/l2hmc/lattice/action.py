"""Actions, and sums of them."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.ops import Array


class Action(Protocol):
    """A gauge action S, or one term of it. Links are distributed as exp(-beta * value)."""

    # (x, v, drifts, kicks, profiles) -> (x, v): the rows of a `Splitting` schedule in one call.
    trajectory: Callable[..., tuple[Array, Array]] | None = None

    def value(self, x: Array) -> Array:
        """S / beta in float64: [chain]."""

    def force(self, x: Array) -> Array:
        """The gradient of `value` along `Lattice.drift`, shaped like the momenta."""

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        """`strength` times the force.

        With a `profile`, each plaquette's part is multiplied by sum_k profile[k] u^k. The
        gauge-invariant u in [0, 1] says how far that plaquette is from the identity.
        """
        return strength * self.force(x)

    def stable_step(self, beta: float) -> float:
        """About the largest step size at which leapfrog is stable. Infinite if it is not known."""
        return math.inf

    def weighted(self, weights: np.ndarray) -> "Action":
        """The action in which each loop counts with the product of its links' weights.

        Each chain has weights of its own: [chain, direction, *shape].
        """
        raise ConfigError("an action term with a _target_ has no loops to weight")

    def __add__(self, other: "Action") -> "Action":
        return ActionSum(self, other)


class ActionSum(Action):
    def __init__(self, first: Action, second: Action) -> None:
        self._first, self._second = first, second

    def value(self, x: Array) -> Array:
        return self._first.value(x) + self._second.value(x)

    def force(self, x: Array) -> Array:
        return self._first.force(x) + self._second.force(x)

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        return self._first.impulse(x, strength, profile) + self._second.impulse(
            x, strength, profile
        )

    def stable_step(self, beta: float) -> float:
        """The squared frequencies of the terms add."""
        return 1 / math.hypot(*(1 / a.stable_step(beta) for a in (self._first, self._second)))
