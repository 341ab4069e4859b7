"""The optimizer and its schedule from the config, for any sampler that is trained by gradients."""

from typing import Any

import numpy as np

from l2hmc.build.simulation import Simulation
from l2hmc.configs.schema.config import Config
from l2hmc.lattice.noise import key_of
from l2hmc.training.loop import Curriculum
from l2hmc.training.weights import GradientHandling


def optimizing(setup: Simulation, seed: int | None) -> tuple[Any, ...]:
    """The arguments of `TrainedWeights` that follow the loss."""
    config, learner = setup.config, setup.framework.distributed_learner_class
    handling = GradientHandling(
        config.global_batch,
        config.learning_rate.clip_norm,
        scales_loss=config.precision == "float16",
        sent_in_half=config.compression == "fp16",
    )
    rng = np.random.default_rng(key_of((str(seed), "weights")))
    return learner, config.optimizer, handling, rng, setup.ranks


def curriculum(config: Config, collapse_acceptance: float = 0.0, aim: float = 0.0) -> Curriculum:
    schedules = (config.steps, config.annealing_schedule, config.learning_rate)
    return Curriculum(*schedules, collapse_acceptance, aim, config.flow.every)
