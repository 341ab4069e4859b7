"""The Wilson action of U(1) in two dimensions."""

import math

import numpy as np

from l2hmc.group import u1
from l2hmc.lattice import u1_exact
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array, Arrays, Ops

# The smooth charge is sinQ as this radius goes to 0, and intQ at 1.
_SMOOTH_CHARGE_RADIUS = 0.8


class U1Lattice(Lattice):
    """Fields are [2, T, X, chain]: with the chains innermost, every shift is a vector load."""

    chain_axis = -1
    link_channels = 4
    link_dtype_kinds = "fiu"
    scalable = True

    def __init__(self, ops: Ops, shape: tuple[int, ...], dtype: str) -> None:
        self.ops, self.shape, self.dtype = ops, shape, dtype
        self.link_shape = self.momentum_shape = (2, *shape)
        self.link_reals = 2 * math.prod(shape)
        self._compiled_observables = ops.compile(self._observables)
        self.starts = {
            "cold": lambda rng, beta: np.zeros(self.link_shape),
            "hot": lambda rng, beta: rng.uniform(-np.pi, np.pi, self.link_shape),
            "exact": lambda rng, beta: u1_exact.draw(rng, beta, shape),
        }

    def links_from_numpy(self, x: np.ndarray) -> Array:
        return self.ops.asarray(np.moveaxis(x, 0, -1), self.dtype)

    def links_to_numpy(self, x: Array) -> np.ndarray:
        return np.moveaxis(self.ops.to_numpy(x), -1, 0).copy()

    def momenta_from_numpy(self, v: np.ndarray) -> Array:
        return self.links_from_numpy(v)

    def momenta_to_numpy(self, v: Array) -> np.ndarray:
        return self.links_to_numpy(v)

    def draw_momenta(self, key: int, nchains: int) -> Array:
        return self.ops.normal(key, (*self.momentum_shape, nchains), self.dtype)

    def nchains(self, x: Array) -> int:
        return x.shape[-1]

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        return self.ops.where(condition, chosen, other)

    def chain_sum(self, v: Array) -> Array:
        return self.ops.sum(self.ops.astype(self.flatten(v), "float64"), 0)

    def _site_mean(self, field: Array) -> Array:
        return self.ops.mean(field, (0, 1))

    def _plaquettes(self, x: Array) -> Array:
        x0, x1 = self.ops.unstack(x)
        return x0 + self.ops.roll(x1, -1, 0) - self.ops.roll(x0, -1, 1) - x1

    def action(self, x: Array) -> Array:
        return self.chain_sum(1 - self.ops.cos(self._plaquettes(x)))

    def force(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        ops, angle = self.ops, self._plaquettes(x)
        if profile is not None:
            # u = (wrapped angle / pi)^2 resolves the barrier at pi, and costs no cosine.
            fraction = angle * (1 / u1.TWO_PI)
            fraction = fraction - ops.floor(fraction + 0.5)
            u = 4 * fraction * fraction
            *lower, strength = ops.unstack(profile * strength)
            for coefficient in reversed(lower):
                strength = strength * u + coefficient
        pull = strength * ops.sin(angle)
        return ops.stack([pull - ops.roll(pull, 1, 1), ops.roll(pull, 1, 0) - pull])

    def drift(self, x: Array, step: Array) -> Array:
        return x + step

    def scale(self, x: Array, exponent: Array) -> tuple[Array, Array]:
        return u1.scale(self.ops, x, exponent)

    def project(self, x: Array) -> Array:
        return u1.wrap(self.ops, x)

    def winding_field(self) -> Array:
        """Every plaquette of it is 2 pi / V, up to one whole turn."""
        (length, width), field = self.shape, np.zeros((1, *self.link_shape))
        field[0, 1] = np.arange(length)[:, None] / (length * width)
        field[0, 0, -1] = -np.arange(width) / width
        return self.links_from_numpy(u1.TWO_PI * field)

    def stable_step(self, beta: float) -> float:
        return 2 / math.sqrt(8 * max(beta, 0.5))

    def measure(self, x: Array, flow: bool = True) -> dict[str, np.ndarray]:
        found = self._compiled_observables(x)
        return {name: self.ops.to_numpy(a).copy() for name, a in found.items()}

    def _observables(self, x: Array) -> Arrays:
        ops = self.ops
        angle = loop = self._plaquettes(x)
        for axis in (0, 1):
            for distance in (1, 2):
                loop = loop + ops.roll(loop, -distance, axis)
        return {
            "plaqs": self._site_mean(ops.cos(angle)),
            # The unwrapped angles sum to zero, so the charge is the sum of the turns taken off.
            "intQ": ops.sum(u1.turns(ops, angle), (0, 1)),
            "sinQ": self.loss_charge(x, smooth=False),
            "p4x4": self._site_mean(ops.cos(loop)),
        }

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        ops, angle = self.ops, self._plaquettes(x)
        density = ops.sin(angle)
        if smooth:
            density = 2 * ops.atan(density / (1 / _SMOOTH_CHARGE_RADIUS + ops.cos(angle)))
        return ops.sum(density, (0, 1)) / u1.TWO_PI

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        """Of cos P: the angles move furthest in half a period, which leaves the action alone."""
        return self._site_mean(
            (self.ops.cos(self._plaquettes(y)) - self.ops.cos(self._plaquettes(x))) ** 2
        )

    def link_distance(self, x: Array, y: Array) -> Array:
        return self.ops.mean(2 - 2 * self.ops.cos(y - x), (0, 1, 2))

    def link_features(self, x: Array, mask: Array | None = None) -> Array:
        parts = [self.ops.cos(x), self.ops.sin(x)]
        return self.ops.concat(parts if mask is None else [mask * part for part in parts])

    def link_mask(self, flags: Array) -> Array:
        return flags[..., None]

    def flatten(self, v: Array) -> Array:
        return self.ops.reshape(v, (-1, v.shape[-1]))

    def unflatten(self, flat: Array) -> Array:
        return self.ops.reshape(flat, (*self.momentum_shape, flat.shape[-1]))

    def exact(self, beta: float) -> dict:
        volume = math.prod(self.shape)
        charges, weights = u1_exact.charge_distribution(beta, volume)
        likely = weights > 1e-9
        return {
            "plaqs": u1_exact.plaquette(beta, volume),
            "Q2": float(weights @ charges**2),
            "Q_distribution": {"Q": charges[likely].tolist(), "p": weights[likely].tolist()},
        }

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        return x + u1_exact.pure_gauge(rng, self.shape)

    def displacement(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y - x
