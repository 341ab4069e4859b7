"""U(1) links and momenta."""

from collections.abc import Callable
from functools import partial

import numpy as np

from l2hmc.group import u1
from l2hmc.lattice.protocol import Lattice, Measure, NetworkView
from l2hmc.lattice.u1 import exact
from l2hmc.ops import Array, Arrays, Ops, to_host


class U1Lattice(Lattice):
    """Fields are angles [2, T, X, chain]. With the chains last, a shift is a vector load."""

    chain_axis = -1
    link_dtype_kinds = "fiu"

    def __init__(self, ops: Ops, shape: tuple[int, ...], dtype: str) -> None:
        self.ops, self.shape, self.dtype = ops, shape, dtype
        self.link_shape = self.momentum_shape = (2, *shape)
        self.starts = {
            "cold": lambda rng, beta: np.zeros(self.link_shape),
            "hot": lambda rng, beta: rng.uniform(-np.pi, np.pi, self.link_shape),
            "exact": lambda rng, beta: exact.draw(rng, beta, shape),
        }

    def links_from_numpy(self, x: np.ndarray) -> Array:
        return self.ops.asarray(np.moveaxis(x, 0, -1), self.dtype)

    def links_to_numpy(self, x: Array) -> np.ndarray:
        return np.moveaxis(self.ops.to_numpy(x), -1, 0).copy()

    def momenta_from_numpy(self, v: np.ndarray) -> Array:
        return self.links_from_numpy(v)

    def momenta_to_numpy(self, v: Array) -> np.ndarray:
        return self.links_to_numpy(v)

    def draw_momenta(self, key: int, next_key: int, nchains: int) -> Array:
        return self.ops.normal_ahead(key, next_key, (*self.momentum_shape, nchains), self.dtype)

    def nchains(self, x: Array) -> int:
        return x.shape[-1]

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        return self.ops.where(condition, chosen, other)

    def chain_sum(self, v: Array) -> Array:
        return self.ops.sum(self.ops.astype(self.ops.reshape(v, (-1, v.shape[-1])), "float64"), 0)

    def plaquettes(self, x: Array) -> Array:
        """The angle of each plaquette, not wrapped: [T, X, chain]."""
        x0, x1 = self.ops.unstack(x)
        return x0 + self.ops.roll(x1, -1, 0) - self.ops.roll(x0, -1, 1) - x1

    def plaquette_sums(self, x: Array) -> tuple[Array, Array]:
        """The sums of the plaquettes' cosines and of their sines."""
        angles = self.plaquettes(x)
        return self.chain_sum(self.ops.cos(angles)), self.chain_sum(self.ops.sin(angles))

    def drift(self, x: Array, step: Array) -> Array:
        return x + step

    def project(self, x: Array) -> Array:
        return u1.wrap(self.ops, x)

    def measuring(self, function: Callable[[Array], Arrays]) -> Measure:
        compiled = self.ops.compile(function)
        return lambda x: to_host(self.ops, compiled(x))

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        return x + exact.pure_gauge(rng, self.shape)

    def displacement(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y - x


class U1View(NetworkView):
    """The features of a link are its cosine and sine."""

    channels = 4

    def __init__(self, lattice: U1Lattice) -> None:
        self._ops, self._momentum_shape = lattice.ops, lattice.momentum_shape
        self.scale = partial(u1.scale, lattice.ops)

    def features(self, x: Array, mask: Array | None = None) -> Array:
        parts = [self._ops.cos(x), self._ops.sin(x)]
        return self._ops.concat(parts if mask is None else [mask * part for part in parts])

    def link_mask(self, flags: Array) -> Array:
        return flags[..., None]

    def flatten(self, v: Array) -> Array:
        return self._ops.reshape(v, (-1, v.shape[-1]))

    def unflatten(self, flat: Array) -> Array:
        return self._ops.reshape(flat, (*self._momentum_shape, flat.shape[-1]))
