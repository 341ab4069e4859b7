"""The decisions that training takes from its own progress.

Each rule keeps its state in a plain dict, which the checkpoint stores.
"""

import logging
import math
from typing import Any

from l2hmc.configs.schema.training import LearningRate

_log = logging.getLogger(__name__)

State = dict[str, Any]
_MAX_RETURNS_IN_A_ROW = 3


class Mean:
    """The mean of the finite values that were added since it was last taken."""

    def __init__(self, state: State, name: str) -> None:
        self._sums = state.setdefault(name, [0.0, 0])

    def add(self, value: float) -> None:
        if math.isfinite(value):
            self._sums[:] = self._sums[0] + value, self._sums[1] + 1

    def take(self) -> float:
        (total, count), self._sums[:] = self._sums, (0.0, 0)
        return total / count if count else math.nan


class Plateau:
    """Lowers the learning rate when the monitored value stops improving."""

    def __init__(self, config: LearningRate, state: State) -> None:
        self._config, self._state = config, state
        rising = config.mode == "max" or (config.mode == "auto" and config.monitor != "loss")
        self._sign = -1 if rising else 1
        if not state:
            self.reset()

    def reset(self) -> None:
        self._state.update(lr=self._config.first, best=None, waited=0, cooling=0)

    @property
    def lr(self) -> float:
        return self._state["lr"]

    def record(self, monitored: float) -> None:
        config, state, value = self._config, self._state, self._sign * monitored
        if math.isnan(value):
            return
        improved = state["best"] is None or value < state["best"] - config.min_delta
        if improved:
            state["best"] = value
        state["waited"] = 0 if improved or state["cooling"] else state["waited"] + 1
        state["cooling"] = max(state["cooling"] - 1, 0)
        if state["waited"] > config.patience:
            lowered = max(state["lr"] * config.factor, config.min_lr)
            if config.verbose and lowered < state["lr"]:
                _log.info(
                    "train: %s is on a plateau; the rate falls to %.3g", config.monitor, lowered
                )
            state.update(lr=lowered, waited=0, cooling=config.cooldown)


class CollapseGuard:
    """Says which weights are the best so far, and when to return to them."""

    def __init__(self, threshold: float, state: State) -> None:
        self._threshold, self._state = threshold, state
        if not state:
            state.update(best=None, returns=0, returns_left=0)

    @property
    def returns(self) -> int:
        return self._state["returns"]

    def forget_loss(self) -> None:
        self._state["best"] = None

    def is_best(self, loss: float, acceptance: float) -> bool:
        state = self._state
        if not (self._threshold and acceptance >= self._threshold and math.isfinite(loss)):
            return False
        state["returns_left"] = _MAX_RETURNS_IN_A_ROW
        if state["best"] is not None and loss >= state["best"]:
            return False
        state["best"] = loss
        return True

    def must_return(self, acceptance: float) -> bool:
        """Whether to go back. The returns are limited, as at a higher beta they may not help."""
        if acceptance >= self._threshold or not self._state["returns_left"]:
            return False
        self._state["returns"] += 1
        self._state["returns_left"] -= 1
        return True
