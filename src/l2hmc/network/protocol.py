"""The networks that the dense layers call."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from l2hmc.ops import Array, Arrays


class Network(Protocol):
    """Maps link features [channel, *lattice, chain] and a vector [size, chain] to its heads.

    The names of its arrays start with its own `name` and a dot.
    """

    name: str

    def parameter_count(self) -> int: ...

    def init(self, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        """The first parameters and buffers, in NumPy."""

    def dropout(self, uniform: Callable[[tuple[int, ...]], Array]) -> Array | None:
        """A mask for one training trajectory, from `uniform(shape)`. None if it has no dropout."""
        return None

    def apply(self, weights: Arrays, features: Array, vector: Array, keep: Array | None) -> Arrays:
        """Each head, [size, chain]. `keep` is this trajectory's dropout mask."""

    def moments(self, weights: Arrays, features: Array, vector: Array) -> Arrays:
        """The batch means of the activations that are normalised, and of their squares."""
        return {}


# (name, feature shape without the chains, size, the factor on each head) -> network
MakeNetwork = Callable[[str, tuple[int, ...], int, dict[str, float]], Network]


def prefixed(name: str, arrays: Arrays) -> Arrays:
    return {f"{name}.{key}": a for key, a in arrays.items()}


def own_arrays(name: str, weights: Arrays) -> Arrays:
    """The arrays of the network of this name, without their prefix."""
    return {k.removeprefix(f"{name}."): a for k, a in weights.items() if k.startswith(f"{name}.")}
