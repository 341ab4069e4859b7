"""A diffusion model: a denoiser's weights, and their fit to samples."""

import math

import numpy as np

from l2hmc.network.learner import ADAM, LearnerClass, Treatment
from l2hmc.ops import Array, Ops
from l2hmc.samplers.diffusion.paths import Denoiser, Diffusion


class DiffusionModel:
    def __init__(
        self,
        ops: Ops,
        dtype: str,
        learner_class: LearnerClass,
        denoiser: Denoiser,
        rng: np.random.Generator,
    ) -> None:
        self.paths, self._rng, self._updates = Diffusion(ops, dtype, denoiser), rng, 0
        params = {name: ops.asarray(a, dtype) for name, a in denoiser.init(rng).items()}
        plain = dict.fromkeys(params, Treatment(lr_scale=1.0, weight_decay=0.0))
        self._learner = learner_class(ops, params, self.paths.loss, ADAM, plain)

    def fit(self, points: np.ndarray, steps: int, batch: int, rate: float) -> None:
        """Trains on batches of the points [..., sample], with a cosine decay from `rate`."""
        for step in range(steps):
            chosen = points[..., self._rng.integers(points.shape[-1], size=batch)]
            gradients, _ = self._learner.gradients(self.paths.batch(self._rng, chosen))
            decay = (1 + math.cos(math.pi * (step / steps))) / 2
            self._learner.apply(gradients, rate * decay, self._updates)
            self._updates += 1

    def propose(self, x: Array, draws: np.ndarray) -> tuple[Array, Array]:
        """`Diffusion.propose` with the present weights."""
        return self.paths.propose(self._learner.params(), x, draws)
