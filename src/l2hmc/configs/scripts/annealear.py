"""Dynamic annealing for a script's own training loop."""

import math
from collections.abc import Sequence
from statistics import fmean

from l2hmc.configs.schema.annealing import Annealing, DynamicBeta


class Annealear:
    """The rule of `annealing_schedule.dynamic`, for a training loop of your own.

    Its rungs are those of `schedule.setup`. A loss must fall by more than `min_delta` to count.
    """

    def __init__(
        self, schedule: Annealing, patience: int | None = None, min_delta: float | None = None
    ) -> None:
        self.schedule, self.min_delta = schedule, min_delta or 0.0
        self.patience = schedule.patience if patience is None else patience
        self._betas, self._state = list(schedule.setup().values()), dict[str, int]()
        self._rule = DynamicBeta(len(self._betas), self.patience, self._state)
        self._losses: list[float] = []

    def start_epoch(self, era: int, beta: float) -> None:
        """Begins an era on the rung nearest to this beta."""
        distances = [abs(rung - float(beta)) for rung in self._betas]
        if distances[self._rule.rung] > min(distances):
            self._state.update(rung=distances.index(min(distances)), waited=0)
        self._losses = []

    def update(self, loss: float) -> None:
        """Records the loss of one step."""
        self._losses.append(float(loss))

    def end_epoch(self, losses: Sequence[float] | None = None) -> float:
        """The beta of the next era, from these losses or else from those of `update`."""
        found = self._losses if losses is None or not len(losses) else list(map(float, losses))
        middle = math.ceil(len(found) / 2)
        first, second = (
            fmean([loss for loss in half if math.isfinite(loss)] or [math.nan])
            for half in (found[:middle], found[middle:])
        )
        self._rule.record(first - self.min_delta, second)
        self._losses = []
        return self._betas[self._rule.rung]
