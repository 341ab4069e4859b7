"""Proposals from a diffusion model, with a Metropolis ratio that is exact for any network.

The chain's point is noised forwards along one path, and the proposal is the end of a path that the
network draws backwards. Both are points of the extended target pi(x_0) q(x_1..T | x_0), for which
the model p(x_0..T) is an independence proposal. So the ratio is that of the two paths' weights
pi q / p, and the model's own density of x_0, which is unknown, is never needed.
"""

from typing import Protocol

import numpy as np

from l2hmc.ops import Array, Arrays, Carry, Ops


class Denoiser(Protocol):
    """A space and its network. Points have the chains last; `time` is one-hot [step, chain]."""

    # Step t is x -> keeps[t] x + spreads[t] noise.
    keeps: np.ndarray
    spreads: np.ndarray

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]: ...

    def apply(self, params: Arrays, x: Array, time: Array, level: Array) -> tuple[Array, Array]:
        """Estimates the noise in `x`, in units of its spread `level`.

        It also returns the logarithm of the reverse step's spread over the forward step's.
        """

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray: ...

    def prior_energy(self, x: Array) -> Array:
        """Minus the log density of each component, up to a constant."""


class Diffusion:
    def __init__(self, ops: Ops, dtype: str, denoiser: Denoiser) -> None:
        self._ops, self._dtype, self.denoiser = ops, dtype, denoiser
        keeps, spreads = denoiser.keeps, denoiser.spreads
        signal = np.cumprod(keeps)
        level = signal * np.sqrt(np.cumsum((spreads / signal) ** 2))
        # Given x_0 and x_t, this much of a step's variance is left.
        left = (np.r_[0, level[:-1]] / level) ** 2
        self._table = ops.asarray([keeps, spreads, signal, level, left], dtype)
        self._times = np.eye(len(keeps))
        self._noising, self._denoising = ops.scan(self._noise), ops.scan(self._denoise)

    def _total(self, a: Array) -> Array:
        return self._ops.sum(
            self._ops.astype(self._ops.reshape(a, (-1, a.shape[-1])), "float64"), 0
        )

    def _reverse(self, params: Arrays, x: Array, time: Array) -> tuple[Array, Array]:
        """The mean of the step back from `x`, and the logarithm of its relative spread."""
        keep, spread, _, level, _ = self._ops.unstack(self._table @ time)
        noise, log_scale = self.denoiser.apply(params, x, time, level)
        return (x - spread * spread / level * noise) / keep, log_scale

    def _noise(self, carry: Carry, row: Arrays, params: Arrays) -> tuple[Carry, Arrays]:
        (x, weight), ops = carry, self._ops
        keep, spread, *_ = ops.unstack(self._table @ row["time"])
        later = keep * x + spread * row["normal"]
        mean, log_scale = self._reverse(params, later, row["time"])
        back = (x - mean) / (spread * ops.exp(log_scale))
        return (later, weight + self._total((back**2 - row["normal"] ** 2) / 2 + log_scale)), {}

    def _denoise(self, carry: Carry, row: Arrays, params: Arrays) -> tuple[Carry, Arrays]:
        (later, weight), ops = carry, self._ops
        keep, spread, *_ = ops.unstack(self._table @ row["time"])
        mean, log_scale = self._reverse(params, later, row["time"])
        x = mean + spread * ops.exp(log_scale) * row["normal"]
        ahead = (later - keep * x) / spread
        return (x, weight + self._total((row["normal"] ** 2 - ahead**2) / 2 + log_scale)), {}

    def draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """All the random numbers of a proposal for points of this shape."""
        normals = rng.standard_normal((2 * len(self._times), *shape))
        return np.concatenate([self.denoiser.draw_prior(rng, shape)[None], normals])

    def propose(self, params: Arrays, x: Array, draws: np.ndarray) -> tuple[Array, Array]:
        """The proposal, and what the paths add to the logarithm of the Metropolis ratio."""
        ops, dtype, count = self._ops, self._dtype, len(self._times)
        times = np.repeat(self._times[:, :, None], x.shape[-1], 2)

        def rows(times: np.ndarray, normals: np.ndarray) -> Arrays:
            return {"time": ops.asarray(times, dtype), "normal": ops.asarray(normals, dtype)}

        top = ops.asarray(draws[0], dtype)
        first = self._total(self.denoiser.prior_energy(top))
        (proposed, new), _ = self._denoising(
            (top, first), rows(times[::-1], draws[1 : count + 1]), params
        )
        (end, old), _ = self._noising((x, 0 * first), rows(times, draws[count + 1 :]), params)
        return proposed, new - old - self._total(self.denoiser.prior_energy(end))

    def batch(self, rng: np.random.Generator, points: np.ndarray) -> Arrays:
        """The inputs of `loss`, for points [..., chain]."""
        time = self._times[:, rng.integers(len(self._times), size=points.shape[-1])]
        drawn = {"x": points, "time": time, "normal": rng.standard_normal(points.shape)}
        return {name: self._ops.asarray(a, self._dtype) for name, a in drawn.items()}

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Array]:
        """The mean log weight q / p of a path, up to a constant, from one random step of each."""
        ops, time = self._ops, batch["time"]
        keep, spread, signal, level, left = ops.unstack(self._table @ time)
        noisy = signal * batch["x"] + level * batch["normal"]
        noise, log_scale = self.denoiser.apply(params, noisy, time, level)
        miss = spread / (level * keep) * (noise - batch["normal"])
        loss = ops.mean((miss**2 + left) * ops.exp(-2 * log_scale) / 2 + log_scale)
        return loss, loss
