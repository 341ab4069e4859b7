"""Chains that mix local Gaussian steps with the model's global proposals."""

import numpy as np

from l2hmc.configs.scripts.diffusion import DiffusionConfig
from l2hmc.diffusion.target import Target
from l2hmc.experiment import twin_learner
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers.diffusion.denoisers import VectorDenoiser
from l2hmc.samplers.diffusion.model import DiffusionModel
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS, decide, finite_or_infinite
from l2hmc.storage.columns import Column, Row

COLUMNS = {
    "x": Column("point", ("dim",)),
    "log_likelihood": Column("log likelihood"),
    "acc": TRAJECTORY_COLUMNS["acc"],
    "acc_mask": TRAJECTORY_COLUMNS["acc_mask"],
    "diffusion": Column("whether the step was a global one", per_chain=False),
}

_BATCH, _RATE = 512, 0.01


def _spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """Each next choice is the least crowded, so a mode with one seed gets its share of chains."""
    chosen, crowding = [], np.zeros(len(points))
    for _ in range(count):
        chosen.append(crowding.argmin())
        crowding += 1 / (1 + 10 * np.mean((points - points[chosen[-1]]) ** 2, 1))
    return np.array(chosen)


class MixedChains:
    def __init__(self, config: DiffusionConfig, target: Target, rng: np.random.Generator) -> None:
        self._config, self._target, self._rng, self._host = config, target, rng, NumpyOps()
        variances = np.linspace(config.beta_1, config.beta_2, config.nsteps)
        denoiser = VectorDenoiser(target.ops, config.dim, variances, config.units)
        learner = twin_learner(target.framework).LEARNER
        self._model = DiffusionModel(target.ops, "float32", learner, denoiser, rng)
        seeds = self._standardise(target.seeds)
        self._x = target.seeds[_spread_out(seeds, config.nchains)]
        self._log_likelihood = target.log_likelihood(self._x)

    def _standardise(self, points: np.ndarray) -> np.ndarray:
        self._centre, spread = points.mean(0), points.std(0)
        self._scale = np.where(np.ptp(points, axis=0) > 0, spread, self._config.sigma)
        return (points - self._centre) / self._scale

    def fit(self, points: np.ndarray, rounds: int) -> None:
        """Later rounds are truer and count more, but all stay in, so no mode is forgotten."""
        odds = np.repeat(
            np.maximum(0.5 ** np.arange(rounds)[::-1], 0.1 / rounds), len(points) // rounds
        )
        points = self._rng.choice(points, len(points), p=odds / odds.sum())
        blur = self._config.noise_width * self._rng.standard_normal(points.shape)
        self._model.fit((self._standardise(points) + blur).T, self._config.fit_steps, _BATCH, _RATE)

    def from_model(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A proposal for each chain, and the logarithm of its odds."""
        ops = self._target.ops
        x = ops.asarray(((self._x - self._centre) / self._scale).T, "float32")
        found = self._model.propose(x, self._model.paths.draws(rng, tuple(x.shape)))
        return self._centre + self._scale * ops.to_numpy(found[0]).T, ops.to_numpy(found[1])

    def step(self, diffusion_prob: float) -> Row:
        target, rng = self._target, self._rng
        if jumping := rng.random() < diffusion_prob:
            proposed, log_odds = self.from_model(rng)
        else:
            proposed = self._x + self._config.sigma * rng.standard_normal(self._x.shape)
            log_odds = np.zeros(len(proposed))
        # Outside the bounds it is not asked; the chain's own point keeps the batch's shape.
        proposed = target.rounded(proposed)
        inside = target.inside(proposed)
        found = target.log_likelihood(np.where(inside[:, None], proposed, self._x))
        with np.errstate(invalid="ignore"):
            change = np.where(inside, self._log_likelihood - found - log_odds, np.inf)
        accepted, chance = decide(
            self._host, finite_or_infinite(self._host, change), rng.random(len(found))
        )
        self._x = np.where(accepted[:, None], proposed, self._x)
        self._log_likelihood = np.where(accepted, found, self._log_likelihood)
        return {
            "x": self._x.T,
            "log_likelihood": self._log_likelihood,
            "acc": chance,
            "acc_mask": accepted.astype(float),
            "diffusion": int(jumping),
        }
