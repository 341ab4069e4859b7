"""The typed configuration. Its defaults are in conf/config.yaml."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from l2hmc.configs.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Nullable,
    Positive,
    PositiveCount,
    Real,
    Section,
    Sizes,
    StepCount,
    Text,
    fold,
    one_of,
)
from l2hmc.configs.tracking import Wandb
from l2hmc.configs.training import Annealing, Block, Blocks, LearningRate, Loss, Optimizer


class GroupFacts(NamedTuple):
    dimensions: int
    precision: str  # the default
    starts: tuple[str, ...]  # the first is the default
    gauge_formats: tuple[str, ...]  # the first is the default
    patch: int  # the default
    idle_keys: tuple[str, ...]


GROUPS = {
    "U1": GroupFacts(
        2, "float32", ("exact", "hot", "cold"), ("h5",), 16, ("c1", "flow", "kernels")
    ),
    "SU3": GroupFacts(
        4,
        "float64",
        ("cold", "hot"),
        ("nersc", "ildg", "h5"),
        0,
        ("dynamics.use_ncp", "net_weights.x.s", "winding", "compare_winding", "diffusion"),
    ),
}

# A half-learned shift is worse than none, and so is one with no room for a unit of charge.
_FEWEST_SHIFT_STEPS, _FEWEST_SHIFT_SITES = 200, 64

IntegratorName = Annotated[str, one_of("leapfrog", "omf2", "omf4")]


class Steps(Section):
    nera: Count
    nepoch: PositiveCount
    extend_last_era: PositiveCount
    therm: Count
    test: Count
    log: PositiveCount
    print: PositiveCount
    window: Annotated[PositiveCount | None, Nullable]

    @field_validator("extend_last_era", mode="before")
    @classmethod
    def _null_is_one(cls, value: object) -> object:
        return 1 if value is None else value

    @property
    def training(self) -> int:
        """The optimizer steps of the whole run."""
        return (self.nera - 1 + self.extend_last_era) * self.nepoch if self.nera else 0


class Dynamics(Section):
    group: Annotated[str, one_of(*GROUPS)]
    latvolume: Sizes
    nchains: PositiveCount
    integrator: IntegratorName
    nleapfrog: StepCount
    eps: Positive
    eps_fixed: bool
    eps_hmc: Annotated[Positive | None, Nullable]
    merge_directions: bool
    use_separate_networks: bool
    use_split_xnets: bool
    use_ncp: bool
    verbose: bool

    @model_validator(mode="after")
    def _check_volume(self) -> Self:
        dimensions = GROUPS[self.group].dimensions
        if len(self.latvolume) != dimensions or min(self.latvolume) < 2:
            raise ValueError(
                f"dynamics.latvolume={list(self.latvolume)}: "
                f"{self.group} needs {dimensions} extents of at least 2, such as {[8] * dimensions}"
            )
        return self


class Hmc(Section):
    integrator: Annotated[IntegratorName | None, Nullable]
    nleapfrog: Annotated[StepCount | None, Nullable]
    jitter: Fraction
    tune_seconds: Positive


class Flow(Section):
    time: Annotated[Real, Field(ge=0, le=1000)]
    step: Annotated[Real, Field(ge=1e-3, le=0.15)]  # the integrator is unstable beyond
    every: PositiveCount


class LatticeDiffusion(Section):
    moves: Annotated[Integer, Field(ge=0, le=10**4)]
    nsteps: Annotated[Integer, Field(ge=1, le=1000)]
    fit_steps: Count


class SaveGauge(Section):
    every: Count
    format: Annotated[Annotated[str, one_of("nersc", ildg="lime", h5="hdf5")] | None, Nullable]


class Network(Section):
    kind: Annotated[str, one_of("equivariant", "dense", "custom")]
    custom: Block | None
    patch: Annotated[Annotated[Integer, Field(ge=0, le=1024)] | None, Nullable]
    basis_size: Annotated[Integer, Field(ge=1, le=12)]
    units: Annotated[Sizes, Field(min_length=1)]
    activation_fn: Annotated[str, one_of("relu", "leaky_relu", "elu", "tanh", "gelu", swish="silu")]
    dropout_prob: Fraction
    use_batch_norm: bool

    @model_validator(mode="before")
    @classmethod
    def _name_custom(cls, tree: Any) -> Any:
        if not isinstance(tree, dict) or not (tree.get("custom") or tree.get("kind") == "custom"):
            return tree
        if not tree.get("custom"):
            raise ValueError("network.kind=custom needs network.custom, a block with a _target_")
        return tree | {"kind": "custom"}

    @field_validator("patch")
    @classmethod
    def _holds_a_link(cls, patch: int | None) -> int | None:
        if patch == 1:
            raise ValueError("use 0 for no shift, or at least 2")
        return patch

    @property
    def tied_to_volume(self) -> bool:
        return self.kind != "equivariant"


class Conv(Section):
    filters: Sizes
    sizes: Sizes
    pool: Sizes

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.filters) == len(self.sizes) == len(self.pool):
            raise ValueError(
                f"conv.filters={list(self.filters)}, conv.sizes={list(self.sizes)} and "
                f"conv.pool={list(self.pool)} need one entry each for every convolution"
            )
        return self


class HeadWeights(Section):
    s: Real
    t: Real
    q: Real


class NetWeights(Section):
    x: HeadWeights
    v: HeadWeights


class Config(Section):
    format: Literal[1]
    name: Text | None
    outdir: Annotated[Text | None, Nullable]
    load: Annotated[Text | None, Nullable]
    save: bool
    restore: bool
    checkpoint_seconds: NonNegative

    framework: Annotated[str, one_of(pytorch="torch pt p", tensorflow="tf tflow t")]
    precision: Annotated[
        str,
        one_of(
            float64="fp64 64 double",
            float32="fp32 32 single",
            float16="fp16 16 half",
            bfloat16="bf16 b16 bhalf",
        ),
    ]
    compile: bool
    kernels: bool
    threads: Annotated[Annotated[Integer, Field(ge=1, le=4096)] | None, Nullable]
    device: Annotated[Text | None, Nullable]
    seed: Annotated[Annotated[Integer, Field(ge=0, lt=2**64)] | None, Nullable]
    rng: Annotated[str, one_of("native", "portable")]

    backend: Annotated[
        Annotated[str, one_of("DDP", "mpi", horovod="hvd hv h", deepspeed="ds")] | None, Nullable
    ]
    ranks: Annotated[Annotated[Integer, Field(ge=1, le=10**6)] | None, Nullable]
    port: Annotated[Annotated[Integer, Field(ge=1, le=65535)] | None, Nullable]
    compression: Annotated[str, one_of(none="false", fp16="float16 half 16 true")]
    ds_config_path: Annotated[Text | None, Nullable]

    start: Annotated[Text, Field(min_length=1)]
    c1: Annotated[Real, Field(ge=-10, lt=0.125)]
    nchains: Annotated[PositiveCount | None, Nullable]
    winding: Annotated[Integer, Field(ge=0, le=10**4)]
    compare_winding: bool

    gradient_accumulation_steps: StepCount
    stages: Annotated[tuple[dict[str, Any], ...], Field(max_length=99)]
    callbacks: Blocks

    profile: bool
    print_config: bool
    ignore_warnings: bool
    debug_mode: bool
    width: Annotated[Annotated[Integer, Field(ge=40, le=1000)] | None, Nullable]

    use_wandb: bool
    init_wandb: Annotated[bool | None, Nullable]
    init_aim: bool
    aim_repo: Annotated[Text | None, Nullable]
    use_tb: bool
    tracker_timeout: Annotated[Real, Field(gt=0, le=10**5)]
    wandb: Wandb

    steps: Steps
    annealing_schedule: Annealing
    dynamics: Dynamics
    hmc: Hmc
    flow: Flow
    diffusion: LatticeDiffusion
    save_gauge: SaveGauge
    network: Network
    conv: Conv
    net_weights: NetWeights
    loss: Loss
    learning_rate: LearningRate
    optimizer: Optimizer

    @model_validator(mode="before")
    @classmethod
    def _fill_from_group(cls, tree: dict) -> dict:
        """`precision` and `start` default to what suits the group."""
        dynamics = tree.get("dynamics")
        name = fold(str(dynamics.get("group"))).upper() if isinstance(dynamics, dict) else ""
        facts = GROUPS.get(name, GROUPS["U1"])
        suited = {"precision": facts.precision, "start": facts.starts[0]}
        return tree | {key: value for key, value in suited.items() if tree.get(key) is None}

    @field_validator("start")
    @classmethod
    def _fold_named_start(cls, start: str) -> str:
        return start.lower() if start.lower() in GROUPS["U1"].starts else start

    @model_validator(mode="after")
    def _check_against_group(self) -> Self:
        group, facts = self.dynamics.group, GROUPS[self.dynamics.group]
        if self.start in GROUPS["U1"].starts and self.start not in facts.starts:
            raise ValueError(f"start={self.start}: {group} has {' and '.join(facts.starts)}")
        if chosen := self.save_gauge.format:
            if chosen not in facts.gauge_formats:
                formats = " or ".join(facts.gauge_formats)
                raise ValueError(f"save_gauge.format={chosen}: {group} is saved only as {formats}")
            if not self.save_gauge.every:
                raise ValueError(f"save_gauge.format={chosen} has no effect: set save_gauge.every")
        return self

    @property
    def patch(self) -> int:
        """The side of the learned shift; 0 if there is none."""
        if self.network.kind != "equivariant":
            return 0
        if self.network.patch is not None:
            return self.network.patch
        roomy = math.prod(self.dynamics.latvolume) >= _FEWEST_SHIFT_SITES
        learnable = roomy and self.steps.training >= _FEWEST_SHIFT_STEPS
        return GROUPS[self.dynamics.group].patch if learnable else 0

    @property
    def aims(self) -> bool:
        return bool(self.patch and self.loss.aim_weight)

    @property
    def can_wind(self) -> bool:
        return "winding" not in GROUPS[self.dynamics.group].idle_keys

    def measured(self, trained: bool = False) -> list[str]:
        """The stages of a run that follow its training."""
        if not (trained or self.load or self.steps.nera):
            return ["hmc"] if self.steps.test else []
        reference = ["winding"] * (self.compare_winding and self.can_wind and not self.winding)
        return ["eval", "hmc", *reference] if self.steps.test else []

    @property
    def needs_settling(self) -> bool:
        """Whether the chains start far from equilibrium."""
        return self.start in ("hot", "cold")

    @property
    def eval_chains(self) -> int:
        """Of all ranks together."""
        return self.nchains or self.dynamics.nchains * (self.ranks or 1)

    @property
    def rank_eval_chains(self) -> int:
        """The most that one rank has."""
        return -(-self.eval_chains // (self.ranks or 1))

    @property
    def global_batch(self) -> int:
        return (self.ranks or 1) * self.dynamics.nchains * self.gradient_accumulation_steps

    @property
    def half(self) -> str | None:
        """The type of the networks' products, if it is not that of the fields."""
        return self.precision if self.precision.endswith("16") else None

    @property
    def dtype(self) -> str:
        return "float32" if self.half else self.precision
