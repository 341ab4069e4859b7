"""A defect in the boundary conditions."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Defect:
    """The links from time 0 to time 1 in a spatial cube, which has `side` sites along each edge."""

    shape: tuple[int, ...]
    side: int

    @property
    def links(self) -> np.ndarray:
        """Flags [direction, *shape]."""
        flags = np.zeros((len(self.shape), *self.shape), bool)
        flags[0, 0][(slice(self.side),) * (len(self.shape) - 1)] = True
        return flags

    def weights(self, factors: np.ndarray) -> np.ndarray:
        """Link weights [chain, direction, *shape]: a chain's factor on the defect, and else 1."""
        return np.where(self.links, factors.reshape(-1, *[1] * (len(self.shape) + 1)), 1.0)

    def block(self, radius: float) -> np.ndarray:
        """Flags [direction, *shape] of the links whose middles lie this close to the defect."""
        dimensions = len(self.shape)
        lengths = [1] + [self.side - 1] * (dimensions - 1)

        def squared_distances(mu: int, axis: int) -> np.ndarray:
            extent = self.shape[axis]
            middles = np.indices(self.shape, sparse=True)[axis] + 0.5 * (axis == mu)
            return np.maximum(np.minimum(middles - lengths[axis], extent - middles), 0) ** 2

        axes = range(dimensions)
        return np.stack([sum(squared_distances(mu, a) for a in axes) for mu in axes]) <= radius**2
