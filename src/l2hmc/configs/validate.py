"""From plain data to a `Config`, or to a message that names each mistake."""

import math
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import ValidationError

from l2hmc.configs.fields import Beta, Nullable, Section
from l2hmc.configs.keys import among, flatten, show, unflatten
from l2hmc.configs.schema import GROUPS, Config
from l2hmc.errors import ConfigError

SectionType = TypeVar("SectionType", bound=Section)

_DENSE_ONLY = (
    "network.units",
    "network.activation_fn",
    "network.dropout_prob",
    "network.use_batch_norm",
    "conv",
)
_PLATEAU_ONLY = tuple(
    f"learning_rate.{key}"
    for key in (
        "monitor",
        "mode",
        "patience",
        "cooldown",
        "factor",
        "min_delta",
        "min_lr",
        "verbose",
    )
)
_LAYERS_ONLY = (
    "dynamics.use_ncp",
    "dynamics.use_split_xnets",
    "net_weights.x.s",
    "net_weights.x.q",
    "net_weights.v.s",
    "net_weights.v.q",
)
# The bias has no layers and no optimizer. `experiment=su3` sets the other keys that it ignores.
_NOT_FOR_THE_BIAS = (
    "net_weights",
    "learning_rate",
    "optimizer",
    "loss.terms",
    "loss.aux_weight",
    "loss.dh_weight",
    "loss.use_mixed_loss",
    "loss.use_log_loss",
    "loss.charge",
    "dynamics.eps_fixed",
    "dynamics.merge_directions",
    "dynamics.use_separate_networks",
    "annealing_schedule.dynamic",
    "steps.window",
    "compression",
)
_MAX_DIFFUSION_SITES = 1024
_IDLE_AT_ZERO = ("net_weights", "network.patch", "loss.aim_weight", "compare_winding")


def shipped(name: str) -> Path:
    """A folder that lies inside the package in a wheel, and beside src/ in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


@cache
def defaults() -> dict[str, Any]:
    """Every key with its default value."""
    tree = yaml.safe_load((shipped("conf") / "config.yaml").read_text())
    tree["conv"] = yaml.safe_load((shipped("conf") / "conv" / "none.yaml").read_text())
    return flatten({name: tree[name] for name in ("beta", *Config.model_fields)})


def unknown_key(key: str) -> str:
    close = [known for known in defaults() if known.endswith("." + key)]
    close = close or get_close_matches(key, defaults(), n=1)
    mend = f"did you mean {' or '.join(close)}?" if close else "l2hmc --help lists the keys"
    return f"unknown key {show(key)}: {mend}"


def validate(tree: Mapping[str, Any]) -> Config:
    """Keys that `tree` lacks take their defaults, so configs of earlier releases stay valid."""
    given = _with_ladder(_with_beta(flatten(tree)))
    missing = {key: value for key, value in defaults().items() if not among(key, given)}
    del missing["beta"]
    try:
        config = Config.model_validate(unflatten(missing | given))
    except ValidationError as error:
        raise ConfigError("\n".join(map(_describe, error.errors()))) from None
    except (TypeError, AttributeError):
        raise ConfigError("a key is given both as a value and as a group of keys") from None
    if idle := [*_keys_without_effect(config), *_contradictions(config)]:
        raise ConfigError("\n".join(idle))
    return config


def validate_section(section: type[SectionType], name: str, values: dict[str, Any]) -> SectionType:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise ConfigError(
            "\n".join(f"{name}.{_describe(p)}".lstrip(".") for p in error.errors())
        ) from None


def flat_values(config: Config) -> dict[str, Any]:
    return flatten(config.model_dump(mode="json"))


def replace(config: Config, changes: Mapping[str, Any]) -> Config:
    return validate(flat_values(config) | dict(changes))


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden" and any(isinstance(p, int) for p in problem["loc"]):
        return f"unknown key {key}: a group has match, lr_scale and weight_decay"
    if problem["type"] == "extra_forbidden":
        return unknown_key(key)
    if problem["type"] == "model_type":
        return f"{key}={show(problem['input'])}: {key} is a group; set the keys inside it"
    if problem["type"] == "value_error" and isinstance(problem["input"], dict):
        return reason
    return f"{key}={show(problem['input'])}: {reason[0].lower()}{reason[1:]}"


def _may_prepare(config: Config, sampler: str) -> bool:
    """A stage may list it, and a user's sampler may be built on it."""
    listed = any(entry == sampler or isinstance(entry, dict) for entry in config.samplers or ())
    return listed or bool(config.stages)


