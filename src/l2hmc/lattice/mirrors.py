"""The links around one hypercube, with their mirror images in the vector lanes.

A link is named by its middle, in half spacings from the centre of the hypercube. So the coordinate
along the link is even, and the others are odd. Each bit of a lane's number reflects one axis. An
action is the same in a mirror, so one stencil serves all lanes, and a ball of links fills them.
"""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.kernels.stencil import MASK_BITS
from l2hmc.lattice.geometry import Geometry, Place


class Mirrors:
    """Arrays of middles have the axes last. Only axes of even extent are reflected."""

    def __init__(self, shape: tuple[int, ...], most_lanes: int) -> None:
        even = [axis for axis, extent in enumerate(shape) if extent % 2 == 0]
        axes = even[: min(most_lanes.bit_length() - 1, MASK_BITS)]
        self._extents, self._bits = np.array(shape), np.zeros(len(shape), int)
        self._bits[axes], self.lanes = 2 ** np.arange(len(axes)), 2 ** len(axes)
        # Whether each lane reflects each axis, and so holds the inverses of the links along it.
        self.reflects = np.arange(self.lanes)[:, None] & self._bits > 0

    @staticmethod
    def directions(middles: np.ndarray) -> np.ndarray:
        return np.argmin(middles % 2, -1)

    def folded(self, middles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The links of lane 0 whose images these are, their lanes, and which are inverted."""
        wrapped = self._extents - (self._extents - middles) % (2 * self._extents)
        reflected = (wrapped < 0) & (self._bits > 0)
        inverted = np.any(reflected & (wrapped % 2 == 0), -1)
        return np.where(reflected, -wrapped, wrapped), reflected @ self._bits, inverted

    def distinct(self, *middles: np.ndarray) -> np.ndarray:
        """The links of lane 0 that hold all these, each once, and the nearest first."""
        every = np.concatenate([own.reshape(-1, len(self._bits)) for own in middles])
        folded = self.folded(every)[0]
        found = folded[np.unique(self.keys(folded), return_index=True)[1]]
        return found[np.argsort(np.sum(found**2, 1), kind="stable")]

    def keys(self, middles: np.ndarray) -> np.ndarray:
        """A number for each link."""
        return np.ravel_multi_index(tuple(np.moveaxis(middles, -1, 0)), 2 * self._extents, "wrap")

    def ball(self, radius: float) -> np.ndarray:
        """The `distinct` links whose middles lie within this many spacings of the centre."""
        reach, count = math.floor(2 * radius), len(self._bits)
        points = np.indices((2 * reach + 1,) * count).reshape(count, -1).T - reach
        is_link = np.sum(points % 2 == 0, 1) == 1
        return self.distinct(points[is_link & (np.sum(points**2, 1) <= 4 * radius**2)])

    def middles(self, corner: np.ndarray, places: Sequence[Place]) -> np.ndarray:
        """Those [..., place, axis] of the links at these places from the sites `corner`."""
        units = np.eye(len(self._bits), dtype=int)
        return corner[..., None, :] + [2 * np.array(p.offset) + units[p.which] for p in places]

    def around(self, middles: np.ndarray, terms: Sequence[Sequence[Place]]) -> np.ndarray:
        """The links [link, place, axis] that these read. `terms` has places by direction."""
        units = np.eye(len(self._bits), dtype=int)
        steps = np.array([self.middles(-unit, own) for unit, own in zip(units, terms, strict=True)])
        return middles[:, None] + steps[self.directions(middles)]

    def on_a_mirror(self, middles: np.ndarray) -> np.ndarray:
        """Two lanes hold a link through a mirror. This is the bit in which they differ, or 0."""
        return ((middles % self._extents == 0) & (middles % 2 == 0)) @ self._bits

    def in_field(
        self, geometry: Geometry, middles: np.ndarray, corner: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entry and the lane [link, image] of these links in a field of that geometry.

        `corner` is the hypercube's lowest site. The entry is negative on another rank.
        """
        images = np.where(self.reflects, -middles[:, None], middles[:, None])
        blocks, lanes = geometry.locate(np.moveaxis(corner + (images + 1) // 2, -1, 0))
        return geometry.dimensions * blocks + self.directions(middles)[:, None], lanes
