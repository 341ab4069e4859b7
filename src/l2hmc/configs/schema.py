"""The typed configuration. Its defaults are in conf/config.yaml."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from l2hmc.configs.fields import (
    ARCHITECTURE,
    OPERATIONAL,
    PER_STAGE,
    SHARING,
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
from l2hmc.configs.parts import ActionTerms, Block, Blocks, Samplers, sampler_name
from l2hmc.configs.samplers import (
    BiasKeys,
    Heatbath,
    Hmc,
    IntegratorName,
    LatticeDiffusion,
    Tempering,
)
from l2hmc.configs.tracking import Wandb
from l2hmc.configs.training import Annealing, LearningRate, Loss, Optimizer, Steps


class GroupFacts(NamedTuple):
    dimensions: int
    link_reals: int  # the real numbers that hold one link
    precision: str  # the default
    starts: tuple[str, ...]  # the first is the default
    gauge_formats: tuple[str, ...]  # the first is the default
    patch: int  # the default
    idle_keys: tuple[str, ...]


GROUPS = {
    "U1": GroupFacts(
        2, 1, "float32", ("exact", "hot", "cold"), ("h5",), 16, ("c1", "flow", "kernels")
    ),
    "SU3": GroupFacts(
        4,
        18,
        "float64",
        ("cold", "hot"),
        ("nersc", "ildg", "h5"),
        0,
        ("dynamics.use_ncp", "net_weights.x.s", "winding", "compare_winding", "diffusion"),
    ),
}

# A half-learned shift is worse than none, and so is one with no room for a unit of charge.
_FEWEST_SHIFT_STEPS, _FEWEST_SHIFT_SITES = 200, 64


class Dynamics(Section):
    group: Annotated[str, one_of(*GROUPS)]
    latvolume: Annotated[Sizes, PER_STAGE]
    nchains: Annotated[PositiveCount, SHARING, PER_STAGE]
    integrator: Annotated[IntegratorName, ARCHITECTURE]
    nleapfrog: Annotated[StepCount, ARCHITECTURE]
    eps: Positive
    eps_fixed: Annotated[bool, ARCHITECTURE]
    eps_hmc: Annotated[Positive | None, Nullable, PER_STAGE]
    merge_directions: Annotated[bool, ARCHITECTURE]
    use_separate_networks: Annotated[bool, ARCHITECTURE]
    use_split_xnets: Annotated[bool, ARCHITECTURE]
    use_ncp: Annotated[bool, ARCHITECTURE]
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


class Flow(Section):
    time: Annotated[Real, Field(ge=0, le=1000)]
    step: Annotated[Real, Field(ge=1e-3, le=0.15)]  # the integrator is unstable beyond
    every: PositiveCount


class SaveGauge(Section):
    every: Count
    format: Annotated[Annotated[str, one_of("nersc", ildg="lime", h5="hdf5")] | None, Nullable]


class Network(Section):
    kind: Annotated[str, one_of("equivariant", "dense", "custom", "bias")]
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
        return self.kind in ("dense", "custom")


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
    format: Annotated[Literal[1], OPERATIONAL]
    name: Annotated[Text | None, OPERATIONAL]
    outdir: Annotated[Text | None, Nullable, OPERATIONAL]
    load: Annotated[Text | None, Nullable]
    save: bool
    restore: Annotated[bool, OPERATIONAL]
    checkpoint_seconds: Annotated[NonNegative, OPERATIONAL]

    framework: Annotated[str, one_of(pytorch="torch pt p", tensorflow="tf tflow t"), OPERATIONAL]
    precision: Annotated[
        str,
        one_of(
            float64="fp64 64 double",
            float32="fp32 32 single",
            float16="fp16 16 half",
            bfloat16="bf16 b16 bhalf",
        ),
    ]
    compile: Annotated[bool, OPERATIONAL]
    kernels: Annotated[bool, OPERATIONAL]
    threads: Annotated[Annotated[Integer, Field(ge=1, le=4096)] | None, Nullable, OPERATIONAL]
    device: Annotated[Text | None, Nullable, OPERATIONAL]
    seed: Annotated[Annotated[Integer, Field(ge=0, lt=2**64)] | None, Nullable]
    rng: Annotated[str, one_of("native", "portable")]

    backend: Annotated[
        Annotated[str, one_of("DDP", "mpi", horovod="hvd hv h", deepspeed="ds")] | None,
        Nullable,
        OPERATIONAL,
    ]
    ranks: Annotated[Annotated[Integer, Field(ge=1, le=10**6)] | None, Nullable, SHARING]
    port: Annotated[Annotated[Integer, Field(ge=1, le=65535)] | None, Nullable, OPERATIONAL]
    compression: Annotated[str, one_of(none="false", fp16="float16 half 16 true"), OPERATIONAL]
    ds_config_path: Annotated[Text | None, Nullable, OPERATIONAL]

    start: Annotated[Text, Field(min_length=1), PER_STAGE]
    c1: Annotated[Real, Field(ge=-10, lt=0.125)]
    nchains: Annotated[PositiveCount | None, Nullable, SHARING, PER_STAGE]
    winding: Annotated[Integer, Field(ge=0, le=10**4), PER_STAGE]
    compare_winding: Annotated[bool, OPERATIONAL, PER_STAGE]
    samplers: Annotated[Samplers, OPERATIONAL, PER_STAGE]
    observables: Annotated[Blocks, PER_STAGE]
    action_terms: ActionTerms

    gradient_accumulation_steps: Annotated[StepCount, SHARING, PER_STAGE]
    stages: Annotated[tuple[dict[str, Any], ...], Field(max_length=99)]
    callbacks: Annotated[Blocks, OPERATIONAL, PER_STAGE]

    profile: Annotated[bool, OPERATIONAL]
    print_config: Annotated[bool, OPERATIONAL]
    ignore_warnings: Annotated[bool, OPERATIONAL]
    debug_mode: Annotated[bool, OPERATIONAL]
    width: Annotated[Annotated[Integer, Field(ge=40, le=1000)] | None, Nullable, OPERATIONAL]

    use_wandb: Annotated[bool, OPERATIONAL]
    init_wandb: Annotated[bool | None, Nullable, OPERATIONAL]
    init_aim: Annotated[bool, OPERATIONAL]
    aim_repo: Annotated[Text | None, Nullable, OPERATIONAL]
    use_tb: Annotated[bool, OPERATIONAL]
    tracker_timeout: Annotated[Real, Field(gt=0, le=10**5), OPERATIONAL]
    wandb: Annotated[Wandb, OPERATIONAL]

    steps: Annotated[Steps, PER_STAGE]
    annealing_schedule: Annotated[Annealing, PER_STAGE]
    dynamics: Dynamics
    hmc: Annotated[Hmc, PER_STAGE]
    heatbath: Annotated[Heatbath, PER_STAGE]
    tempering: Annotated[Tempering, PER_STAGE]
    bias: Annotated[BiasKeys, PER_STAGE]
    flow: Annotated[Flow, PER_STAGE]
    diffusion: Annotated[LatticeDiffusion, PER_STAGE]
    save_gauge: Annotated[SaveGauge, PER_STAGE]
    network: Annotated[Network, ARCHITECTURE]
    conv: Annotated[Conv, ARCHITECTURE]
    net_weights: Annotated[NetWeights, ARCHITECTURE]
    loss: Annotated[Loss, PER_STAGE]
    learning_rate: Annotated[LearningRate, PER_STAGE]
    optimizer: Annotated[Optimizer, PER_STAGE]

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
    def beta(self) -> float:
        """The key `beta` is stored as the end of the annealing."""
        return self.annealing_schedule.beta_final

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

    @property
    def trains(self) -> bool:
        """Whether `run` trains. It does not if it only measures samplers that need no training."""
        unused = self.samplers and self.steps.test and "eval" not in self.samplers
        return bool(self.steps.nera and not unused)

    def measured(self, trained: bool = False) -> list[str]:
        """The names of the samplers that `run` measures."""
        if not self.steps.test:
            return []
        if self.samplers:
            return list(map(sampler_name, self.samplers))
        if not (trained or self.load or self.steps.nera):
            return ["hmc"]
        reference = ["winding"] * (self.compare_winding and self.can_wind and not self.winding)
        return ["eval", "hmc", *reference]

    @property
    def stage_names(self) -> list[str]:
        """The stages that the run may have, in the order in which they are shown."""
        return ["train", *map(sampler_name, self.samplers or ("eval", "hmc", "winding"))]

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
