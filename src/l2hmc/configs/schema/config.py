"""The typed configuration. Its defaults are in conf/config.yaml."""

import math
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from l2hmc.configs.schema.annealing import Annealing
from l2hmc.configs.schema.defaults import group_named
from l2hmc.configs.schema.dynamics import Dynamics, Flow, Glueballs, SaveGauge, WilsonLoops
from l2hmc.configs.schema.fields import (
    ARCHITECTURE,
    OPERATIONAL,
    PER_STAGE,
    SHARING,
    Integer,
    NonNegative,
    Nullable,
    PositiveCount,
    Real,
    StepCount,
    Text,
    Texts,
    one_of,
    one_of_spellings,
    text_keys,
)
from l2hmc.configs.schema.key_group import KeyGroup
from l2hmc.configs.schema.network import Conv, NetWeights, Network, Transformation
from l2hmc.configs.schema.parts import (
    ActionTerms,
    Blocks,
    Observables,
    Samplers,
    Stages,
    sampler_name,
)
from l2hmc.configs.schema.quarks import Mesons, Quarks
from l2hmc.configs.schema.samplers import BiasKeys, Heatbath, Hmc, LatticeDiffusion, Tempering
from l2hmc.configs.schema.synonyms import PRECISIONS, SYNONYMS
from l2hmc.configs.schema.tracking import Wandb
from l2hmc.configs.schema.training import LearningRate, Loss, Optimizer, Steps
from l2hmc.groups import GROUPS, Group

_Framework = Annotated[str, one_of_spellings(SYNONYMS["pytorch"], SYNONYMS["tensorflow"])]
_ENGINES = ("DDP", "mpi", "horovod", "deepspeed")
_Engine = Annotated[str, one_of_spellings(*(SYNONYMS[name] for name in _ENGINES))]
_NAMED_STARTS = {start for group in GROUPS.values() for start in group.starts}

# A half-learned shift is worse than none, and so is one with no room for a unit of charge.
_FEWEST_SHIFT_STEPS, _FEWEST_SHIFT_SITES = 200, 64
# A small patch accepts less often, but more of them fit side by side.
_LONE_PATCH, _TILED_PATCH, _USUAL_SWEEPS = 16, 8, 3
# On a smaller lattice, the sweeps of a local bias cover most of it anyway.
_FEWEST_LOCAL_SITES = 6000
# These suit lattices of up to that many sites.
_USUAL_EPS, _USUAL_RATE, _USUAL_DENSE_RATE, _SMALL_VOLUME = 0.1, 0.008, 0.001, 256


