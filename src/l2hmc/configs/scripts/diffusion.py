"""The settings of `l2hmc.diffusion.sample`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from l2hmc.configs.schema.base import BaseConfig
from l2hmc.configs.schema.fields import (
    Count,
    Integer,
    NonNegative,
    Positive,
    PositiveCount,
    Real,
    Section,
    Sizes,
)
from l2hmc.configs.schema.problems import validate_section
from l2hmc.errors import ConfigError

_Variance = Annotated[Real, Field(ge=1e-6, le=0.99)]


class _Numbers(Section):
    dim: Annotated[Integer, Field(ge=1, le=10**4)]
    train_iters: Annotated[Integer, Field(ge=0, le=10**4)]
    samples_per_retrain: PositiveCount
    nsteps: Annotated[Integer, Field(ge=1, le=100)]
    sigma: Positive
    diffusion_prob: Annotated[Real, Field(ge=0, le=1)]
    bins: Annotated[Integer, Field(ge=1, le=1000)]
    beta_1: _Variance
    beta_2: _Variance
    noise_width: NonNegative
    plot_initial: bool
    nchains: PositiveCount
    draws: PositiveCount | None
    fit_steps: Count
    units: Annotated[Sizes, Field(min_length=1)]
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] | None


@dataclass(frozen=True, eq=False)
class DiffusionConfig(BaseConfig):
    """docs/diffusion.md explains each field."""

    log_likelihood_fn: Callable[[Any], Any]
    dim: int
    low_bound: Any
    high_bound: Any
    initial_samples: Any = None
    train_iters: int = 4
    samples_per_retrain: int = 500
    outdir: str | os.PathLike[str] | None = None
    nsteps: int = 20
    sigma: float = 0.3
    diffusion_prob: float = 0.5
    bins: int = 20
    beta_1: float = 0.005
    beta_2: float = 0.4
    noise_width: float = 0.01
    plot_initial: bool = False
    nchains: int = 64
    draws: int | None = None
    fit_steps: int = 600
    units: tuple[int, ...] = (64, 64, 64)
    seed: int | None = None

    def __post_init__(self) -> None:
        given = {name: getattr(self, name) for name in _Numbers.model_fields}
        for name, value in validate_section(_Numbers, "DiffusionConfig", given):
            object.__setattr__(self, name, value)
        if not callable(self.log_likelihood_fn):
            raise ConfigError("log_likelihood_fn must be a function from [n, dim] to [n]")
        if self.plot_initial and (self.outdir is None or not self.train_iters):
            raise ConfigError("plot_initial=True has no effect without an outdir and train_iters")
