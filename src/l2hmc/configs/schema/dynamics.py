"""The keys of the lattice, the trajectories and what is measured on them."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from l2hmc.configs.schema.fields import (
    ARCHITECTURE,
    PER_STAGE,
    SHARING,
    Count,
    Integer,
    Nullable,
    Positive,
    PositiveCount,
    Real,
    Sizes,
    StepCount,
    Text,
    as_list,
    one_of,
)
from l2hmc.configs.schema.key_group import KeyGroup
from l2hmc.configs.schema.samplers import LayeredIntegrator
from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS


class Dynamics(KeyGroup):
    """The lattice, and the trajectory of the learned leapfrog."""

    _key = "dynamics"
    _positional = (
        *("nchains", "group", "latvolume", "nleapfrog", "eps", "eps_hmc", "use_ncp", "verbose"),
        *("eps_fixed", "use_split_xnets", "use_separate_networks", "merge_directions"),
    )

    group: Annotated[Text, one_of(*GROUPS)]
    """The gauge group. SU2 to SU8 have the defaults of `experiment=su3`. The beta of a shipped
    preset is matched to their N."""
    latvolume: Annotated[Sizes, PER_STAGE]
    """The extents, each at least 2: `[T,X]` for U1, and `[T,X,Y,Z]` for SU(N)."""
    boundary: Annotated[str, one_of("periodic", "open")]
    """The boundary condition in time. `open` is openQCD's, through which the charge flows in and
    out. It needs T of at least 4."""
    nchains: Annotated[PositiveCount, SHARING, PER_STAGE]
    """The chains in training, of one rank and micro-batch. If nothing is trained and `nchains` is
    not given, these are the measured chains."""
    integrator: Annotated[LayeredIntegrator, ARCHITECTURE]
    """Equivariant network: the scheme that training starts from. A step has 1, 2 or 5 layers, each
    with its own learned step sizes. A large SU(N) lattice needs `omf4`."""
    nleapfrog: Annotated[StepCount, ARCHITECTURE]
    """The steps of a learned trajectory. Those of HMC are `hmc.nleapfrog`."""
    eps: Annotated[Positive | None, Nullable]
    """The step size of a learned trajectory, before training. null: 0.1 on up to 256 sites, and
    falling as the fourth root of a larger volume. In SU(N) it is multiplied by
    sqrt(8 / (N^2 - 1))."""
    eps_fixed: Annotated[bool, ARCHITECTURE]
    """Do not train the step sizes."""
    eps_hmc: Annotated[Positive | None, Nullable, PER_STAGE]
    """The step size of HMC. null: tuned."""
    merge_directions: Annotated[bool, ARCHITECTURE]
    """Run the layers forwards and then backwards. false: each chain picks one way at random."""
    use_separate_networks: Annotated[bool, ARCHITECTURE]
    """Each layer has its own weights."""
    use_split_xnets: Annotated[bool, ARCHITECTURE]
    """Dense network: one network for each of a layer's two link updates."""
    use_ncp: Annotated[bool, ARCHITECTURE]
    """Dense network in U(1): scale the links by the non-compact projection. false: only shift
    them."""
    verbose: bool
    """Record `energy` and `logdet` after each layer."""

    @model_validator(mode="after")
    def _check_volume(self) -> Self:
        if len(self.latvolume) != self.dim or min(self.latvolume) < 2:
            raise ValueError(
                f"dynamics.latvolume={list(self.latvolume)}: "
                f"{self.group} needs {self.dim} extents of at least 2, such as {[8] * self.dim}"
            )
        return self

    @property
    def dim(self) -> int:
        return GROUPS[self.group].dimensions

    @property
    def nt(self) -> int:
        return self.latvolume[0]

    @property
    def nx(self) -> int:
        return self.latvolume[1]

    @property
    def ny(self) -> int | None:
        return self.latvolume[2] if self.dim > 2 else None

    @property
    def nz(self) -> int | None:
        return self.latvolume[3] if self.dim > 3 else None

    @property
    def xshape(self) -> tuple[int, ...]:
        """The shape of the links of all chains."""
        return (self.nchains, self.dim, *self.latvolume, *GROUPS[self.group].link_shape)

    @property
    def vshape(self) -> tuple[int, ...]:
        """The shape of their momenta."""
        return (self.nchains, self.dim, *self.latvolume, *GROUPS[self.group].momentum_shape)

    @property
    def xdim(self) -> int:
        return math.prod(self.xshape[1:])


