"""The Wilson action of U(1): S = beta sum (1 - cos P), over the plaquette angles P."""

import math

import numpy as np

from l2hmc.group import u1
from l2hmc.lattice.action import Action
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.ops import Array


class U1Action(Action):
    """With `weights` [T, X, chain], each plaquette counts with its weight."""

    def __init__(self, lattice: U1Lattice, weights: Array | None = None) -> None:
        self.lattice, self._ops, self.weights = lattice, lattice.ops, weights

    def _weigh(self, plaquettes: Array) -> Array:
        return plaquettes if self.weights is None else self.weights * plaquettes

    def value(self, x: Array) -> Array:
        return self.lattice.chain_sum(self._weigh(1 - self._ops.cos(self.lattice.plaquettes(x))))

    def force(self, x: Array) -> Array:
        return self.impulse(x, 1.0)

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        ops, angle = self._ops, self.lattice.plaquettes(x)
        if profile is not None:
            # u = (wrapped angle / pi)^2 resolves the barrier at pi, and needs no cosine.
            fraction = angle * (1 / u1.TWO_PI)
            fraction = fraction - ops.floor(fraction + 0.5)
            u = 4 * fraction * fraction
            *lower, strength = ops.unstack(profile * strength)
            for coefficient in reversed(lower):
                strength = strength * u + coefficient
        pull = self._weigh(strength * ops.sin(angle))
        return ops.stack([pull - ops.roll(pull, 1, 1), ops.roll(pull, 1, 0) - pull])

    def weighted(self, weights: np.ndarray) -> "U1Action":
        along_t, along_x = np.moveaxis(weights, 0, -1)
        product = along_t * np.roll(along_x, -1, 0) * np.roll(along_t, -1, 1) * along_x
        return U1Action(self.lattice, self._weigh(self._ops.asarray(product, self.lattice.dtype)))

    def stable_step(self, beta: float) -> float:
        return 2 / math.sqrt(8 * max(beta, 0.5))
