"""The learned sampler's weights, and one training step of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.schema import Config
from l2hmc.dynamics.learned import LearnedSampler
from l2hmc.dynamics.metropolis import accept, energy_change
from l2hmc.dynamics.randomness import Noise
from l2hmc.errors import StorageError
from l2hmc.experiment.learner import Learner, Objective
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.training.loss import loss_terms, total_loss

LearnerClass = Callable[[Ops, Arrays, Objective], Learner]

_STATISTICS_MOMENTUM = 0.95


class Outcome(NamedTuple):
    """Of a training trajectory."""

    x: Array
    record: Arrays
    losses: Arrays
    moments: Arrays


class Model:
    def __init__(
        self, config: Config, sampler: LearnedSampler, learner_class: LearnerClass, noise: Noise
    ) -> None:
        self._config, self._sampler = config, sampler
        self._lattice, self._ops = sampler.lattice, sampler.lattice.ops
        params, buffers = sampler.layers.init(noise.generator("weights"))
        self._buffers = self._native(buffers)
        self._learner = learner_class(self._ops, self._native(params), self._objective)
        self.updates = 0  # optimizer steps taken

    def _native(self, arrays: dict[str, np.ndarray]) -> Arrays:
        return {name: self._ops.asarray(a, self._lattice.dtype) for name, a in arrays.items()}

    def weights(self) -> Arrays:
        return self._learner.params() | self._buffers

    def arrays(self) -> dict[str, np.ndarray]:
        """Everything that a checkpoint keeps of the model."""
        groups = {"params": self._learner.params(), "buffers": self._buffers}
        groups |= {f"optimizer/{kind}": a for kind, a in self._learner.moments().items()}
        return {
            f"{group}/{name}": self._ops.to_numpy(a).copy()
            for group, arrays in groups.items()
            for name, a in arrays.items()
        }

    def restore(self, checkpoint: Checkpoint, with_optimizer: bool) -> None:
        def group(name: str, like: Arrays) -> Arrays:
            stored = checkpoint.group(name)
            if {k: a.shape for k, a in stored.items()} != {k: a.shape for k, a in like.items()}:
                raise StorageError(f"the checkpoint's {name} do not fit its own configuration")
            return self._native(stored)

        moments = self._learner.moments()
        if with_optimizer:
            moments = {kind: group(f"optimizer/{kind}", like) for kind, like in moments.items()}
            self.updates = checkpoint.progress["updates"]
        self._learner.restore(group("params", self._learner.params()), moments, self.updates)
        self._buffers = group("buffers", self._buffers)

    def gradients(self, x: Array, beta: float, noise: Noise) -> tuple[Arrays, Outcome]:
        count = self._lattice.nchains(x)

        def batch(x: Array, noise: Noise) -> dict[str, Any]:
            draws = self._sampler.draw(noise, count, training=True)
            return {"x": x, "v": noise.momenta(count), "draws": draws}

        inputs = {
            "main": batch(x, noise),
            "uniform": noise.uniform("accept", count),
            "beta": self._ops.asarray(beta, "float64"),
            "buffers": self._buffers,
        }
        if self._config.loss.aux_weight:
            inputs["aux"] = batch(noise.links("hot", beta, count), noise.at("aux"))
        return self._learner.gradients(inputs)

    def _objective(self, params: Arrays, inputs: dict[str, Any]) -> tuple[Array, Outcome]:
        lattice, config, beta = self._lattice, self._config.loss, inputs["beta"]
        weights = params | inputs["buffers"]
        plans = self._sampler.plans(weights)

        def attempt(x: Array, v: Array, draws: Arrays) -> tuple[Any, Array, Arrays]:
            proposal = self._sampler.propose(plans, x, v, beta, draws)
            dH = energy_change(lattice, x, v, proposal, beta)
            return proposal, dH, loss_terms(lattice, config, x, proposal.x, dH)

        main = inputs["main"]
        proposal, dH, losses = attempt(**main)
        loss = total_loss(self._ops, config, losses)
        if "aux" in inputs:
            aux_terms = attempt(**inputs["aux"])[2]
            losses["loss_aux"] = config.aux_weight * total_loss(self._ops, config, aux_terms)
            loss = loss + losses["loss_aux"]
        x, record = accept(lattice, main["x"], proposal, dH, inputs["uniform"])
        fixed = {name: self._ops.stop_gradient(a) for name, a in weights.items()}
        moments = self._sampler.layers.moments(fixed, main["x"], main["v"], beta)
        return loss, Outcome(x, record, losses | {"loss": loss}, moments)

    def update(self, gradients: Arrays, moments: Arrays, lr: float) -> float:
        """Returns the gradient's norm. A step whose norm is not finite is skipped."""
        ops, limit = self._ops, self._config.learning_rate.clip_norm
        squares = [ops.sum(ops.astype(g, "float64") ** 2) for g in gradients.values()]
        norm = math.sqrt(ops.to_numpy(ops.sum(ops.stack(squares))))
        if not math.isfinite(norm):
            return norm
        if limit and norm > limit:
            gradients = {name: g * (limit / norm) for name, g in gradients.items()}
        self._learner.apply(gradients, lr, self.updates)
        self.updates += 1
        self._track(moments)
        return norm

    def _track(self, moments: Arrays) -> None:
        """Running statistics move only here, between trajectories."""
        for name in [name.removesuffix("mean") for name in moments if name.endswith("mean")]:
            mean = moments[name + "mean"]
            variance = self._ops.maximum(moments[name + "square"] - mean * mean, 0.0)
            for key, value in ((name + "mean", mean), (name + "variance", variance)):
                self._buffers[key] = value + _STATISTICS_MOMENTUM * (self._buffers[key] - value)
