"""Training: the optimizer steps, and the rules that steer them."""

import logging
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.schema.annealing import Annealing, DynamicBeta
from l2hmc.configs.schema.training import LearningRate, Steps
from l2hmc.lattice.noise import Noise
from l2hmc.observables.measurer import Measurer
from l2hmc.ops import Array, to_host
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers import State
from l2hmc.samplers.built_in import STEP_COLUMNS, Setup, Training
from l2hmc.samplers.chains import Chains
from l2hmc.storage.columns import Column
from l2hmc.training.schedules import learning_rate
from l2hmc.training.steering import CollapseGuard, Mean, Plateau
from l2hmc.training.weights import TrainedWeights

Metrics = dict[str, Any]

_log = logging.getLogger(__name__)

_RATE_AFTER_COLLAPSE = 0.5
_AIM_MISSED = 0.1  # of the term's weight; without a jump it is about 0.5


OPTIMIZER_COLUMNS = {
    name: Column(long_name, per_chain=False)
    for name, long_name in {
        "lr": "learning rate",
        "grad_norm": "norm of the gradient, before clipping",
        "skipped": "steps skipped so far, for a gradient that was not finite",
        "collapses": "returns to the best weights so far",
    }.items()
}


def learn(
    trained: TrainedWeights,
    measurer: Measurer,
    chains: Chains,
    beta: float,
    noise: Noise,
    lr: float,
    flow: bool = True,
) -> tuple[Chains, Metrics]:
    """One trajectory of each chain, and one optimizer step on their loss."""
    gradients, outcome = trained.gradients(chains.state.x, beta, noise)
    norm = trained.update(gradients, outcome.moments, lr)
    ops = trained.loss.lattice.ops
    with np.errstate(all="ignore"):  # the row shows a loss that is not finite
        losses = trained.loss.losses(
            NumpyOps(), {k: to_host(ops, a) for k, a in outcome.terms.items()}
        )
    record = to_host(ops, outcome.record) | to_host(NumpyOps(), losses)
    chains, row = chains.moved_to(chains.state._replace(x=outcome.x), measurer, flow)
    return chains, row | record | {
        "beta": beta,
        "lr": lr,
        "grad_norm": norm,
        "skipped": trained.skipped,
    }


class Curriculum(NamedTuple):
    """How long to train, at which beta and rate, and what to watch for."""

    steps: Steps
    annealing: Annealing
    learning_rate: LearningRate
    collapse_acceptance: float
    aim_weight: float
    flow_every: int  # recorded rows between two flows


class TrainingLoop(Training):
    """The steps of a training. All that its rules remember is in `notes`, which is JSON."""

    def __init__(
        self,
        trained: TrainedWeights,
        setup: Setup,
        curriculum: Curriculum,
        notes: dict[str, Any],
    ) -> None:
        self._trained, self._measurer, self._plan = trained, setup.measurer, curriculum
        self._ranks, self._starts, self._notes = setup.ranks, setup.starts, notes
        self.columns = {
            **trained.loss.columns,
            **STEP_COLUMNS,
            **OPTIMIZER_COLUMNS,
        }
        self.has_converged = not trained.has_parameters
        steps, means = curriculum.steps, notes.setdefault("means", {})
        self._window = steps.window or max(steps.nepoch // 20, 1)
        watched = {"loss", "acc", curriculum.learning_rate.monitor}
        self._means = {name: Mean(means, name) for name in watched}
        self._halves = [Mean(means, f"half {half}") for half in (0, 1)]
        self._plateau = Plateau(curriculum.learning_rate, notes.setdefault("plateau", {}))
        patience = curriculum.annealing.patience
        self._dynamic = DynamicBeta(steps.nera, patience, notes.setdefault("ladder", {}))
        self._guard = CollapseGuard(curriculum.collapse_acceptance, notes.setdefault("guard", {}))

    def beta(self, era: int) -> float:
        annealing = self._plan.annealing
        rung = self._dynamic.rung if annealing.dynamic else era
        return annealing.beta_of_rung(self._plan.steps.nera, rung)

    def start(self, x: Array | None, nchains: int, noise: Noise) -> State:
        return State(self._starts.settled(self.beta(0), nchains, noise) if x is None else x, {})

    def warm_up(self, state: State, noise: Noise) -> None:
        self._trained.gradients(state.x, self.beta(0), noise)

    def _rate(self, index: int) -> float:
        config = self._plan.learning_rate
        reacting = config.schedule == "plateau" and index >= config.warmup
        rate = (
            self._plateau.lr
            if reacting
            else learning_rate(config, index, self._plan.steps.training)
        )
        return rate * _RATE_AFTER_COLLAPSE**self._guard.returns

    def step(self, chains: Chains, index: int, noise: Noise) -> tuple[Chains, Metrics | None]:
        """Optimizer step number `index`. It returns this rank's row, if the step is recorded."""
        steps, trained = self._plan.steps, self._trained
        era, epoch = steps.era_and_epoch(index)
        if (beta := self.beta(era)) != self._notes.get("beta"):
            self._change_beta(beta)
        closing = (epoch + 1) % self._window == 0
        # This step's acceptance belongs to the weights before its update.
        tried = trained.snapshot() if closing or not index else {}
        flow = index % (steps.log * self._plan.flow_every) == 0
        chains, metrics = learn(
            trained, self._measurer, chains, beta, noise, self._rate(index), flow
        )

        ranks = self._ranks
        sums = ranks.sum_each({name: np.mean(metrics[name]) for name in self._means})
        found = {name: float(total) / ranks.size for name, total in sums.items()}
        for name, mean in self._means.items():
            mean.add(found[name])
        if not index and self._guard.is_best(found["loss"], found["acc"]):
            trained.best = tried
            self._guard.forget_loss()  # one batch is too noisy to be the mark to beat
        if closing:
            self._close_window(index, tried, found["acc"])
        self._halves[2 * (epoch % steps.nepoch) >= steps.nepoch].add(found["loss"])
        if (epoch + 1) % steps.nepoch == 0:
            self._dynamic.record(*(half.take() for half in self._halves))

        aim = self._plan.aim_weight
        if (
            index + 1 == self._plan.steps.training
            and metrics.get("loss_aim", 0.0) > _AIM_MISSED * aim
        ):
            _log.warning(
                "train: the shift has found no jump of the charge. Train for longer or from a "
                "lower beta, or leave it out with network.patch=0"
            )
        if index % steps.log:
            return chains, None
        counts = {"era": era, "epoch": epoch, "collapses": self._guard.returns}
        return chains, metrics | counts

    def _change_beta(self, beta: float) -> None:
        self._notes["beta"] = beta
        self._plateau.reset()
        self._guard.forget_loss()
        for mean in self._means.values():
            mean.take()

    def _close_window(self, index: int, tried: dict[str, np.ndarray], acceptance: float) -> None:
        means, config = {name: mean.take() for name, mean in self._means.items()}, self._plan
        if config.learning_rate.schedule == "plateau" and index >= config.learning_rate.warmup:
            self._plateau.record(means[config.learning_rate.monitor])
        if self._guard.is_best(means["loss"], min(means["acc"], acceptance)):
            self._trained.best = tried
        elif self._guard.must_return(means["acc"]):
            self._trained.return_to_best()
            _log.warning(
                "train: the acceptance fell to %.2g at step %d; "
                "back to the best weights, at half the rate",
                means["acc"],
                index,
            )