def _keys_without_effect(config: Config) -> Iterator[str]:
    kind, group, schedule = (
        config.network.kind,
        config.dynamics.group,
        config.learning_rate.schedule,
    )
    shifts = bool(config.patch or config.load or config.stages)
    decays = schedule not in ("constant", "plateau")
    # Keys, whether they have an effect here, and what would give them one.
    conditions = [
        (GROUPS[group].idle_keys, False, f"on dynamics.group={group}: leave it out"),
        (
            ("network.basis_size", "network.patch", "dynamics.integrator"),
            kind == "equivariant",
            "here: set network=equivariant",
        ),
        (_NOT_FOR_THE_BIAS, kind != "bias", "on network=bias: leave it out"),
        (("bias",), kind == "bias" or bool(config.load), "without network=bias"),
        (("bias.step_size",), config.bias.move == "hmc", "without bias.move=hmc"),
        (("loss.aim_weight",), shifts, "without a learned shift: set network.patch"),
        (
            ("net_weights.x.t",),
            shifts or kind != "equivariant",
            "without network.patch",
        ),
        (_DENSE_ONLY, kind == "dense", f"on network={kind}: leave it out, or set network=dense"),
        (
            _LAYERS_ONLY,
            kind in ("dense", "custom"),
            f"on network={kind}: leave it out, or set network=dense",
        ),
        (
            ("heatbath.overrelax", "heatbath.updates"),
            _may_prepare(config, "heatbath"),
            "without heatbath in samplers",
        ),
        (("tempering",), _may_prepare(config, "tempering"), "without tempering in samplers"),
        (("diffusion",), bool(config.diffusion.moves), "without diffusion.moves"),
        (_PLATEAU_ONLY, schedule == "plateau", "without learning_rate.schedule=plateau"),
        (("learning_rate.lr_final",), decays, f"with learning_rate.schedule={schedule}"),
        (("optimizer.momentum",), config.optimizer.name == "sgd", "without optimizer.name=sgd"),
        (
            ("annealing_schedule.patience",),
            config.annealing_schedule.dynamic,
            "without annealing_schedule.dynamic=true",
        ),
    ]
    for key, value in flat_values(config).items():
        if value == defaults().get(key) or (among(key, _IDLE_AT_ZERO) and value == 0):
            continue
        mends = [mend for keys, active, mend in conditions if not active and among(key, keys)]
        if mends:
            yield f"{key}={show(value)} has no effect {mends[0]}"


class _Beta(Section):
    beta: Annotated[Beta | None, Nullable]


def _with_beta(given: dict[str, Any]) -> dict[str, Any]:
    """`beta` sets the end of the annealing, and lowers a start that lies above it."""
    typed = {"beta": given.get("beta")}
    rest = {key: value for key, value in given.items() if not among(key, ["beta"])}
    if len(rest) < len(given) and "beta" not in given:
        raise ConfigError("beta is a number, and no group of keys")
    if (beta := validate_section(_Beta, "", typed).beta) is None:
        return rest
    key = "annealing_schedule.beta_init"
    first = rest.get(key, defaults()[key])
    above = isinstance(first, int | float) and first > beta
    return rest | {key: beta if above else first, "annealing_schedule.beta_final": beta}


def _with_ladder(given: dict[str, Any]) -> dict[str, Any]:
    """A list of betas sets the eras and the ends, where those are still at their defaults."""
    betas = given.get("annealing_schedule.betas")
    if not (isinstance(betas, list | tuple) and betas):
        return given
    implied = {
        "steps.nera": len(betas),
        "annealing_schedule.beta_init": betas[0],
        "annealing_schedule.beta_final": betas[-1],
    }
    return given | {
        k: a for k, a in implied.items() if given.get(k, defaults()[k]) == defaults()[k]
    }


def _contradictions(config: Config) -> Iterator[str]:
    annealing, steps = config.annealing_schedule, config.steps
    ladder = (steps.nera, annealing.beta_init, annealing.beta_final)
    if (betas := annealing.betas) and steps.nera and ladder != (len(betas), betas[0], betas[-1]):
        yield (
            f"annealing_schedule.betas={show(betas)} needs steps.nera={len(betas)}, "
            f"annealing_schedule.beta_init={betas[0]} and annealing_schedule.beta_final={betas[-1]}"
        )
    if config.backend in ("DDP", "deepspeed") and config.framework != "pytorch":
        yield f"backend={config.backend} serves only PyTorch: with TensorFlow use mpi or horovod"
    if config.backend == "deepspeed" and config.dtype == "float64":
        yield "backend=deepspeed would round float64 weights: use precision=float32, or backend=DDP"
    if config.ds_config_path and config.backend != "deepspeed":
        yield "ds_config_path has no effect without backend=deepspeed"
    if steps.test and config.eval_chains < (config.ranks or 1):
        yield f"nchains={config.nchains} leaves some of the {config.ranks} ranks idle: raise it"
    if config.diffusion.moves and math.prod(config.dynamics.latvolume) > _MAX_DIFFUSION_SITES:
        yield f"diffusion.moves accepts nothing on a lattice of over {_MAX_DIFFUSION_SITES} sites"
    if (side := config.tempering.defect or 1) > (most := min(config.dynamics.latvolume[1:])):
        yield f"tempering.defect={side} does not fit: the shortest spatial extent is {most}"
    if config.dynamics.group != "SU3" and any(
        "_target_" not in term for term in config.action_terms
    ):
        yield "an action term with a path needs dynamics.group=SU3"
    if config.network.kind == "bias" and config.dynamics.group != "SU3":
        yield "network=bias needs dynamics.group=SU3: try experiment=su3_topology"
    if config.network.kind == "bias" and config.half:
        yield f"precision={config.precision} has no effect on network=bias: use float32"
    if config.init_wandb not in (None, config.use_wandb):
        yield (
            f"init_wandb={show(config.init_wandb)} contradicts use_wandb={show(config.use_wandb)}: "
            "l2hmc starts the run that it logs to, so set both alike. wandb.setup.id joins a run"
        )
    if config.use_wandb and config.wandb.setup.sync_tensorboard and not config.use_tb:
        yield "wandb.setup.sync_tensorboard=true has no effect without use_tb=true"
    if not steps.nera or config.stages:
        return
    if annealing.dynamic and min(steps.nera, steps.nepoch) < 2:
        yield "annealing_schedule.dynamic=true needs steps.nera and steps.nepoch of 2 or more"
    if config.learning_rate.warmup > steps.training:
        yield (
            f"learning_rate.warmup={config.learning_rate.warmup} outlasts the "
            f"{steps.training} optimizer steps: shorten it, or raise steps.nepoch"
        )
    if steps.window and steps.window > steps.nepoch:
        yield f"steps.window={steps.window} outlasts an era: use at most {steps.nepoch}"
    if config.half and config.network.kind == "custom":
        yield f"precision={config.precision} does not reach inside network.custom: use float32"
