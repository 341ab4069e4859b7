"""The keys of the built-in samplers."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from l2hmc.configs.fields import (
    OPERATIONAL,
    Count,
    Fraction,
    Integer,
    NonNegative,
    Nullable,
    Positive,
    Real,
    Section,
    StepCount,
    one_of,
)

MOST_REPLICAS = 256
MOST_STOUT_STEPS = 12

IntegratorName = Annotated[str, one_of("leapfrog", "omf2", "omf4")]
Ladder = Annotated[tuple[Real, ...], Field(min_length=2, max_length=MOST_REPLICAS)]


class Hmc(Section):
    integrator: Annotated[IntegratorName | None, Nullable]
    nleapfrog: Annotated[StepCount | None, Nullable]
    jitter: Fraction
    tune_seconds: Annotated[Positive, OPERATIONAL]


class Heatbath(Section):
    overrelax: Annotated[Annotated[Integer, Field(ge=0, le=100)] | None, Nullable, OPERATIONAL]
    updates: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    thermalise: Annotated[Integer, Field(ge=0, le=10**5)]


class Tempering(Section):
    replicas: Annotated[
        Annotated[Integer, Field(ge=2, le=MOST_REPLICAS)] | None, Nullable, OPERATIONAL
    ]
    defect: Annotated[Annotated[Integer, Field(ge=1, le=16)] | None, Nullable, OPERATIONAL]
    ladder: Annotated[Ladder | None, Nullable, OPERATIONAL]
    local: Annotated[Annotated[Integer, Field(ge=2, le=10**4)] | None, Nullable, OPERATIONAL]
    cycles: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    tune_seconds: Annotated[Positive, OPERATIONAL]

    @field_validator("ladder")
    @classmethod
    def _falls_from_one(cls, ladder: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if ladder and (
            ladder[0] != 1 or ladder[-1] < 0 or any(a <= b for a, b in pairwise(ladder))
        ):
            raise ValueError("use factors that start at 1 and fall, to no less than 0")
        return ladder

    @model_validator(mode="after")
    def _has_a_rung_for_each_replica(self) -> Self:
        if self.ladder and self.replicas not in (None, len(self.ladder)):
            raise ValueError(
                f"tempering.replicas={self.replicas} contradicts the "
                f"{len(self.ladder)} factors of tempering.ladder"
            )
        return self


class BiasKeys(Section):
    move: Annotated[Annotated[str, one_of("hmc", overrelax="overrelaxation")] | None, Nullable]
    smearing: Annotated[Annotated[Integer, Field(ge=1, le=MOST_STOUT_STEPS)] | None, Nullable]
    proposals: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    cycles: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    step_size: Annotated[Positive | None, Nullable, OPERATIONAL]
    tolerance: Annotated[NonNegative, OPERATIONAL]


class LatticeDiffusion(Section):
    moves: Annotated[Integer, Field(ge=0, le=10**4)]
    nsteps: Annotated[Integer, Field(ge=1, le=1000)]
    fit_steps: Count