class Config(KeyGroup):
    """The whole configuration of a run. It is frozen, and has an attribute for each key."""

    _key = ""
    _positional = (
        *("wandb", "steps", "framework", "loss", "network", "conv", "net_weights", "dynamics"),
        *("learning_rate", "annealing_schedule"),
    )

    format: Annotated[Literal[3], OPERATIONAL]
    """The version of the config format."""
    name: Annotated[Text | None, OPERATIONAL]
    """A label for the table, the plots and the summary."""
    outdir: Annotated[Text | None, Nullable, OPERATIONAL]
    """The run folder. If it holds a run, that goes on with its stored settings. null:
    `outputs/<date>-<time>-<config hash>`."""
    load: Annotated[Text | None, Nullable]
    """Start from the weights and architecture of a checkpoint file, a run folder or a trained
    sampler that ships with l2hmc."""
    save: bool
    """false: keep no checkpoint, so the run cannot be resumed."""
    restore: Annotated[bool, OPERATIONAL]
    """false: refuse an `outdir` that holds a run, instead of continuing it."""
    remeasure: Annotated[bool, OPERATIONAL]
    """If a history is damaged or missing, move its stage's folder aside and measure it again."""
    trust: Annotated[bool, OPERATIONAL]
    """Let a run that another user began import the code that its stored config names."""
    figures: Annotated[bool, OPERATIONAL]
    """false: draw no plots while running. `l2hmc report` still can."""
    checkpoint_seconds: Annotated[NonNegative, OPERATIONAL]
    """The time between checkpoints, stretched to keep them under 5% of the run. 0: every step."""

    framework: Annotated[_Framework, OPERATIONAL]
    """The framework that computes and trains."""
    precision: Annotated[str, one_of_spellings(*PRECISIONS)]
    """The floating-point type. null: float32 for U(1), float64 for SU(N). Half precision serves
    only the networks."""
    compile: Annotated[bool, OPERATIONAL]
    """Use `torch.compile` or `tf.function`. Without a C++ compiler PyTorch warns and runs eagerly.
    PyTorch compiles only U(1), and there only dense networks, diffusion and `kernels=false`."""
    kernels: Annotated[bool, OPERATIONAL]
    """Use l2hmc's own compiled kernels. false: compute with the framework's array
    operations, which is far slower."""
    threads: Annotated[Annotated[Integer, Field(ge=1, le=4096)] | None, Nullable, OPERATIONAL]
    """The threads of each rank. null: up to all the cores that the job may use."""
    device: Annotated[Text | None, Nullable, OPERATIONAL]
    """Such as `cpu` or `cuda:0`. null: a GPU, if there is one and it is not known to be slower.
    The log says which was chosen, and why."""
    seed: Annotated[Annotated[Integer, Field(ge=0, lt=2**64)] | None, Nullable]
    """The seed of all random numbers. null: drawn, then recorded."""
    rng: Annotated[str, one_of("native", "portable")]
    """`native`: the kernels draw the momenta. `portable`: one NumPy stream a chain, so that the
    chains do not depend on the number of ranks; it is slower."""

    backend: Annotated[_Engine | None, Nullable, OPERATIONAL]
    """The engine that joins the ranks. null: chosen by the launcher."""
    ranks: Annotated[Annotated[Integer, Field(ge=1, le=10**6)] | None, Nullable, SHARING]
    """The number of processes. null: as many as were launched. A number must match the launch;
    `l2hmc plan ranks=8` plans for it."""
    split: Annotated[Integer, Field(ge=1, le=10**6), OPERATIONAL]
    """SU(N): the number of ranks that share each lattice. It changes no bit of the chains."""
    port: Annotated[Annotated[Integer, Field(ge=1, le=65535)] | None, Nullable, OPERATIONAL]
    """The port at which the ranks of DDP and DeepSpeed meet. null: `MASTER_PORT`, or 29500."""
    rank_timeout: Annotated[Real, Field(gt=0, le=10**5), OPERATIONAL]
    """The most seconds that a rank waits for the others to start."""
    compression: Annotated[str, one_of(none="false", fp16="float16 half 16 true"), OPERATIONAL]
    """`fp16` sends the gradients between ranks in half precision."""
    ds_config_path: Annotated[Text | None, Nullable, OPERATIONAL]
    """A JSON or YAML file of DeepSpeed's settings."""
    ds_config: Annotated[dict[str, Any] | None, OPERATIONAL]
    """DeepSpeed's settings as a mapping, whose blocks replace those of that file."""

    start: Annotated[Text, Field(min_length=1), PER_STAGE]
    """`hot`, `cold`, `exact` (U(1): equilibrium draws) or a gauge file. null: `exact` for U(1) and
    `cold` for SU(N), but `hot` below the bulk transition of SU(5) to SU(8). With quarks: `cold`."""
    start_sha256: Annotated[Text | None, Nullable, OPERATIONAL]
    """The digest that the gauge file of `start` must have. null: it is found, then recorded."""
    c1: Annotated[Real, Field(ge=-10, lt=0.125)]
    """SU(N): the coefficient of the rectangles. The preset `action=` sets it."""
    nchains: Annotated[PositiveCount | None, Nullable, SHARING, PER_STAGE]
    """The measured chains, of all ranks together. null: `dynamics.nchains` on each rank."""
    winding: Annotated[Integer, Field(ge=0, le=10**4), PER_STAGE]
    """U(1): the winding hops after each measured trajectory. With 0, only the sampler `winding`
    hops, as often as is best."""
    compare_winding: Annotated[bool, OPERATIONAL, PER_STAGE]
    """U(1) with `winding=0` and `samplers=null`: beside a learned sampler, also measure
    `winding`."""
    samplers: Annotated[Samplers, OPERATIONAL, PER_STAGE]
    """What is measured, in order: `eval` (the learned sampler), `hmc`, `winding` (U(1)),
    `heatbath`, `tempering`, or a block with a `name` and a `_target_`. Without `eval`, nothing is
    trained. null: `hmc`; and with training or a `load`, also `eval` and in U(1) `winding`.
    Dynamical quarks have no `heatbath`, and no `eval` with a learned leapfrog."""
    observables: Annotated[Observables, PER_STAGE]
    """What is measured besides the usual: `wilson_loops`, `mesons`, `slices`, in SU(N) `glueballs`,
    `plaquette_energy` and `improved_charge`, and blocks with a `_target_`."""
    action_terms: ActionTerms
    """Terms that are added to the action: each a `path` with a `coefficient`, or a block with a
    `_target_`."""
    keep: Texts
    """The only columns that the histories record, besides the few that the summary needs. Empty:
    all."""
    skip: Texts
    """Columns that the histories leave out, unless the summary needs them."""

    gradient_accumulation_steps: Annotated[StepCount, SHARING, PER_STAGE]
    """Multiplies the global batch of training, with the gradient of that whole batch."""
    stages: Stages
    """Runs that follow one another and pass their weights on, each with its own overrides."""
    callbacks: Annotated[Blocks, OPERATIONAL, PER_STAGE]
    """Callbacks of your own: blocks with a `_target_`."""

    profile: Annotated[bool, OPERATIONAL]
    """Trace three extra steps of each stage into `profile/`, and print where their time went.
    The framework sees inside a draw only with `kernels=false`."""
    print_config: Annotated[bool, OPERATIONAL]
    """Print the resolved config."""
    ignore_warnings: Annotated[bool, OPERATIONAL]
    """Hide the warnings of Python libraries. Those on the physics and the settings remain."""
    debug_mode: Annotated[bool, OPERATIONAL]
    """Log each tuning trial, and show tracebacks."""
    default_mode: Annotated[bool | None, Nullable, OPERATIONAL]
    """Accepted with a warning, for scripts that set it. The preset `mode=` chooses the mode."""
    width: Annotated[Annotated[Integer, Field(ge=40, le=1000)] | None, Nullable, OPERATIONAL]
    """The width of the output. null: that of the terminal."""

    use_wandb: Annotated[bool, OPERATIONAL]
    """Log to Weights & Biases."""
    init_wandb: Annotated[bool | None, Nullable, OPERATIONAL]
    """If given, it must agree with `use_wandb`."""
    init_aim: Annotated[bool, OPERATIONAL]
    """Log to Aim."""
    aim_repo: Annotated[Text | None, Nullable, OPERATIONAL]
    """Aim's repository. null: `trackers/aim` in the run folder."""
    use_tb: Annotated[bool, OPERATIONAL]
    """Log to TensorBoard."""
    tracker_timeout: Annotated[Real, Field(gt=0, le=10**5), OPERATIONAL]
    """The most seconds that a run waits for its trackers at its end."""
    wandb: Annotated[Wandb, OPERATIONAL]

    steps: Annotated[Steps, PER_STAGE]
    annealing_schedule: Annotated[Annealing, PER_STAGE]
    dynamics: Dynamics
    quarks: Quarks
    hmc: Annotated[Hmc, PER_STAGE]
    heatbath: Annotated[Heatbath, PER_STAGE]
    tempering: Annotated[Tempering, PER_STAGE]
    bias: Annotated[BiasKeys, PER_STAGE]
    flow: Annotated[Flow, PER_STAGE]
    wilson_loops: Annotated[WilsonLoops, PER_STAGE]
    glueballs: Annotated[Glueballs, PER_STAGE]
    mesons: Annotated[Mesons, PER_STAGE]
    diffusion: Annotated[LatticeDiffusion, PER_STAGE]
    save_gauge: Annotated[SaveGauge, OPERATIONAL, PER_STAGE]
    network: Annotated[Network, ARCHITECTURE]
    transformation: Transformation
    conv: Annotated[Conv, ARCHITECTURE]
    net_weights: Annotated[NetWeights, ARCHITECTURE]
    loss: Annotated[Loss, PER_STAGE]
    learning_rate: Annotated[LearningRate, PER_STAGE]
    optimizer: Annotated[Optimizer, PER_STAGE]

    @model_validator(mode="wrap")
    @classmethod
    def _fill_from_group(cls, tree: dict, validate: Callable[[dict], Self]) -> Self:
        """`precision` and `start` default to what suits the theory."""
        dynamics = tree.get("dynamics")
        group = group_named(dynamics.get("group") if isinstance(dynamics, dict) else None)
        suited = {"precision": group.precision, "start": group.starts[0]}
        filled = tree | {key: value for key, value in suited.items() if tree.get(key) is None}
        config = validate(filled)
        if tree.get("start") is None and config.quarks.flavours:
            return validate(filled | {"start": "cold"})
        if tree.get("start") is None and config.is_below_bulk_transition:
            return validate(filled | {"start": "hot"})
        return config

    @field_validator("start")
    @classmethod
    def _fold_named_start(cls, start: str) -> str:
        return start.lower() if start.lower() in _NAMED_STARTS else start

    @model_validator(mode="after")
    def _check_against_group(self) -> Self:
        group, facts = self.dynamics.group, self.group
        if self.start in _NAMED_STARTS and self.start not in facts.starts:
            raise ValueError(f"start={self.start}: {group} has {' and '.join(facts.starts)}")
        if (chosen := self.save_gauge.format) and chosen not in facts.gauge_formats:
            formats = " or ".join(facts.gauge_formats)
            raise ValueError(f"save_gauge.format={chosen}: {group} is saved only as {formats}")
        self.annealing_schedule._eras.count = self.steps.nera
        return self

    @classmethod
    def _is_text(cls, key: str) -> bool:
        return key.removeprefix("stages.") in all_text_keys() or key == "samplers.name"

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
        if not (learnable and self.group.abelian) or self.is_open:
            return 0
        return _LONE_PATCH if self.network.sweeps == 0 or self.action_terms else _TILED_PATCH

    @property
    def sweeps(self) -> int:
        """The sweeps of the tiled shift in a draw. They need an action made of plaquettes."""
        if not (self.patch and self.group.abelian) or self.action_terms:
            return 0
        return _USUAL_SWEEPS if self.network.sweeps is None else self.network.sweeps

    @property
    def masks(self) -> str:
        return self.network.masks or ("plaquettes" if self.network.custom else "random")

    @property
    def modules(self) -> dict[str, Any]:
        """The blocks of a user's modules, by their keys."""
        return {
            key: self[key] for key in ("network.custom", "transformation.custom", "bias.coordinate")
        }

    @property
    def eps(self) -> float:
        """A learned trajectory's first step size. dH grows as the volume times its 4th power."""
        usual = (
            _USUAL_EPS / self.group.relative_size**0.5
        )  # more colours add modes and stiffen them
        return self.dynamics.eps or round(usual * self._small_over_volume**0.25, 4)

    @property
    def lr_init(self) -> float:
        """The learning rate. One step of the weights changes dH in proportion to the volume."""
        usual = _USUAL_DENSE_RATE if self.network.tied_to_volume else _USUAL_RATE
        if self.network.kind == "flow":  # its loss is a mean over the links
            return self.learning_rate.lr_init or usual
        usual /= max(self.group.relative_size, 1)
        return self.learning_rate.lr_init or float(f"{usual * self._small_over_volume:.3g}")

    @property
    def _small_over_volume(self) -> float:
        return min(_SMALL_VOLUME / math.prod(self.dynamics.latvolume), 1.0)

    @property
    def starts_from_a_file(self) -> bool:
        return self.start not in self.group.starts

    @property
    def aims(self) -> bool:
        return bool(self.patch and self.loss.aim_weight)

    @property
    def group(self) -> Group:
        return GROUPS[self.dynamics.group]

    @property
    def is_open(self) -> bool:
        return self.dynamics.boundary == "open"

    @property
    def flow_time(self) -> float:
        """It is 0 until `scales` has been found, and for a winding number, which needs no flow."""
        return 0.0 if self.flow.time == "scales" or self.group.abelian else self.flow.time

    @property
    def kappa(self) -> float | None:
        """That of the dynamical quarks, if there are any."""
        return self.quarks.hopping(self.dynamics.dim) if self.quarks.flavours else None

    @property
    def valence_kappas(self) -> list[float]:
        """Those at which mesons are measured."""
        usual = self.quarks.hopping(self.dynamics.dim)
        chosen = self.mesons.kappa or ([usual] if usual else [])
        return list(chosen) if "mesons" in self.observables else []

    @property
    def measuring_period(self) -> int:
        """The draws after which the same is measured again."""
        return math.lcm(self.flow.every, self.mesons.every if self.valence_kappas else 1)

    @property
    def is_wilson(self) -> bool:
        """Whether Wilson's gauge action is the whole action."""
        return not (self.c1 or self.action_terms or self.quarks.flavours)

    @property
    def is_below_bulk_transition(self) -> bool:
        bulk = self.group.bulk_transition
        return bool(bulk and self.is_wilson and self.beta < bulk.metastable)

    @property
    def has_own_action(self) -> bool:
        """Whether a term of the action is a user's class."""
        return any("_target_" in term for term in self.action_terms)

    @property
    def prefers_local_bias(self) -> bool:
        """Whether a new bias is local, if the heat bath serves the theory."""
        is_large = math.prod(self.dynamics.latvolume) >= _FEWEST_LOCAL_SITES
        return (
            self.bias.move == "local" if self.bias.move else is_large and not self.bias.coordinate
        )

    @property
    def can_learn(self) -> bool:
        """Whether its kind of learned sampler serves this theory. A leapfrog knows no quarks."""
        return not (self.quarks.flavours and self.network.is_leapfrog)

    @property
    def trains(self) -> bool:
        """Whether `run` trains. It does not if it only measures samplers that need no training."""
        unused = self.steps.test and "eval" not in (self.samplers or ["eval"] * self.can_learn)
        return bool(self.steps.nera and not unused)

    def measured(self, trained: bool = False) -> list[str]:
        """The names of the samplers that `run` measures."""
        if not self.steps.test:
            return []
        if self.samplers:
            return list(map(sampler_name, self.samplers))
        if not (self.can_learn and (trained or self.load or self.steps.nera)):
            return ["hmc"]
        hops = self.group.abelian and not (self.winding or self.is_open)
        reference = ["winding"] * (self.compare_winding and hops)
        return ["eval", "hmc", *reference]

    @property
    def named_observables(self) -> list[str]:
        return [entry for entry in self.observables if isinstance(entry, str)]

    @property
    def stage_names(self) -> list[str]:
        """The stages that the run may have, in the order in which they are shown."""
        return ["train", *map(sampler_name, self.samplers or ("eval", "hmc", "winding"))]

    @property
    def rank_groups(self) -> int:
        """The groups of `split` ranks, each of which has chains of its own."""
        return max((self.ranks or 1) // self.split, 1)

    @property
    def eval_chains(self) -> int:
        """Of all ranks together."""
        return self.nchains or self.dynamics.nchains * self.rank_groups

    @property
    def rank_eval_chains(self) -> int:
        """The most that one rank has."""
        return -(-self.eval_chains // self.rank_groups)

    @property
    def global_batch(self) -> int:
        return self.rank_groups * self.dynamics.nchains * self.gradient_accumulation_steps

    @property
    def half(self) -> str | None:
        """The type of the networks' products, if it is not that of the fields."""
        return self.precision if self.precision.endswith("16") else None

    @property
    def dtype(self) -> str:
        return "float32" if self.half else self.precision


@cache
def all_text_keys() -> dict[str, bool]:
    return text_keys(Config)
