"""Training the model of the quarks. A step is one draw of every chain, and a new fit."""

from typing import Any, TypedDict

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.lattice.noise import Noise
from l2hmc.samplers.built_in import STEP_COLUMNS, Setup, Weights
from l2hmc.samplers.determinant import transition
from l2hmc.samplers.determinant.model import FEATURES, Model
from l2hmc.samplers.determinant.transition import ModelledQuarks, Watcher
from l2hmc.samplers.fitting import Fitting
from l2hmc.samplers.hmc.quark_sampler import quark_dynamics
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.storage.columns import Column

COLUMNS = {"misfit": Column("root mean square of the model's error", per_chain=False)}

_SPREAD = 2.0  # the expected distance of each weight from its first guess
_FIRST_JUDGED_PROPOSALS, _TOLERANCE = 100, 0.15


class LearnedModel(Weights):
    """It starts at 0, as if there were no quarks. All ranks hold the same one."""

    skipped = 0

    def __init__(self, setup: Setup) -> None:
        self._setup, self.weights, self.updates = setup, np.zeros(FEATURES), 0
        self.start_over()

    def start_over(self) -> None:
        """Forgets the proposals. The present weights become the first guess."""
        self.first_weights = self.weights
        # Sums over proposals, of products of the changes of the features and of the action.
        self.products = np.zeros((FEATURES + 1, FEATURES + 1))

    def transition(self, beta: float, watcher: Watcher | None = None) -> Transition:
        dynamics = quark_dynamics(self._setup)
        model = Model(dynamics.lattice.shape, self.weights)
        return placed(ModelledQuarks(dynamics, model, beta, watcher), dynamics.lattice)

    def fitted(self) -> np.ndarray:
        """The least-squares weights. The first guess decides what the proposals leave open."""
        matrix = self.products[:-1, :-1] + np.eye(FEATURES) / _SPREAD**2
        return np.linalg.solve(matrix, self.products[-1, :-1] + self.first_weights / _SPREAD**2)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "params/model": self.weights,
            "optimizer/first_model": self.first_weights,
            "optimizer/products": self.products,
        }

    def counters(self) -> dict[str, Any]:
        return {"updates": self.updates}

    def finish(self) -> None:
        """There is no optimizer to close."""

    def restore(self, checkpoint: Checkpoint, with_optimizer: bool) -> None:
        self.weights = checkpoint.numbers("params/model", (FEATURES,))
        self.start_over()
        if with_optimizer:
            self.updates = checkpoint.progress["updates"]
            self.first_weights = checkpoint.numbers("optimizer/first_model", (FEATURES,))
            self.products = checkpoint.numbers("optimizer/products", self.products.shape)


class Progress(TypedDict, total=False):
    """What the training remembers at its present beta. The checkpoint keeps it as JSON."""

    beta: float
    steps: int
    proposals: float  # each counted with its weight in the fit
    judged: tuple[float, list[float]] | None  # the proposals and weights when those last doubled
    change: float | None  # of the model's predictions, between the last two doublings


class ModelTraining(Fitting):
    subject = "model"
    columns = transition.COLUMNS | COLUMNS | STEP_COLUMNS

    def __init__(
        self, setup: Setup, learned: LearnedModel, config: Config, progress: Progress
    ) -> None:
        super().__init__(setup, config, progress, _TOLERANCE)
        self._learned, self._progress = learned, progress

    def warm_up(self, state: State, noise: Noise) -> None:
        self._learned.transition(self._beta(0)).step(state, self._beta(0), noise)

    def _cycle(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        seen: list[np.ndarray] = []
        if beta != self._progress.get("beta"):
            self._learned.start_over()
            self._progress.update(
                Progress(beta=beta, steps=0, proposals=0, judged=None, change=None)
            )
        moves = self._learned.transition(beta, lambda *changes: seen.append(np.c_[changes]))
        state, statistics = moves.step(state, beta, noise)
        misfit = self._learn(seen[0][np.isfinite(seen[0]).all(1)])
        return state, statistics | {"misfit": np.array(misfit)}

    def _learn(self, changes: np.ndarray) -> float:
        """A step counts in proportion to its number, as the first proposals are not typical."""
        learned, progress, ranks = self._learned, self._progress, self._setup.ranks
        sums = ranks.sum_each({"products": changes.T @ changes, "proposals": len(changes)})
        progress["steps"] += 1
        kept = 1 - 1 / progress["steps"]
        learned.products = kept * learned.products + sums["products"]
        progress["proposals"] = kept * progress["proposals"] + float(sums["proposals"])
        # Ranks on different processors could round differently.
        learned.weights = np.array(ranks.broadcast(learned.fitted().tolist()))
        learned.updates += 1

        def root_mean_square(factors: np.ndarray) -> float:
            square = max(factors @ learned.products @ factors, 0) / max(progress["proposals"], 1)
            return ranks.broadcast(float(square**0.5))

        earlier = progress["judged"]
        if progress["proposals"] >= (2 * earlier[0] if earlier else _FIRST_JUDGED_PROPOSALS):
            progress["judged"] = progress["proposals"], learned.weights.tolist()
            if earlier:
                progress["change"] = root_mean_square(np.r_[learned.weights - earlier[1], 0])
        return root_mean_square(np.r_[learned.weights, -1])
