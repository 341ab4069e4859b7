"""The loss of one micro-batch of chains, as the learners differentiate it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from l2hmc.configs.schema.training import Loss
from l2hmc.distributed.ranks import Ranks
from l2hmc.lattice.noise import Noise
from l2hmc.network.weights import Weights
from l2hmc.observables.differentiable import Differentiable
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.ops.protocol import Spec
from l2hmc.samplers.learned.leapfrog import LearnedMap
from l2hmc.samplers.metropolis import accept, acceptance
from l2hmc.storage.columns import Column
from l2hmc.training.loss import loss_terms, shift_jump, whole_losses
from l2hmc.training.objective import Objective, Outcome
from l2hmc.training.weights import TrainedWeights

# (lattice, x, proposed links, acceptance) -> a value for each chain
LossTerm = Callable[[Differentiable, Array, Array, Array], Array]

_LONG_NAMES = {
    "loss": "loss",
    "loss_charge": "loss from the jumps of the charge",
    "loss_plaq": "loss from the jumps of the plaquettes",
    "loss_rmse": "loss from the jumps of the links",
    "loss_dh": "loss from a positive dH",
    "loss_aim": "loss from a shift that misses one unit of charge",
    "loss_aux": "loss from random starts",
    "shift_dQ": "change of the charge under the learned shift alone",
}


class BatchLoss(Objective):
    """The loss function of the learner. With `aims`, the learned shift has a term of its own."""

    def __init__(
        self,
        learned: LearnedMap,
        differentiable: Differentiable,
        config: Loss,
        own_terms: Sequence[LossTerm],
        aims: bool,
        micro_batches: int,
        ranks: Ranks,
    ) -> None:
        self.map, self.lattice, self._differentiable = learned, learned.lattice, differentiable
        self._config, self._own_terms, self._aims = config, own_terms, aims
        self.micro_batches = micro_batches
        self.nonlinear = config.logarithmic or aims
        self._parts, self._ranks = micro_batches * ranks.size, ranks
        # With one micro-batch a rank, the ranks can exchange their means during the forward pass.
        self._asks_others = self.nonlinear and micro_batches == 1 and ranks.size > 1
        names = {f"loss_term{n}": f"loss from loss.terms[{n}]" for n in range(len(own_terms))}
        self.columns = learned.columns | {
            name: Column(long_name, per_chain=False)
            for name, long_name in (_LONG_NAMES | names).items()
        }

    def init(self, rng: np.random.Generator) -> Weights:
        return self.map.layers.init(rng)

    def inputs(self, x: Array, beta: float, noise: Noise) -> dict[str, Any]:
        count = self.lattice.nchains(x)

        def batch(x: Array, noise: Noise) -> dict[str, Any]:
            draws = self.map.draw(noise, count, training=True)
            return {"x": x, "v": noise.momenta(count), "draws": draws}

        batches = {"main": batch(x, noise)}
        if self._config.aux_weight:
            batches["aux"] = batch(noise.links("hot", beta, count), noise.at("aux"))
        return {"batches": batches, "uniform": noise.uniform("accept", count)}

    def losses(self, ops: Ops, terms: dict[str, Arrays]) -> Arrays:
        config = self._config
        losses = whole_losses(ops, config, terms["main"])
        if "aux" in terms:
            losses["loss_aux"] = config.aux_weight * whole_losses(ops, config, terms["aux"])["loss"]
            losses["loss"] = losses["loss"] + losses["loss_aux"]
        return losses

    def _from_other_ranks(self, terms: dict[str, Arrays]) -> dict[str, Arrays]:
        ops = self.lattice.ops
        own = ops.stop_gradient(ops.stack([a for found in terms.values() for a in found.values()]))
        (total,) = ops.call_host(
            lambda a: [self._ranks.sum(a[0])], [own], [Spec(own.shape, "float64")]
        )
        rest = iter(ops.unstack(ops.stop_gradient(total - own) / self._parts))
        return {start: {name: next(rest) for name in found} for start, found in terms.items()}

    def __call__(self, params: Arrays, inputs: dict[str, Any]) -> tuple[Array, Outcome]:
        """It runs a trajectory for each of the batches."""
        lattice, ops, beta = self.lattice, self.lattice.ops, inputs["beta"]
        metropolis, differentiable = self.map.metropolis, self._differentiable
        weights = params | inputs["buffers"]
        plans = self.map.plans(weights)

        def attempt(x: Array, v: Array, draws: Arrays) -> tuple[Any, Array, Arrays]:
            proposal = self.map.propose(plans, x, v, beta, draws).projected(lattice)
            dH = metropolis.energy_change(x, v, proposal, beta)
            found = loss_terms(differentiable, self._config, x, proposal.x, dH)
            if self._aims:
                shifted = self.map.layers.shift_alone(plans[0], x)
                found["shift_dQ"] = shift_jump(differentiable, self._config, x, shifted)
            chance = ops.astype(acceptance(ops, dH), lattice.dtype)
            for index, term in enumerate(self._own_terms):
                per_chain = term(differentiable, x, proposal.x, chance)
                found[f"loss_term{index}"] = ops.mean(ops.astype(per_chain, "float64"))
            return proposal, dH, found

        attempts = {name: attempt(**batch) for name, batch in inputs["batches"].items()}
        terms = {name: found for name, (_, _, found) in attempts.items()}
        others = self._from_other_ranks(terms) if self._asks_others else inputs["others"]
        whole = {
            start: {
                name: term / self._parts + others.get(start, {}).get(name, 0.0)
                for name, term in found.items()
            }
            for start, found in terms.items()
        }
        main, (proposal, dH, _) = inputs["batches"]["main"], attempts["main"]
        x, record = accept(lattice, main["x"], proposal, dH, inputs["uniform"])
        fixed = {name: ops.stop_gradient(a) for name, a in weights.items()}
        moments = self.map.layers.moments(fixed, main["x"], main["v"], beta)
        return inputs["scale"] * self.losses(ops, whole)["loss"], Outcome(x, record, terms, moments)


class LeapfrogWeights(TrainedWeights):
    """Those of a learned map of the links and the momenta."""

    loss: BatchLoss

    @property
    def map(self) -> LearnedMap:
        return self.loss.map

    def transform(
        self, x: np.ndarray, v: np.ndarray, beta: float, forward: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`(x, v, logdet)` after the layers or their inverse, all in the public layout."""
        lattice, layers = self._lattice, self.map.layers
        end = layers.run(
            layers.plan(self.weights(), forward),
            lattice.links_from_numpy(x),
            lattice.momenta_from_numpy(v),
            self._ops.asarray(beta, "float64"),
            forward,
            {},
        )
        logdet = self._ops.to_numpy(end.logdet).copy()
        return lattice.links_to_numpy(end.x), lattice.momenta_to_numpy(end.v), logdet
