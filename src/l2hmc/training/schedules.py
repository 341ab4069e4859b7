"""Beta and the learning rate at each optimizer step."""

import math

from l2hmc.configs.schema import Annealing, LearningRate, Steps


def era_and_epoch(steps: Steps, step: int) -> tuple[int, int]:
    era = min(step // steps.nepoch, steps.nera - 1)
    return era, step - era * steps.nepoch


def beta_of_era(annealing: Annealing, nera: int, era: int) -> float:
    """Linear over the eras. The last era, and so a single one, is at `beta_final`."""
    if era >= nera - 1:
        return annealing.beta_final
    return annealing.beta_init + (annealing.beta_final - annealing.beta_init) * era / (nera - 1)


def learning_rate(config: LearningRate, step: int, total: float) -> float:
    if step < config.warmup:
        return config.lr_init * (step + 1) / config.warmup
    done = min((step - config.warmup) / max(total - config.warmup, 1), 1.0)
    decay = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return config.lr_init * decay[config.schedule]
