"""The Wilson action of U(1): S = beta sum (1 - cos P), over the plaquette angles P."""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.group import u1
from l2hmc.lattice.action import Action
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.ops import Array


def profiled(wrapped: Array, profile: Sequence[Array]) -> Array:
    """sum_k profile[k] u^k. Here u = (wrapped angle / pi)^2, which resolves the barrier at pi."""
    u = wrapped * wrapped * math.pi**-2
    *lower, total = profile
    for coefficient in reversed(lower):
        total = total * u + coefficient
    return total


class U1Action(Action):
    """With `weights` [T, X, chain], each plaquette counts with its weight."""

    def __init__(self, lattice: U1Lattice, weights: Array | None = None) -> None:
        self.lattice, self._ops, self.weights = lattice, lattice.ops, weights

    def _weigh(self, plaquettes: Array) -> Array:
        return plaquettes if self.weights is None else self.weights * plaquettes

    def energies(self, x: Array) -> Array:
        """The part of `value` that each plaquette has: [T, X, chain]."""
        return self._weigh(1 - self._ops.cos(self.lattice.plaquettes(x)))

    def value(self, x: Array) -> Array:
        return self.lattice.chain_sum(self.energies(x))

    def force(self, x: Array) -> Array:
        return self.impulse(x, 1.0)

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        ops, angle = self._ops, self.lattice.plaquettes(x)
        if profile is not None:
            whole_turns = ops.stop_gradient(u1.TWO_PI * u1.turns(ops, angle))
            strength = profiled(angle + whole_turns, ops.unstack(profile * strength))
        pull = self._weigh(strength * ops.sin(angle))
        return ops.stack([pull - ops.roll(pull, 1, 1), ops.roll(pull, 1, 0) - pull])

    def weighted(self, weights: np.ndarray) -> "U1Action":
        along_t, along_x = np.moveaxis(weights, 0, -1)
        product = along_t * np.roll(along_x, -1, 0) * np.roll(along_t, -1, 1) * along_x
        return U1Action(self.lattice, self._weigh(self._ops.asarray(product, self.lattice.dtype)))

    def stable_step(self, beta: float) -> float:
        return 2 / math.sqrt(8 * max(beta, 0.5))
