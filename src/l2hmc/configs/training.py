"""The sections of the config that steer training."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from l2hmc.configs.fields import (
    OPERATIONAL,
    Beta,
    Count,
    Fraction,
    NonNegative,
    Nullable,
    Positive,
    PositiveCount,
    Real,
    Section,
    Text,
    one_of,
)
from l2hmc.configs.parts import Blocks


class Steps(Section):
    nera: Annotated[Count, OPERATIONAL]
    nepoch: PositiveCount
    extend_last_era: PositiveCount
    therm: Count
    test: Annotated[Count, OPERATIONAL]
    log: PositiveCount
    print: Annotated[PositiveCount, OPERATIONAL]
    window: Annotated[PositiveCount | None, Nullable]

    @field_validator("extend_last_era", mode="before")
    @classmethod
    def _null_is_one(cls, value: object) -> object:
        return 1 if value is None else value

    @property
    def training(self) -> int:
        """The optimizer steps of the whole run."""
        return (self.nera - 1 + self.extend_last_era) * self.nepoch if self.nera else 0


class Annealing(Section):
    beta_init: Beta
    beta_final: Beta
    betas: Annotated[tuple[Beta, ...], Field(min_length=1, max_length=10**4)] | None
    dynamic: bool
    patience: Count


class Loss(Section):
    charge: Annotated[str, one_of("smooth", sin="sinQ")]
    charge_weight: NonNegative
    plaq_weight: NonNegative
    rmse_weight: NonNegative
    aux_weight: NonNegative
    aim_weight: NonNegative
    dh_weight: NonNegative
    use_mixed_loss: bool
    use_log_loss: Annotated[bool | None, Nullable]
    terms: Blocks

    @property
    def logarithmic(self) -> bool:
        return not self.use_mixed_loss if self.use_log_loss is None else self.use_log_loss

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        if not (self.charge_weight or self.plaq_weight or self.rmse_weight or self.terms):
            raise ValueError(
                "loss.charge_weight, loss.plaq_weight and loss.rmse_weight are all 0, so the loss "
                "rewards no movement: make one positive, or set steps.nera=0"
            )
        if self.use_mixed_loss and self.use_log_loss:
            raise ValueError("loss.use_mixed_loss and loss.use_log_loss exclude each other")
        return self


class LearningRate(Section):
    lr_init: Positive
    lr_final: Annotated[NonNegative | None, Nullable]
    warmup: Count
    schedule: Annotated[str, one_of("constant", "linear", "cosine", "exponential", "plateau")]
    clip_norm: Annotated[NonNegative | None, Nullable]
    monitor: Annotated[str, one_of("loss", "acc", "dQint", "dQsin")]
    mode: Annotated[str, one_of("auto", "min", "max")]
    patience: Count
    cooldown: Count
    factor: Annotated[Real, Field(gt=0, lt=1)]
    min_delta: NonNegative
    min_lr: NonNegative
    verbose: bool

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.schedule == "exponential" and self.lr_final == 0:
            raise ValueError(
                "an exponential decay never reaches learning_rate.lr_final=0: raise it"
            )
        if self.schedule == "plateau" and self.min_lr > self.lr_init:
            raise ValueError(f"learning_rate.min_lr={self.min_lr} exceeds lr_init: lower it")
        return self


class ParameterGroup(Section):
    match: Text
    lr_scale: NonNegative = 1.0
    weight_decay: NonNegative | None = None


class Optimizer(Section):
    name: Annotated[str, one_of("adam", "adamw", "sgd")]
    weight_decay: NonNegative
    momentum: Fraction
    groups: Annotated[tuple[ParameterGroup, ...], Field(max_length=100)]
    reference_batch: Annotated[PositiveCount | None, Nullable]
    collapse_acceptance: Fraction
