"""The learned model of the determinant as a sampler. The model stays as it is while that runs."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from l2hmc.analysis.findings import Finding, within
from l2hmc.configs.schema.config import Config
from l2hmc.samplers.built_in import Learned, Setup, Training
from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.determinant import training, transition
from l2hmc.samplers.determinant.model import FEATURES, Model
from l2hmc.samplers.determinant.training import LearnedModel, ModelTraining
from l2hmc.samplers.protocol import Context, Transition

_STEP = 1e-5  # of the finite differences
_COPIES = 12  # the proposal, and fields in float64 for the model


class DeterminantSampler(Learned[tuple]):
    settings_type = tuple
    columns = transition.COLUMNS | training.COLUMNS
    ends_early = True
    why_cpu = "the exact determinant runs on the CPU"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert isinstance(setup.learned, LearnedModel)
        self.learned = setup.learned

    @classmethod
    def first_weights(cls, setup: Setup, seed: int | None) -> LearnedModel:
        setup.hops(1)  # refuses a lattice that is too large for the determinant
        return LearnedModel(setup)

    def training(self, config: Config, notes: Any) -> Training:
        return ModelTraining(self.setup, self.learned, config, notes)

    def transition(self, settings: tuple, context: Context) -> Transition:
        return Sequence(self.learned.transition(context.beta), self.setup.moves(context.beta))

    def checks(self, on_a_small_lattice: Self) -> Iterator[Finding]:
        """A new model is 0, so this one has random weights."""
        lattice, rng = self.setup.lattice, self.setup.noise.generator("check", "model")
        model = Model(lattice.shape, rng.normal(size=FEATURES))
        x, v = rng.normal(size=(2, 2, *lattice.link_shape)) / 4
        ahead, behind = (model.value(x + step * v) for step in (_STEP, -_STEP))
        force = model.gradient(x)
        miss = np.sum(force * v, (1, 2, 3)) - (ahead - behind) / (2 * _STEP)
        yield within(
            "model: force against finite differences", [miss / np.linalg.norm(force)], 1e-6
        )

    @classmethod
    def copies(cls, config: Config) -> float:
        return _COPIES

    @classmethod
    def doubts(cls, config: Config) -> Iterator[str]:
        if config.trains:
            yield "the training of the model ends once it has converged"

    @classmethod
    def remedy(cls, stage: Any) -> str | None:
        if "trajectory_acc" not in stage.get("tabled", ()):
            return None
        return "Train it at this beta and volume, or use samplers=[winding]."
