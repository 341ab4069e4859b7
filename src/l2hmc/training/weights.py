"""The learned sampler's weights, and one optimizer step on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.schema.training import Optimizer
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError, StorageError
from l2hmc.lattice.noise import Noise
from l2hmc.network.learner import LearnerClass, UpdateRule
from l2hmc.ops import Array, Arrays, to_host
from l2hmc.samplers.built_in import Weights
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.training.groups import treatments
from l2hmc.training.objective import Objective, Outcome

_STATISTICS_MOMENTUM = 0.95
# float16 gradients underflow unless the loss is scaled up. An overflow halves the scale.
_FIRST_LOSS_SCALE = 2.0**10
_STEPS_BETWEEN_DOUBLINGS = 500


def _mean(trees: Sequence[Any]) -> Any:
    if isinstance(trees[0], dict):
        return {name: _mean([tree[name] for tree in trees]) for name in trees[0]}
    return sum(trees[1:], trees[0]) / len(trees) if len(trees) > 1 else trees[0]


class GradientHandling(NamedTuple):
    global_batch: int  # the chains of all ranks and micro-batches
    clip_norm: float | None
    scales_loss: bool  # for networks in float16
    sent_in_half: bool  # whether the ranks exchange it in float16


class TrainedWeights(Weights):
    """The weights that minimise a `loss`, with their optimizer. `rng` draws the first ones."""

    def __init__(
        self,
        loss: Objective,
        learner_class: LearnerClass,
        optimizer: Optimizer,
        handling: GradientHandling,
        rng: np.random.Generator,
        ranks: Ranks,
    ) -> None:
        self.loss, self._handling, self._ranks = loss, handling, ranks
        self._lattice, self._ops = loss.lattice, loss.lattice.ops
        params, buffers = loss.init(rng)
        self.has_parameters = bool(params)
        self._buffers = self._native(buffers)
        rule = UpdateRule(optimizer.name, optimizer.momentum)
        groups = treatments(optimizer, params, handling.global_batch)
        self._learner = learner_class(self._ops, self._native(params), loss, rule, groups)
        self.updates = 0  # optimizer steps taken
        self.skipped = 0  # and those left out, because their gradient was not finite
        self.loss_scale = _FIRST_LOSS_SCALE if handling.scales_loss else 1.0
        self.best: dict[str, np.ndarray] = {}  # the `snapshot` to return to after a collapse

    def _native(self, arrays: dict[str, np.ndarray]) -> Arrays:
        return {name: self._ops.asarray(a, self._lattice.dtype) for name, a in arrays.items()}

    def weights(self) -> Arrays:
        return self._learner.params() | self._buffers

    def snapshot(self) -> dict[str, np.ndarray]:
        """Copies of the weights and the optimizer's moments, by their paths in a checkpoint."""
        groups = {"params": self._learner.params(), "buffers": self._buffers}
        groups |= {f"optimizer/{kind}": a for kind, a in self._learner.moments().items()}
        return {
            f"{group}/{name}": self._ops.to_numpy(a).copy()
            for group, arrays in groups.items()
            for name, a in arrays.items()
        }

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays that a checkpoint keeps. It keeps the `counters` too."""
        return self.snapshot() | {f"best/{name}": a for name, a in self.best.items()}

    def counters(self) -> dict[str, Any]:
        return {"updates": self.updates, "skipped": self.skipped, "loss_scale": self.loss_scale}

    def restore(self, checkpoint: Checkpoint, with_optimizer: bool) -> None:
        def group(name: str, like: Arrays) -> Arrays:
            stored = checkpoint.group(name)
            if {k: a.shape for k, a in stored.items()} != {k: a.shape for k, a in like.items()}:
                raise StorageError(f"the checkpoint's {name} do not fit the configured network")
            return self._native(stored)

        moments = self._learner.moments()
        if with_optimizer:
            moments = {kind: group(f"optimizer/{kind}", like) for kind, like in moments.items()}
            self.updates, self.skipped = (checkpoint.progress[k] for k in ("updates", "skipped"))
            self.loss_scale, self.best = checkpoint.progress["loss_scale"], checkpoint.group("best")
        self._learner.restore(group("params", self._learner.params()), moments, self.updates)
        self._buffers = group("buffers", self._buffers)

    def return_to_best(self) -> None:
        arrays = self.arrays() | self.best
        self.restore(Checkpoint({}, self.counters(), arrays), with_optimizer=True)

    def gradients(self, x: Array, beta: float, noise: Noise) -> tuple[Arrays, Outcome]:
        """The gradient of the whole batch's loss, and the outcome for this rank's chains."""
        gradients, outcome = self._own_gradients(x, beta, noise)
        if self._ranks.size > 1:
            means = self._rank_mean(outcome.terms | {"moments": outcome.moments})
            outcome = outcome._replace(moments=means.pop("moments"), terms=means)
        if self._ranks.backend and not self._learner.exchanges:
            sent = np.float16 if self._handling.sent_in_half else self._lattice.dtype
            own = {name: self._ops.to_numpy(g) for name, g in gradients.items()}
            gradients = self._native(self._ranks.sum_each(own, sent))
        if self.loss_scale != 1:
            gradients = {name: g / self.loss_scale for name, g in gradients.items()}
        return gradients, outcome

    def _rank_mean(self, groups: dict[str, Arrays]) -> dict[str, Arrays]:
        ops, ranks = self._ops, self._ranks
        own = {f"{g}/{n}": ops.to_numpy(a) for g in groups for n, a in groups[g].items()}
        means = {
            key: (a / ranks.size, own[key].dtype.name) for key, a in ranks.sum_each(own).items()
        }
        return {g: {n: ops.asarray(*means[f"{g}/{n}"]) for n in groups[g]} for g in groups}

    def _own_gradients(self, x: Array, beta: float, noise: Noise) -> tuple[Arrays, Outcome]:
        """This rank's part of the gradient, summed over its micro-batches."""
        ops, lattice, parts = self._ops, self._lattice, self.loss.micro_batches
        size, left_over = divmod(lattice.nchains(x), parts)
        if left_over:
            raise ConfigError(
                f"{lattice.nchains(x)} chains do not make {parts} equal micro-batches"
            )

        def inputs(part: int, others: dict[str, Arrays]) -> dict[str, Any]:
            chains = np.arange(part * size, (part + 1) * size)
            links = ops.take(x, chains, lattice.chain_axis) if parts > 1 else x
            return self._inputs(links, beta, noise.from_chain(part * size)) | {"others": others}

        others: list[dict[str, Arrays]] = [{}] * parts
        if parts > 1 and self.loss.nonlinear:
            terms = [self._learner.evaluate(inputs(part, {})).terms for part in range(parts)]
            means, everywhere = self._rank_mean(_mean(terms)), parts * self._ranks.size
            others = [
                {s: {n: a - own[s][n] / everywhere for n, a in means[s].items()} for s in means}
                for own in terms
            ]
        total: Arrays = {}
        outcomes = []
        for part in range(parts):
            gradients, outcome = self._learner.gradients(inputs(part, others[part]))
            total = {n: total[n] + g for n, g in gradients.items()} if total else gradients
            outcomes.append(outcome)
        if parts == 1:
            return total, outcomes[0]
        links, records, terms, moments = zip(*outcomes, strict=True)  # type: ignore[assignment]
        record = {name: ops.concat([r[name] for r in records], -1) for name in records[0]}
        joined = ops.concat(links, lattice.chain_axis)
        return total, Outcome(joined, record, _mean(terms), _mean(moments))

    def _inputs(self, x: Array, beta: float, noise: Noise) -> dict[str, Any]:
        return self.loss.inputs(x, beta, noise) | {
            "beta": self._ops.asarray(beta, "float64"),
            "scale": self._ops.asarray(self.loss_scale, "float64"),
            "buffers": self._buffers,
        }

    def update(self, gradients: Arrays, moments: Arrays, lr: float) -> float:
        """Makes an optimizer step, unless the gradient is not finite, and returns its norm."""
        # These few small operations are far quicker in NumPy than in an eager framework.
        on_host, limit = to_host(self._ops, gradients), self._handling.clip_norm
        with np.errstate(over="ignore"):
            norm = math.sqrt(sum(np.square(g, dtype=np.float64).sum() for g in on_host.values()))
        if self._learner.exchanges and self._ranks.any(not math.isfinite(norm)):
            norm = math.nan
        if not math.isfinite(norm):
            self.skipped += 1
            self.loss_scale = max(self.loss_scale / 2, 1.0)
            return norm
        if limit and norm > limit and not self._learner.exchanges:
            gradients = self._native({name: g * (limit / norm) for name, g in on_host.items()})
        norm = self._learner.apply(gradients, lr, self.updates) or norm
        self.updates += 1
        if self._handling.scales_loss and self.updates % _STEPS_BETWEEN_DOUBLINGS == 0:
            self.loss_scale *= 2
        self._track(moments)
        return norm

    def finish(self) -> None:
        self._learner.finish()

    def _track(self, moments: Arrays) -> None:
        """Updates the running statistics of batch normalisation, between trajectories."""
        for name in [name.removesuffix("mean") for name in moments if name.endswith("mean")]:
            mean = moments[name + "mean"]
            variance = self._ops.maximum(moments[name + "square"] - mean * mean, 0.0)
            for key, value in ((name + "mean", mean), (name + "variance", variance)):
                self._buffers[key] = value + _STATISTICS_MOMENTUM * (self._buffers[key] - value)
