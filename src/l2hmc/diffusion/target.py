"""The user's likelihood, bounds and seeds: checked, and seen through NumPy."""

from typing import Any

import numpy as np

from l2hmc.configs.scripts.diffusion import DiffusionConfig
from l2hmc.errors import ConfigError
from l2hmc.experiment import twin_learner

_FRAMEWORKS = {"torch": "pytorch", "tensorflow": "tensorflow"}
_DRAWN_SEEDS = 4096


def _framework(array: Any) -> str | None:
    first = array[0] if isinstance(array, list | tuple) and array else array
    return _FRAMEWORKS.get(type(first).__module__.partition(".")[0])


class Target:
    def __init__(self, config: DiffusionConfig, rng: np.random.Generator) -> None:
        self._function, self._dim, self.calls = config.log_likelihood_fn, config.dim, 0
        given = (config.initial_samples, config.low_bound, config.high_bound)
        native = {name: a for a in reversed(given) if (name := _framework(a))}
        if len(native) > 1:
            raise ConfigError("the seeds and bounds mix PyTorch and TensorFlow arrays: use one")
        self._native, self.framework = bool(native), next(iter(native), "pytorch")
        example = native.get(self.framework)
        self.ops = twin_learner(self.framework).ops_for(example)
        single = native and self._numbers("the seeds and bounds", example).dtype != np.float64
        self._dtype = "float32" if single else "float64"

        self.low, self.high = (
            self._bound(n, getattr(config, n)) for n in ("low_bound", "high_bound")
        )
        if (crossed := np.flatnonzero(~(self.low < self.high))).size:
            at = crossed[0]
            raise ConfigError(
                f"low_bound={self.low[at]:g} is not below high_bound={self.high[at]:g} "
                f"in dimension {at}"
            )
        seeds = self._seeds(config.initial_samples, rng)
        possible = self.log_likelihood(seeds) > -np.inf
        if not possible.any():
            raise ConfigError("the likelihood is zero at every seed: give other initial_samples")
        self.seeds = seeds[possible]

    def _numbers(self, name: str, value: Any) -> np.ndarray:
        try:
            if _framework(value) and not isinstance(value, list | tuple):
                value = self.ops.to_numpy(value)
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"{name} is no array of numbers: {error}") from None
        if array.dtype.kind not in "fiu":
            raise ConfigError(f"{name} must hold real numbers, not {array.dtype}")
        return array

    def _bound(self, name: str, value: Any) -> np.ndarray:
        bound = self._numbers(name, value).astype(float)
        if bound.shape not in ((), (1,), (self._dim,)):
            raise ConfigError(
                f"{name} has the shape {list(bound.shape)}: give 1 or {self._dim} numbers"
            )
        return np.broadcast_to(bound, (self._dim,))

    def _seeds(self, given: Any, rng: np.random.Generator) -> np.ndarray:
        if given is None:
            if not np.isfinite(self.high - self.low).all():
                raise ConfigError("with infinite bounds, give initial_samples")
            return self.rounded(rng.uniform(self.low, self.high, (_DRAWN_SEEDS, self._dim)))
        seeds = self._numbers("initial_samples", given).astype(float)
        if seeds.ndim == 1 and self._dim in (1, len(seeds)):
            seeds = seeds.reshape(-1, self._dim)
        if seeds.shape[1:] != (self._dim,) or not seeds.size:
            raise ConfigError(
                f"initial_samples has the shape {list(seeds.shape)}, and must be [n, {self._dim}]"
            )
        if (outside := np.flatnonzero(~self.inside(seeds))).size:
            raise ConfigError(
                f"initial_samples[{outside[0]}] = {seeds[outside[0]].tolist()} is out of bounds"
            )
        return seeds

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """The points as the likelihood will see them."""
        with np.errstate(over="ignore"):
            return x.astype(self._dtype).astype(float)

    def inside(self, x: np.ndarray) -> np.ndarray:
        return (np.isfinite(x) & (self.low <= x) & (x <= self.high)).all(1)

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        self.calls += len(x)
        returned = self._function(self.ops.asarray(x, self._dtype) if self._native else x.copy())
        found = self._numbers("the result of log_likelihood_fn", returned).astype(float)
        if found.shape != (len(x),):
            raise ConfigError(
                f"log_likelihood_fn returned the shape {list(found.shape)} for "
                f"{list(x.shape)}, and must return [{len(x)}]"
            )
        if (bad := np.flatnonzero(~(found < np.inf))).size:
            raise ConfigError(
                f"log_likelihood_fn returned {'NaN' if np.isnan(found[bad[0]]) else '+inf'} at "
                f"{x[bad[0]].tolist()}: return -inf where the likelihood is zero"
            )
        return found
