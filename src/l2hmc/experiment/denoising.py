"""Fits a diffusion model, and makes a move on the lattice of it."""

from typing import Any

import numpy as np

from l2hmc.configs.validate import validate
from l2hmc.dynamics.diffusion import Denoiser, Diffusion
from l2hmc.dynamics.metropolis import link_metropolis
from l2hmc.dynamics.randomness import Noise
from l2hmc.experiment.model import LearnerClass
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array, Ops
from l2hmc.training.groups import treatments
from l2hmc.training.schedules import learning_rate


class DiffusionModel:
    def __init__(
        self,
        ops: Ops,
        dtype: str,
        learner_class: LearnerClass,
        denoiser: Denoiser,
        rng: np.random.Generator,
    ) -> None:
        self.kernel, self._rng, self._updates = Diffusion(ops, dtype, denoiser), rng, 0
        params = {name: ops.asarray(a, dtype) for name, a in denoiser.init(rng).items()}
        adam = validate({}).optimizer
        self._learner = learner_class(
            ops, params, self.kernel.loss, adam, treatments(adam, params, 1)
        )

    def fit(self, points: np.ndarray, steps: int, batch: int, rate: float) -> None:
        """To points [..., sample]."""
        schedule = validate(
            {"learning_rate": {"lr_init": rate, "schedule": "cosine"}}
        ).learning_rate
        for step in range(steps):
            chosen = points[..., self._rng.integers(points.shape[-1], size=batch)]
            gradients, _ = self._learner.gradients(self.kernel.batch(self._rng, chosen))
            self._learner.apply(gradients, learning_rate(schedule, step, steps), self._updates)
            self._updates += 1

    def propose(self, x: Array, draws: np.ndarray) -> tuple[Any, Any]:
        return self.kernel.propose(self._learner.params(), x, draws)


class DiffusionMove:
    name = "diffusion"

    def __init__(self, lattice: Lattice, model: DiffusionModel) -> None:
        self._lattice, self._model = lattice, model

    def __call__(self, x: Array, beta: Array, noise: Noise) -> tuple[Array, Array]:
        lattice, count = self._lattice, self._lattice.nchains(x)
        draws = [
            self._model.kernel.draws(rng, lattice.link_shape)
            for rng in noise.per_chain("paths", count)
        ]
        proposed, log_odds = self._model.propose(x, np.stack(draws, -1))
        return link_metropolis(lattice, x, proposed, log_odds, beta, noise.uniform("accept", count))