def _time(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value.lower() if isinstance(value, str) else value)
    except ValidationError:
        raise ValueError("use a number from 0 to 1000, or scales") from None


class Flow(KeyGroup):
    """SU(N): the Wilson flow, after which the charge and the energy are measured."""

    _key = "flow"

    time: Annotated[Annotated[Real, Field(ge=0, le=1000)] | Literal["scales"], WrapValidator(_time)]
    """The flow time, in lattice units. 0 skips the flow. `scales`: just beyond t0 and w0, as a
    short chain of the heat bath finds them; that time is then recorded."""
    step: Annotated[Real, Field(ge=1e-3, le=0.15)]  # the integrator is unstable beyond
    """The step size of the flow. It is shortened so that it divides the flow time."""
    every: PositiveCount
    """Flow only every Nth draw, which saves time."""


class WilsonLoops(KeyGroup):
    """The loops of `observables=[wilson_loops]`."""

    _key = "wilson_loops"

    max_r: Annotated[Annotated[Integer, Field(ge=1, le=64)] | None, Nullable]
    """The longest side in space. null: half the shortest spatial extent, and at most 12."""
    max_t: Annotated[Annotated[Integer, Field(ge=1, le=64)] | None, Nullable]
    """The longest side in time. null: half the time extent, and at most 12."""
    smearing: Annotated[Annotated[str, one_of("ape", "stout")] | None, Nullable]
    """SU(N): the smearing of the spatial links, which the potential needs. `none` or null gives
    unsmeared loops."""
    steps: Annotated[Integer, Field(ge=1, le=1000)]
    """The number of smearing steps."""
    weight: Annotated[Annotated[Real, Field(gt=0, le=1)] | None, Nullable]
    """APE's alpha of at most 2/3, or stout's rho of at most 1/6. null: 0.5 or 0.1."""
    off_axis: bool
    """SU(N): also the loops along the diagonals (1,1,0) and (1,1,1), for the potential."""

    def refuse_roughening(self, dimensions: int = 3) -> None:
        """Beyond these weights a step overshoots the shortest waves, which then grow."""
        ape, stout = Fraction(dimensions - 1, dimensions), Fraction(1, 2 * dimensions)
        most = ape if self.smearing == "ape" else stout
        if self.smearing and (self.weight or 0) > most + 1e-3:
            raise ConfigError(
                f"{self.smearing} smearing with the weight {self.weight:g} roughens the field: "
                f"use {most} or less"
            )

    def misfit(self, latvolume: tuple[int, ...]) -> str | None:
        """Why these loops do not fit into the lattice, if they do not."""
        for key, extent in (("max_r", min(latvolume[1:])), ("max_t", latvolume[0])):
            if (self[key] or 0) >= extent:
                return f"wilson_loops.{key}={self[key]} does not fit: the extent is {extent}"
        return None


class Glueballs(KeyGroup):
    """The operators of `observables=[glueballs]`."""

    _key = "glueballs"

    steps: Annotated[
        tuple[Annotated[Integer, Field(ge=0, le=1000)], ...],
        BeforeValidator(as_list),
        Field(min_length=1, max_length=16),
    ]
    """The loops are measured after each of these numbers of stout steps in space. Scale them with
    1 / a^2: the default suits a of about 0.1 to 0.17 fm."""


class SaveGauge(KeyGroup):
    """Gauge files of the measured draws, in `<sampler>/gauge`."""

    _key = "save_gauge"

    every: Count
    """Save each chain at every Nth draw. 0: never."""
    format: Annotated[
        Annotated[str, one_of("nersc", "scidac", "openqcd", ildg="lime", h5="hdf5")] | None,
        Nullable,
    ]
    """The file format. null: `nersc` for SU(N). U(1) has only `h5`, and `openqcd` needs SU(3)."""
