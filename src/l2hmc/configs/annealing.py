"""Beta over the eras of training: the keys, and the rule of `dynamic`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, field_serializer, model_validator

from l2hmc.configs.fields import Beta, Count, Nullable
from l2hmc.configs.group import KeyGroup
from l2hmc.errors import ConfigError

_MOST_BETAS = 10**4


@dataclass
class _Eras:
    count: int | None = field(default=None, compare=False)  # of the config, or of the last `setup`
    betas_from_setup: bool = field(default=False, compare=False)  # so they are no setting


class Annealing(KeyGroup):
    """Beta during training. It rises in equal steps from era to era."""

    _key = "annealing_schedule"
    _positional = ("beta_init", "beta_final", "dynamic")
    _eras: _Eras = PrivateAttr(default_factory=_Eras)

    beta_init: Beta
    """The beta of the first era. If nothing is trained and no other beta is given, the run measures
    at this one."""
    beta_final: Annotated[Beta, Nullable]
    """The beta of the last era and of all measurements. null: `beta_init`."""
    betas: Annotated[tuple[Beta, ...], Field(min_length=1, max_length=_MOST_BETAS)] | None
    """One beta an era, in place of equal steps. It sets `steps.nera`, `beta_init` and
    `beta_final`."""
    dynamic: bool
    """Raise beta only after an era whose second half had a lower loss than its first. Training
    may then end below `beta_final`."""
    patience: Count
    """With `dynamic`: the eras without improvement to hold beta for, before it is lowered."""

    @classmethod
    def _implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        if isinstance(betas := given.get("betas"), list) and betas:
            return {"beta_init": betas[0], "beta_final": betas[-1]}
        return {"beta_final": None} if "beta_init" in given else {}

    @model_validator(mode="before")
    @classmethod
    def _fill_end(cls, tree: Any) -> Any:
        if isinstance(tree, dict) and tree.get("beta_final") is None:
            return tree | {"beta_final": tree.get("beta_init")}
        return tree

    @property
    def given_betas(self) -> tuple[float, ...] | None:
        return None if self._eras.betas_from_setup else self.betas

    @field_serializer("betas")
    def _only_given_betas(self, _betas: Any) -> tuple[float, ...] | None:
        return self.given_betas

    def beta_of_rung(self, nera: int, rung: int) -> float:
        """The ladder has a rung for each era. The last, and so a single one, is `beta_final`."""
        if rung >= nera - 1:
            return self.beta_final
        if betas := self.given_betas:
            return betas[rung]
        return self.beta_init + (self.beta_final - self.beta_init) * rung / (nera - 1)

    def setup(self, nera: int | None = None, nepoch: int | None = None) -> dict[str, float]:
        """The beta of each era, by its number. They are also left in `betas`.

        `nera` defaults to that of the config. Beta is constant in an era, however long that is.
        """
        given = self.given_betas
        nera = nera or (len(given) if given else self._eras.count)
        if not nera or not 0 < nera <= _MOST_BETAS or (given and nera != len(given)):
            wanted = f"the {len(given)} eras of betas" if given else f"1 to {_MOST_BETAS} eras"
            raise ConfigError(f"setup(nera={nera}): give {wanted}")
        betas = tuple(self.beta_of_rung(nera, rung) for rung in range(nera))
        vars(self)["betas"], self._eras = betas, _Eras(nera, not given)
        return {str(era): beta for era, beta in enumerate(betas)}

    def update(
        self, beta_init: float | None = None, beta_final: float | None = None, **others: Any
    ) -> Self:
        """Changes the given fields in place, and returns this schedule."""
        ends = {"beta_init": beta_init, "beta_final": beta_final}
        changes = others | {name: beta for name, beta in ends.items() if beta is not None}
        laid_out = self._eras.betas_from_setup
        self._become(self._updated(self._implied(others) | changes))
        self._eras = _Eras(self._eras.count)
        if laid_out:
            self.setup()
        return self


class Ladder:
    """Climbs after an era in which the loss fell, holds while patience lasts, then retreats.

    Its state is in a plain dict, which the checkpoint stores.
    """

    def __init__(self, rungs: int, patience: int, state: dict[str, Any]) -> None:
        self._rungs, self._patience, self._state = rungs, patience, state
        state.setdefault("rung", 0)
        state.setdefault("waited", 0)

    @property
    def rung(self) -> int:
        return self._state["rung"]

    def record(self, first_half: float, second_half: float) -> None:
        """Compares the losses of an era's two halves. Losses at different betas do not compare."""
        state, improved = self._state, second_half < first_half
        state["waited"] += 1
        if improved or state["waited"] > self._patience:
            rung = state["rung"] + (1 if improved else -1)
            state.update(rung=min(max(rung, 0), self._rungs - 1), waited=0)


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
        self._ladder = Ladder(len(self._betas), self.patience, self._state)
        self._losses: list[float] = []

    def start_epoch(self, era: int, beta: float) -> None:
        """Begins an era on the rung nearest to this beta."""
        distances = [abs(rung - float(beta)) for rung in self._betas]
        if distances[self._ladder.rung] > min(distances):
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
        self._ladder.record(first - self.min_delta, second)
        self._losses = []
        return self._betas[self._ladder.rung]
