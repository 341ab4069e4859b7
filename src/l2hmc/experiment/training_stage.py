"""Training: the optimizer steps, and the rules that steer them."""

import logging
from typing import Any

import numpy as np

from l2hmc.experiment.chains import Chains, Metrics
from l2hmc.experiment.stages import Stage, history_attrs, settled_start
from l2hmc.experiment.trainer import Trainer
from l2hmc.ops import Array
from l2hmc.training.schedules import beta_of_rung, era_and_epoch, learning_rate
from l2hmc.training.steering import CollapseGuard, Ladder, Mean, Plateau

_log = logging.getLogger(__name__)

_RATE_AFTER_COLLAPSE = 0.5
_AIM_MISSED = 0.1  # of the term's weight; without a jump it is about 0.5


class Training(Stage):
    name = "train"
    first_timed = 0

    def __init__(self, trainer: Trainer, notes: dict[str, Any]) -> None:
        self._trainer, self._config = trainer, trainer.config
        self.nchains = self._config.global_batch
        self._noise, self._own_chains = trainer.share(trainer.noise.at(self.name), self.nchains)
        self.total, self.attrs = self._config.steps.training, history_attrs(trainer)

        config, means = self._config, notes.setdefault("means", {})
        self._notes, self._window = notes, config.steps.window or max(config.steps.nepoch // 20, 1)
        watched = {"loss", "acc", config.learning_rate.monitor}
        self._means = {name: Mean(means, name) for name in watched}
        self._halves = [Mean(means, f"half {half}") for half in (0, 1)]
        self._plateau = Plateau(config.learning_rate, notes.setdefault("plateau", {}))
        patience = config.annealing_schedule.patience
        self._ladder = Ladder(config.steps.nera, patience, notes.setdefault("ladder", {}))
        self._guard = CollapseGuard(
            config.optimizer.collapse_acceptance, notes.setdefault("guard", {})
        )

    def _beta(self, era: int) -> float:
        annealing = self._config.annealing_schedule
        rung = self._ladder.rung if annealing.dynamic else era
        return beta_of_rung(annealing, self._config.steps.nera, rung)

    def _rate(self, index: int) -> float:
        config = self._config.learning_rate
        reacting = config.schedule == "plateau" and index >= config.warmup
        rate = self._plateau.lr if reacting else learning_rate(config, index, self.total)
        return rate * _RATE_AFTER_COLLAPSE**self._guard.returns

    def start(self) -> Array:
        return settled_start(self._trainer, self._beta(0), self._own_chains, self._noise)

    def warm_up(self, chains: Chains) -> None:
        self._trainer.model.gradients(chains.x, self._beta(0), self._noise)

    def step(self, chains: Chains, index: int) -> tuple[Chains, Metrics | None]:
        steps, model = self._config.steps, self._trainer.model
        era, epoch = era_and_epoch(steps, index)
        if (beta := self._beta(era)) != self._notes.get("beta"):
            self._change_beta(beta)
        closing = (epoch + 1) % self._window == 0
        # The weights that this step's acceptance speaks for are those before its update.
        tried = model.snapshot() if closing or not index else {}
        flow = index % (steps.log * self._config.flow.every) == 0
        noise = self._noise.at(index)
        chains, metrics = self._trainer.learn(chains, beta, noise, self._rate(index), flow)

        ranks = self._trainer.ranks
        sums = ranks.sum_each({name: np.mean(metrics[name]) for name in self._means})
        found = {name: float(total) / ranks.size for name, total in sums.items()}
        for name, mean in self._means.items():
            mean.add(found[name])
        if not index and self._guard.is_best(found["loss"], found["acc"]):
            model.best = tried
            self._guard.forget_loss()  # one batch is too noisy to be the mark to beat
        if closing:
            self._close_window(index, tried, found["acc"])
        self._halves[2 * (epoch % steps.nepoch) >= steps.nepoch].add(found["loss"])
        if (epoch + 1) % steps.nepoch == 0:
            self._ladder.record(*(half.take() for half in self._halves))

        aim = self._config.loss.aim_weight
        if index + 1 == self.total and metrics.get("loss_aim", 0.0) > _AIM_MISSED * aim:
            _log.warning(
                "train: the shift has found no jump of the charge. Train for longer or from a "
                "lower beta, or leave it out with network.patch=0"
            )
        if index % steps.log:
            return chains, None
        counts = {"era": era, "epoch": epoch, "step": index, "collapses": self._guard.returns}
        return chains, ranks.gather(metrics, self.nchains) | counts

    def _change_beta(self, beta: float) -> None:
        self._notes["beta"] = beta
        self._plateau.reset()
        self._guard.forget_loss()
        for mean in self._means.values():
            mean.take()

    def _close_window(self, index: int, tried: dict[str, np.ndarray], acceptance: float) -> None:
        means, config = {name: mean.take() for name, mean in self._means.items()}, self._config
        if config.learning_rate.schedule == "plateau" and index >= config.learning_rate.warmup:
            self._plateau.record(means[config.learning_rate.monitor])
        if self._guard.is_best(means["loss"], min(means["acc"], acceptance)):
            self._trainer.model.best = tried
        elif self._guard.must_return(means["acc"]):
            self._trainer.model.return_to_best()
            _log.warning(
                "train: the acceptance fell to %.2g at step %d; "
                "back to the best weights, at half the rate",
                means["acc"],
                index,
            )
