"""The learning rate at each optimizer step, where it is fixed in advance."""

import math

from l2hmc.configs.schema.training import LearningRate

_EXPONENTIAL_FALL = 0.01  # where no lr_final is given


def learning_rate(config: LearningRate, step: int, total: float) -> float:
    """The rate at this step. It reaches `lr_final` at the last step, or 0 just after it."""
    if step < config.warmup:
        return config.first * (step + 1) / config.warmup
    done = min((step - config.warmup) / max(total - config.warmup - bool(config.lr_final), 1), 1.0)
    if config.schedule == "exponential":
        fall = config.lr_final / config.first if config.lr_final else _EXPONENTIAL_FALL
        return config.first * fall**done
    left = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}.get(
        config.schedule, 1
    )
    return config.first * left + (config.lr_final or 0.0) * (1 - left)
