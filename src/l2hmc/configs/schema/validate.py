"""From plain data to a `Config`, or to a message that names each mistake."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import Annotated, Any, TypeVar

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.deepspeed import keys_set_by
from l2hmc.configs.schema.defaults import defaults
from l2hmc.configs.schema.fields import Beta, Nullable, Section
from l2hmc.configs.schema.key_group import Origin
from l2hmc.configs.schema.keys import among, flatten, overlaid, show, unflatten
from l2hmc.configs.schema.parts import NAMED_OBSERVABLES, sampler_name
from l2hmc.configs.schema.problems import validate_section
from l2hmc.configs.schema.quarks import misfits
from l2hmc.errors import ConfigError
from l2hmc.groups import names_of
from l2hmc.time_slices import SHORTEST_OPEN_TIME

FIRST_BETA, LAST_BETA, BETAS = (
    f"annealing_schedule.{name}" for name in ("beta_init", "beta_final", "betas")
)
ADAPTIVE = "steps.adaptive"
_OF_SECTORS = ("winding", "diffusion.moves", "network.patch")
_MAX_DIFFUSION_SITES = 1024
_KINDS = {"transformation.custom": "flow", "bias.coordinate": "bias"}  # that these modules need


AnyConfig = TypeVar("AnyConfig", bound=Config)


def validate(tree: Mapping[str, Any]) -> Config:
    """Keys that `tree` lacks take their defaults."""
    return validate_as(Config, tree)


def validate_as(schema: type[AnyConfig], tree: Mapping[str, Any]) -> AnyConfig:
    values = overlaid(defaults(), flatten(tree))
    values.pop("beta")  # `implied_values` has turned it into the ends of the annealing
    try:
        config = validate_section(schema, "", unflatten(values))
    except (TypeError, AttributeError):
        raise ConfigError("a key is given both as a value and as a group of keys") from None
    if contradictions := [
        *_contradictions(config),
        *_quark_contradictions(config),
        *_boundary_contradictions(config),
        *_split_contradictions(config),
        *_training_contradictions(config),
    ]:
        raise ConfigError("\n".join(contradictions))
    return config


def flat_values(config: Config) -> dict[str, Any]:
    return flatten(config.to_dict())


def replace(config: AnyConfig, changes: Mapping[str, Any]) -> AnyConfig:
    """The config with these changes. It remembers which keys its user gave."""
    values = overlaid(flat_values(config), changes)
    implied = implied_values(values, lambda key: int(key in changes))
    changed = validate_as(type(config), values | implied)
    changed._origin = Origin(config._origin.typed, config._origin.notices)
    return changed


def unannounced(config: Config) -> Config:
    """The same values, for a run whose warnings on the settings have been given already."""
    return validate_as(type(config), flat_values(config))


class BetaKey(Section):
    beta: Annotated[Beta | None, Nullable]
    """The inverse coupling at which the run measures. It sets `annealing_schedule.beta_final`,
    and lowers a `beta_init` above it that was not given with it."""


def implied_values(values: Mapping[str, Any], priority: Callable[[str], int]) -> dict[str, Any]:
    """What keys such as `beta` and `steps.test` set, of the keys with a lower priority."""
    implied: dict[str, Any] = {}

    def imply(cause: str, consequences: dict[str, Any]) -> None:
        implied.update({k: a for k, a in consequences.items() if priority(k) < priority(cause)})

    if isinstance(settings := values.get("ds_config"), dict):
        imply("ds_config", keys_set_by(settings))
    imply("steps.test", {ADAPTIVE: False})
    for key, kind in _KINDS.items():
        if isinstance(values.get(key), Mapping):
            imply(key, {"network.kind": kind})
    for given, other in permutations(("quarks.kappa", "quarks.mass")):
        if str(values.get(given)).lower() not in ("none", "null", ""):
            imply(given, {other: None, "quarks.flavours": values.get("quarks.flavours") or 2})
    if isinstance(betas := values.get(BETAS), list | tuple) and betas:
        eras = len(betas) if values.get("steps.nera") else 0
        imply(BETAS, {"steps.nera": eras, FIRST_BETA: betas[0], LAST_BETA: betas[-1]})

    if any(among(key, ["beta"]) and key != "beta" for key in values):
        raise ConfigError("beta is a number, and no group of keys")
    beta = validate_section(BetaKey, "", {"beta": values.get("beta")}).beta
    first, last = values.get(FIRST_BETA), implied.get(LAST_BETA, values.get(LAST_BETA))
    if beta in (None, last) or (betas and priority(BETAS) > priority("beta")):
        return implied
    if priority(LAST_BETA) == priority("beta"):
        raise ConfigError(
            f"beta={show(values['beta'])} contradicts {LAST_BETA}={show(last)}: give one"
        )
    lowered = not betas and isinstance(first, int | float) and first > beta
    imply("beta", {LAST_BETA: beta} | ({FIRST_BETA: beta} if lowered else {}))
    return implied


def _contradictions(config: Config) -> Iterator[str]:
    annealing, steps, group = config.annealing_schedule, config.steps, config.dynamics.group
    ladder = (steps.nera, annealing.beta_init, annealing.beta_final)
    if (betas := annealing.betas) and steps.nera and ladder != (len(betas), betas[0], betas[-1]):
        yield (
            f"{BETAS}={show(betas)} needs steps.nera={len(betas)}, "
            f"{FIRST_BETA}={betas[0]} and {LAST_BETA}={betas[-1]}"
        )
    abelian = config.group.abelian
    # The groups of the other kind, which have what this one lacks.
    others = names_of(not abelian)
    for key in ("c1",) if abelian else ("winding", "diffusion.moves"):
        if config[key]:
            yield f"{key}={config[key]} has no effect on dynamics.group={group}: it needs {others}"
    for name in config.named_observables:
        if config.dynamics.dim < NAMED_OBSERVABLES[name]:
            yield f"the observable {name} needs dynamics.group={others}"
    if misfit := config.wilson_loops.misfit(config.dynamics.latvolume):
        yield misfit
    if config.backend in ("DDP", "deepspeed") and config.framework != "pytorch":
        yield f"backend={config.backend} serves only PyTorch: with TensorFlow use mpi or horovod"
    if config.backend == "deepspeed" and config.dtype == "float64":
        yield "backend=deepspeed would round float64 weights: use precision=float32, or backend=DDP"
    for key, value in keys_set_by(config.ds_config or {}).items():
        if config[key] != value:
            yield f"{key}={show(config[key])} contradicts ds_config, which makes it {show(value)}"
    if steps.test and config.eval_chains < config.rank_groups:
        mend = "raise it" + ", or raise split" * (not abelian)
        yield f"nchains={config.nchains} leaves some of the {config.ranks} ranks idle: {mend}"
    if config.diffusion.moves and math.prod(config.dynamics.latvolume) > _MAX_DIFFUSION_SITES:
        yield f"diffusion.moves accepts nothing on a lattice of over {_MAX_DIFFUSION_SITES} sites"
    if (side := config.tempering.defect or 1) > (most := min(config.dynamics.latvolume[1:])):
        yield f"tempering.defect={side} does not fit: the shortest spatial extent is {most}"
    if abelian and any("_target_" not in term for term in config.action_terms):
        yield f"an action term with a path needs dynamics.group={others}"
    if config.network.kind == "bias" and abelian:
        yield f"network=bias needs dynamics.group={others}: try experiment=su3_topology"
    if (kind := config.network.kind) == "determinant" and not (abelian and config.quarks.flavours):
        yield "network=determinant needs U1 with dynamical quarks: try experiment=schwinger"
    for key, needed in _KINDS.items():
        if config[key] and kind != needed:
            yield f"{key} needs network={needed}, and this run has network={kind}"
    if config.bias.coordinate and config.bias.move == "local":
        yield "bias.move=local needs the lump height: with bias.coordinate use overrelax or hmc"
    is_built_in = kind == "flow" and not config.transformation.custom
    if is_built_in and any(extent % 2 for extent in config.dynamics.latvolume):
        yield f"network=flow needs even extents, and not {list(config.dynamics.latvolume)}"
    if config.half and not config.network.is_leapfrog:
        yield f"precision={config.precision} has no effect on network={kind}: use float32"
    if both := sorted(set(config.keep) & set(config.skip)):
        yield f"keep and skip both name {', '.join(both)}: leave it out of one"
    if config.init_wandb not in (None, config.use_wandb):
        yield (
            f"init_wandb={show(config.init_wandb)} contradicts use_wandb={show(config.use_wandb)}: "
            "l2hmc starts the run that it logs to, so set both alike. wandb.setup.id joins a run"
        )


def _quark_contradictions(config: Config) -> Iterator[str]:
    yield from misfits(
        [*filter(None, [config.kappa]), *config.valence_kappas], config.dynamics.latvolume
    )
    if "mesons" in config.observables and not config.valence_kappas:
        yield "the observable mesons needs mesons.kappa, or dynamical quarks"
    if not config.quarks.flavours:
        return
    names = dict.fromkeys([*map(sampler_name, config.samplers or ()), *["eval"] * config.trains])
    for name in names:
        if name not in ("hmc", "winding", "tempering", *["eval"] * config.can_learn):
            yield ignores_quarks(config, name)
    ignoring = [f"diffusion.moves={config.diffusion.moves}"] * bool(config.diffusion.moves)
    ignoring += ["start=exact"] * (config.start == "exact")
    ignoring += [f"bias.move={config.bias.move}"] * (config.bias.move in ("overrelax", "local"))
    for part in ignoring:
        yield f"{part} would ignore the dynamical quarks: leave it out"


def _boundary_contradictions(config: Config) -> Iterator[str]:
    extents = list(config.dynamics.latvolume)
    if config.save_gauge.format == "openqcd" and any(extent % 2 for extent in extents):
        yield f"save_gauge.format=openqcd needs even extents, and not {extents}"
    if not config.is_open:
        return
    if extents[0] < SHORTEST_OPEN_TIME:
        yield f"dynamics.boundary=open needs T of at least {SHORTEST_OPEN_TIME}, and not {extents}"
    names, kind = set(map(sampler_name, config.samplers or ())), config.network.kind
    learns = config.trains or "eval" in config.measured()
    parts = [f"the sampler {name}" for name in ("winding", "tempering") if name in names]
    parts += [f"network={kind}"] * (learns and kind in ("bias", "determinant"))
    parts += [f"{key}={config[key]}" for key in _OF_SECTORS if config[key]]
    for part in parts:
        yield (
            f"{part} moves between the sectors of a periodic lattice, and "
            "dynamics.boundary=open has none: leave one of them out"
        )


def _split_contradictions(config: Config) -> Iterator[str]:
    if config.split == 1:
        return
    if config.ranks and config.ranks % config.split:
        yield f"split={config.split} must divide ranks={config.ranks}"
    kind, learns = config.network.kind, config.trains or "eval" in config.measured()
    blocks = {key: config[key] or () for key in ("samplers", "observables", "action_terms")}
    blocks["loss.terms"] = config.loss.terms * learns
    parts = {
        f"dynamics.group={config.dynamics.group}": config.group.abelian,
        "the sampler tempering": "tempering" in config.measured(),
        f"network={kind}": learns and kind not in ("equivariant", "bias"),
        "network.patch": learns and config.patch,
        "bias.coordinate": learns and config.bias.coordinate,
        "kernels=false": not config.kernels,
        f"device={config.device}": (config.device or "cpu").lower() != "cpu",
        f"backend={config.backend}": config.backend in ("horovod", "deepspeed"),
        **{
            f"a class of your own in {key}": any("_target_" in a for a in own if type(a) is dict)
            for key, own in blocks.items()
        },
    }
    for part in (name for name, is_used in parts.items() if is_used):
        yield f"{part} needs each lattice whole on one rank, and split={config.split}"


def ignores_quarks(config: Config, sampler: str) -> str:
    """Why a run with dynamical quarks lacks this sampler, and what it has."""
    if sampler != "eval":
        return f"the sampler {sampler} would ignore the dynamical quarks: use hmc or tempering"
    kind = "determinant" if config.group.abelian else "bias"
    mend = f"use network={kind} or flow"
    return f"network={config.network.kind} would ignore the dynamical quarks: {mend}"


def _training_contradictions(config: Config) -> Iterator[str]:
    """Those in a training by gradients."""
    steps = config.steps
    if not config.trains or config.stages or not config.network.has_optimizer:
        return
    if config.network.is_leapfrog and not config.loss.rewards_movement:
        yield (
            "loss.charge_weight, loss.plaq_weight and loss.rmse_weight are all 0, so the loss "
            "rewards no movement: make one positive, or set steps.nera=0"
        )
    if config.annealing_schedule.dynamic and min(steps.nera, steps.nepoch) < 2:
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
