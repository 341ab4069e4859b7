"""Denoisers: the dense network on vectors, and the equivariant one on links."""

import math

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.network.dense import DenseDesign, DenseNetwork
from l2hmc.network.equivariant import EquivariantNetwork
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.samplers.diffusion.paths import Denoiser

# With noise of this spread on each of its four links, a plaquette's mean cosine is 0.01.
_FLAT_SPREAD = 1.5
_BASIS_SIZE = 8


class VectorDenoiser(Denoiser):
    """Points [dim, chain] of about unit variance, which the noise takes to a standard normal."""

    def __init__(self, ops: Ops, dim: int, variances: np.ndarray, units: tuple[int, ...]) -> None:
        self.keeps, self.spreads = np.sqrt(1 - variances), np.sqrt(variances)
        design, heads = DenseDesign(units, "swish"), {"t": 1.0, "s": 3.0}
        self._network = DenseNetwork(ops, design, "denoiser", (len(variances),), dim, heads)

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self._network.init(rng)[0]

    def apply(self, params: Arrays, x: Array, time: Array, level: Array) -> tuple[Array, Array]:
        # Outputs of zero are exact for a standard normal.
        found = self._network.apply(params, 3 * time, x, None)
        return level * x + found["t"], found["s"]

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape)

    def prior_energy(self, x: Array) -> Array:
        return x * x / 2


class AngleDenoiser(Denoiser):
    """U(1) links, which wrapped noise takes to the uniform distribution.

    A path is its increments on the real line, and the network is periodic. So the increments'
    plain Gaussian densities are exact, and need no sum over windings. Each chain has a profile of
    its own, so the action must run on the portable engine.
    """

    def __init__(self, action: Action, steps: int, beta: float) -> None:
        lattice = action.lattice
        self._lattice, self._action, self._stiffness = lattice, action, max(beta, 0.1)
        # Each step multiplies the variance of a plaquette by the same factor.
        own = 1 / (4 * self._stiffness)
        variances = np.diff(np.geomspace(own, own + _FLAT_SPREAD**2, steps + 1))
        self.keeps, self.spreads = np.ones(steps), np.sqrt(variances)
        self._network = EquivariantNetwork(
            lattice.ops, lattice.dtype, steps, _BASIS_SIZE, separate=True, merged=True, half=None
        )

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self._network.init() | {"log_scale": np.zeros((1, len(self.keeps)))}

    def apply(self, params: Arrays, x: Array, time: Array, level: Array) -> tuple[Array, Array]:
        ops = self._lattice.ops
        profile = ops.permute_dims(self._network.apply(params, 1.0), (1, 0)) @ time
        # Untrained, the denoiser is the force at the coupling that the noisy plaquettes have.
        variance = 1 / self._stiffness + 4 * level * level
        coupling = ops.exp(-variance * variance / (2 * math.pi**2)) / variance
        one = ops.asarray(1.0, self._lattice.dtype)
        noise = self._action.impulse(x, one, level * coupling * profile)
        return noise, ops.zeros_like(x) + (params["log_scale"] @ time)[0]

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-np.pi, np.pi, shape)

    def prior_energy(self, x: Array) -> Array:
        return self._lattice.ops.zeros_like(x)
