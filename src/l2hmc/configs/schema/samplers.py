"""The keys of the built-in samplers."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from l2hmc.configs.schema.fields import (
    OPERATIONAL,
    Count,
    Fraction,
    Integer,
    NonNegative,
    Nullable,
    Positive,
    Real,
    StepCount,
    as_list,
    one_of,
)
from l2hmc.configs.schema.key_group import KeyGroup
from l2hmc.configs.schema.parts import Block

MOST_REPLICAS = 256
MOST_STOUT_STEPS = 12

LayeredIntegrator = Annotated[str, one_of("leapfrog", "omf2", "omf4")]
_Integrator = Annotated[str, one_of("leapfrog", "omf2", "force_gradient", "omf4")]
_Factors = Annotated[tuple[Real, ...], Field(min_length=2, max_length=MOST_REPLICAS)]
_Masses = Annotated[
    tuple[Annotated[Real, Field(gt=0, le=100)], ...], BeforeValidator(as_list), Field(max_length=4)
]
_InnerSteps = Annotated[
    tuple[Annotated[Integer, Field(ge=0, le=100)], ...],
    BeforeValidator(as_list),
    Field(min_length=1, max_length=5),
]
_Tolerance = Annotated[Real, Field(ge=1e-14, le=1e-2)]


class Hmc(KeyGroup):
    """Hamiltonian Monte Carlo. Its step size is `dynamics.eps_hmc`."""

    _key = "hmc"

    integrator: Annotated[_Integrator | None, Nullable]
    """The scheme of a step, with 1, 2, 3 or 5 force evaluations. null: tuned."""
    nleapfrog: Annotated[StepCount | None, Nullable]
    """The mean number of steps in a trajectory. null: tuned."""
    masses: Annotated[_Masses | None, Nullable]
    """With quarks: the rising shifts of Hasenbusch's mass splitting. `[]`: none. null: tuned."""
    inner_steps: Annotated[_InnerSteps | None, Nullable]
    """With quarks: for each of the `masses`, and then for the gauge action, the steps of its level
    in each drift of the level outside. 0 puts a mass on that outer level. null: tuned."""
    solver: Annotated[Annotated[str, one_of("cg", "bicgstab")] | None, Nullable]
    """With quarks: the solver. null: the faster."""
    tolerance: Annotated[_Tolerance | None, Nullable]
    """With quarks: the relative residue of the solves for a force. null: the largest that passes
    a test of reversibility."""
    action_tolerance: Annotated[Annotated[_Tolerance, Field(le=1e-7)] | None, Nullable]
    """The same for the action, which decides on acceptance. null: tuned."""
    twist: Annotated[Annotated[Real, Field(ge=0, le=1)] | None, Nullable]
    """With quarks: a twisted mass in the force alone, with which a trajectory can cross a zero of
    the determinant. null: tuned, and 0 if the spectrum has a stable gap."""
    jitter: Fraction
    """Each trajectory's length varies uniformly by up to this fraction."""
    tune_seconds: Annotated[Positive, OPERATIONAL]
    """The most time for tuning the trajectory length. Tuning the step size takes about as long
    again. For HMC it is an estimate of the work, so that a seed gives one choice. It is also the
    time for tuning the heat bath, and for trying it before the bias."""

    @field_validator("masses")
    @classmethod
    def _rise(cls, masses: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if any(a >= b for a, b in pairwise(masses or ())):
            raise ValueError("use masses that rise")
        return masses

    @model_validator(mode="after")
    def _has_steps_for_each_level(self) -> Self:
        if (steps := self.inner_steps) is None:
            return self
        if not steps[-1] or (self.masses is not None and len(steps) != len(self.masses) + 1):
            raise ValueError(
                f"hmc.inner_steps={list(steps)} needs a number for each of hmc.masses, and then "
                "at least 1 for the gauge action"
            )
        return self


class Heatbath(KeyGroup):
    """The heat bath with overrelaxation. What the tuner chooses is recorded in the config."""

    _key = "heatbath"

    overrelax: Annotated[Annotated[Integer, Field(ge=0, le=100)] | None, Nullable, OPERATIONAL]
    """The overrelaxation sweeps after each heat-bath sweep. null: tuned."""
    updates: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    """The number of such updates in a draw. null: as many as give the most effective samples a
    second."""
    thermalise: Annotated[Integer, Field(ge=0, le=10**5)]
    """Updates of 1 + 4 sweeps that follow a hot or cold start of any sampler."""


class Tempering(KeyGroup):
    """Parallel tempering on a defect in the boundary conditions. It needs none of these keys.
    What the tuner chooses is recorded in the config."""

    _key = "tempering"

    replicas: Annotated[
        Annotated[Integer, Field(ge=2, le=MOST_REPLICAS)] | None, Nullable, OPERATIONAL
    ]
    """The replicas of each chain. null: tuned."""
    defect: Annotated[Annotated[Integer, Field(ge=1, le=16)] | None, Nullable, OPERATIONAL]
    """The defect's side in sites, at most the shortest spatial extent. null: tuned."""
    ladder: Annotated[_Factors | None, Nullable, OPERATIONAL]
    """The factor of each rung, falling from 1 to no less than 0. It sets `replicas`. null:
    tuned."""
    local: Annotated[Annotated[Integer, Field(ge=2, le=10**4)] | None, Nullable, OPERATIONAL]
    """The rounds of a block sweep and swaps in a cycle. null: tuned."""
    cycles: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    """The cycles in a draw. null: enough to keep measuring under a fifth of the time."""
    tune_seconds: Annotated[Positive, OPERATIONAL]
    """About the most time for choosing the ladder, the side and `local`. A large lattice needs
    more."""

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


class BiasKeys(KeyGroup):
    """The learned bias of `network=bias`. It needs none of these keys. `steps.nera` and
    `steps.nepoch` are the most that its training may take, in cycles. It has no layers, loss or
    optimizer."""

    _key = "bias"

    coordinate: Block | None
    """A module of your own in the place of the lump height: a block with a `_target_`. It implies
    `network=bias`, and has no `local` move."""
    move: Annotated[
        Annotated[str, one_of("hmc", "local", overrelax="overrelaxation")] | None, Nullable
    ]
    """The biased move: `local`, `overrelax` or `hmc`. null: the first two if the heat bath serves
    the theory, and of those the one that the weights were trained for, or else `local` from 6,000
    sites on."""
    smearing: Annotated[Annotated[Integer, Field(ge=1, le=MOST_STOUT_STEPS)] | None, Nullable]
    """The number of stout steps that training uses. null: found."""
    proposals: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    """The biased moves in a cycle. null: 8 of `local`, 16 of `overrelax`, and 1 of `hmc`, or 4
    with quarks."""
    sweeps: Annotated[Annotated[Integer, Field(ge=1, le=100)] | None, Nullable, OPERATIONAL]
    """The sweeps of the whole lattice in a move. null: chosen by the work of the smearing."""
    local: Annotated[Annotated[Integer, Field(ge=1, le=10**5)] | None, Nullable, OPERATIONAL]
    """The sweeps around one lump in a `local` move. null: twice the work of the rest."""
    cycles: Annotated[Annotated[Integer, Field(ge=1, le=10**4)] | None, Nullable, OPERATIONAL]
    """The cycles in a draw. null: enough to keep measuring under a fifth of the time; that number
    is then recorded."""
    step_size: Annotated[Positive | None, Nullable, OPERATIONAL]
    """The step size of `bias.move=hmc`. null: tuned."""
    tolerance: Annotated[NonNegative, OPERATIONAL]
    """Training ends once the potential moves by less than this. 0: it runs all its steps."""


class LatticeDiffusion(KeyGroup):
    """U(1): proposals from a diffusion model, on a lattice of at most 1024 sites."""

    _key = "diffusion"

    moves: Annotated[Integer, Field(ge=0, le=10**4)]
    """The proposals after each measured trajectory."""
    nsteps: Annotated[Integer, Field(ge=1, le=1000)]
    """The denoising steps of a proposal."""
    fit_steps: Count
    """The optimizer steps that fit the model."""
