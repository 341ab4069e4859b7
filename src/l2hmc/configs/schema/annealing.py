"""Beta over the eras of training: the keys, and the rule of `dynamic`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, field_serializer, model_validator

from l2hmc.configs.schema.fields import Beta, Count, Nullable
from l2hmc.configs.schema.key_group import KeyGroup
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


class DynamicBeta:
    """Beta rises after an era in which the loss fell, stays while patience lasts, and then falls.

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
