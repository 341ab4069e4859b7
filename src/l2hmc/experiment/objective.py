"""The loss of one micro-batch of chains, as the learners differentiate it."""

from typing import Any, NamedTuple

from l2hmc.configs.schema import Config
from l2hmc.distributed.ranks import Ranks
from l2hmc.dynamics.learned import LearnedSampler
from l2hmc.dynamics.metropolis import accept, acceptance, energy_change, projected
from l2hmc.experiment.extensions import Extension
from l2hmc.ops import Array, Arrays
from l2hmc.training.loss import loss_terms, shift_jump, whole_losses


class Outcome(NamedTuple):
    """Of a training trajectory."""

    x: Array
    record: Arrays
    terms: dict[str, Arrays]  # the batch means of the loss's terms, for "main" and "aux" starts
    moments: Arrays


class Objective:
    def __init__(self, sampler: LearnedSampler, config: Config, ranks: Ranks) -> None:
        self._sampler, self._lattice, self._config = sampler, sampler.lattice, config.loss
        parts = config.gradient_accumulation_steps
        self._aims, self.nonlinear = config.aims, config.loss.logarithmic or config.aims
        self._parts, self._ranks = parts * ranks.size, ranks
        # With one micro-batch a rank, the ranks can tell each other their means in mid-pass.
        self._asks_others = self.nonlinear and parts == 1 and ranks.size > 1
        self._own_terms = [
            Extension("loss.terms", block, "__call__") for block in config.loss.terms
        ]

    def losses(self, terms: dict[str, Arrays]) -> Arrays:
        """`loss` and its parts, from the means over the whole batch."""
        ops, config = self._lattice.ops, self._config
        losses = whole_losses(ops, config, terms["main"])
        if "aux" in terms:
            losses["loss_aux"] = config.aux_weight * whole_losses(ops, config, terms["aux"])["loss"]
            losses["loss"] = losses["loss"] + losses["loss_aux"]
        return losses

    def _from_other_ranks(self, terms: dict[str, Arrays]) -> dict[str, Arrays]:
        ops = self._lattice.ops
        own = ops.stop_gradient(ops.stack([a for found in terms.values() for a in found.values()]))
        (total,) = ops.on_host(
            lambda a: [self._ranks.sum(a[0])], lambda a, *_: a, [own], [own.shape]
        )
        rest = iter(ops.unstack(ops.stop_gradient(total - own) / self._parts))
        return {start: {name: next(rest) for name in found} for start, found in terms.items()}

    def __call__(self, params: Arrays, inputs: dict[str, Any]) -> tuple[Array, Outcome]:
        """`inputs["others"]` is what the other micro-batches add to each mean.

        With it the gradients of the micro-batches sum to that of the whole batch, also for a
        loss that is not linear in the means.
        """
        lattice, ops, beta = self._lattice, self._lattice.ops, inputs["beta"]
        weights = params | inputs["buffers"]
        plans = self._sampler.plans(weights)

        def attempt(x: Array, v: Array, draws: Arrays) -> tuple[Any, Array, Arrays]:
            proposal = projected(lattice, self._sampler.propose(plans, x, v, beta, draws))
            dH = energy_change(lattice, x, v, proposal, beta)
            found = loss_terms(lattice, self._config, x, proposal.x, dH)
            if self._aims:
                shifted = self._sampler.layers.shift_alone(plans[0], x)
                found["shift_dQ"] = shift_jump(lattice, self._config, x, shifted)
            chance = ops.astype(acceptance(ops, dH), lattice.dtype)
            for index, term in enumerate(self._own_terms):
                per_chain = term.__call__(lattice, x, proposal.x, chance)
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
        moments = self._sampler.layers.moments(fixed, main["x"], main["v"], beta)
        return inputs["scale"] * self.losses(whole)["loss"], Outcome(x, record, terms, moments)
