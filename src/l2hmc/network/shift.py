"""A learned shift of the links in one patch of the lattice, zero at the start.

Its weights sit on (side - 1)^d sites, so it changes the plaquettes of a cube of that side and no
others: what it costs in action does not depend on the volume.
"""

import math
from functools import cached_property

import numpy as np

from l2hmc.ops import Array, Arrays, Ops

# Adam moves every number at one rate, and these have whole radians to go.
_GAIN = 4.0


class PatchShift:
    def __init__(
        self, ops: Ops, dtype: str, channels: int, side: int, shape: tuple[int, ...]
    ) -> None:
        self._ops, self._dtype, self._shape = ops, dtype, shape
        self._weights_shape = (channels, *[side - 1] * len(shape))
        self.parameter_count = math.prod(self._weights_shape)

    def init(self) -> dict[str, np.ndarray]:
        return {"shift": np.zeros(self._weights_shape)}

    @cached_property
    def _sources(self) -> np.ndarray:
        """The patch's sites that land on each site, [site, copy]; one past the last means none."""
        patch = self._weights_shape[1:]
        copies = [math.ceil(p / n) for p, n in zip(patch, self._shape, strict=True)]
        padding = [(0, c * n - p) for c, n, p in zip(copies, self._shape, patch, strict=True)]
        numbers = np.arange(math.prod(patch)).reshape(patch)
        tiles = np.pad(numbers, padding, constant_values=numbers.size)
        tiles = tiles.reshape(
            [size for pair in zip(copies, self._shape, strict=True) for size in pair]
        )
        order = [*range(1, tiles.ndim, 2), *range(0, tiles.ndim, 2)]
        return tiles.transpose(order).reshape(math.prod(self._shape), -1)

    @cached_property
    def _fits(self) -> np.ndarray:
        inside = np.zeros(self._weights_shape[1:])
        inside[tuple(slice(extent - 1) for extent in self._shape)] = 1
        return inside

    def apply(self, params: Arrays, weight: float) -> Array:
        """[channel, site]. On a lattice smaller than the patch, it wraps around and adds up."""
        ops, shift = self._ops, params["shift"] * (_GAIN * weight)
        # Only the part that fits is trained, so that the weights also serve a larger lattice.
        fits = ops.asarray(self._fits, self._dtype)
        flat = ops.reshape(
            fits * shift + ops.stop_gradient((1 - fits) * shift), (shift.shape[0], -1)
        )
        landed = ops.take(
            ops.concat([flat, ops.zeros_like(flat[:, :1])], 1), self._sources.ravel(), 1
        )
        return ops.sum(ops.reshape(landed, (-1, *self._sources.shape)), 2)

    def displaced(self, field: Array, rng: np.random.Generator) -> Array:
        """The result of `apply`, moved to a random place."""
        sites = np.arange(math.prod(self._shape)).reshape(self._shape)
        moved = np.roll(sites, tuple(rng.integers(self._shape)), tuple(range(sites.ndim)))
        return self._ops.take(field, moved.ravel(), 1)
