"""Where a run comes from: a new folder, its own checkpoint, or another run's weights."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from l2hmc.build.registry import built_in
from l2hmc.build.start_file import start_digest
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.defaults import shipped
from l2hmc.configs.schema.fields import ARCHITECTURE, OPERATIONAL, SHARING, keys_with
from l2hmc.configs.schema.idle import HMC_KEYS, LEARNED_KEYS
from l2hmc.configs.schema.keys import among, show
from l2hmc.configs.schema.parts import NAMED_OBSERVABLES, sampler_name
from l2hmc.configs.schema.validate import (
    ADAPTIVE,
    BETAS,
    FIRST_BETA,
    flat_values,
    replace,
    validate,
)
from l2hmc.configs.scripts.helpers import OUTPUTS_DIR
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError, StorageError
from l2hmc.storage.checkpoint import Checkpoint, read_checkpoint
from l2hmc.storage.folder import RunFolder

# Folders that this process has named but perhaps not yet made.
_claimed: set[Path] = set()
_OWN_TO_A_RANK = ("outdir", "seed", "device", "threads")  # rank 0 decides the first two
ARCHITECTURE_KEYS = keys_with(ARCHITECTURE, Config)
_MAY_CHANGE = keys_with(OPERATIONAL, Config) + keys_with(SHARING, Config)
_BATCH = "ranks x dynamics.nchains x gradient_accumulation_steps"


class Resolved(NamedTuple):
    config: Config  # with its seed, outdir and architecture settled
    folder: RunFolder
    loaded: Checkpoint | None  # the weights that `load=` names, unless the run is under way


def folder_for(config: Config, ranks: Ranks) -> RunFolder:
    path = Path(config.outdir).expanduser() if config.outdir else _default_outdir(config)
    return RunFolder(Path(ranks.broadcast(str(path.absolute()))))


def seed_for(config: Config, earlier: Config | None, ranks: Ranks) -> int:
    drawn = earlier.seed if earlier else secrets.randbelow(2**32)
    return ranks.broadcast(drawn if config.seed is None else config.seed)


def counted(ranks: Ranks) -> int | None:
    """The value of the key `ranks`."""
    return None if ranks.is_alone else ranks.engine.size


def resolve(config: Config, ranks: Ranks) -> Resolved:
    """Settles what the config leaves open, and refuses a folder that holds another run."""
    if not ranks.agree({k: a for k, a in flat_values(config).items() if k not in _OWN_TO_A_RANK}):
        raise ConfigError("the ranks were given different settings: start all with one command")
    folder = folder_for(config, ranks)
    own = own_checkpoint(config, folder)
    earlier = _config_of(own) if own else None
    loaded = read_checkpoint(_find(config.load)) if config.load and not own else None
    changes: dict[str, object] = {"outdir": str(folder.path), "ranks": counted(ranks)}
    changes["seed"] = seed_for(config, earlier, ranks)
    changes |= _found_flow_time(config, earlier)
    changes["start_sha256"] = start_digest(config, earlier)
    if own and earlier:
        changes |= _lengths_already_run(config, earlier, own)
    if loaded:
        changes |= _loaded_architecture(config, loaded)
    elif own and earlier and (own.has_weights or config.load):
        changes |= _architecture(config, earlier)
    else:
        changes |= shift_keys(config)
    config = replace(config, changes)
    config = replace(config, first_steps(config, earlier if own and own.has_weights else None))
    if own:
        check_resumable(config, own, folder)
    if not earlier or earlier.wilson_loops != config.wilson_loops:
        config.wilson_loops.refuse_roughening()
    return Resolved(config, folder, loaded)


def shift_keys(config: Config) -> dict[str, object]:
    """The settled keys of the learned shift and of the masks, whose defaults depend on others."""
    used = {
        "network.patch": config.patch,
        "network.sweeps": config.sweeps,
        "network.masks": config.masks,
    }
    return {key: a if config[key] is None else config[key] for key, a in used.items()}


def _config_of(checkpoint: Checkpoint) -> Config:
    return validate(checkpoint.config)


def with_loaded_architecture(config: Config) -> Config:
    if not config.load:
        return config
    return replace(config, _loaded_architecture(config, read_checkpoint(_find(config.load))))


def as_resumed(config: Config, earlier: Config) -> Config:
    """The config with what it leaves open settled as in an earlier run."""
    seed = earlier.seed if config.seed is None else config.seed
    architecture = {} if earlier.stages else _architecture(config, earlier)
    settled = {"seed": seed, "ranks": earlier.ranks} | first_steps(config, earlier)
    return replace(config, settled | architecture | _found_flow_time(config, earlier))


def _lengths_already_run(config: Config, earlier: Config, own: Checkpoint) -> dict[str, Any]:
    """Draws and training are never undone, so config.yaml must not count fewer than there are."""
    stages, steps, kept = own.progress["stages"], config.steps, dict[str, Any]()
    trained = stages.get("train", {"step": 0, "notes": {}})
    by_eras = "courses" not in trained["notes"]
    if by_eras and 0 < steps.nera < earlier.steps.nera and trained["step"] > steps.training:
        kept = {key: earlier[key] for key in ("steps.nera", BETAS)}
    draws = max((stages[n]["rows"] for n in config.stage_names[1:] if n in stages), default=0)
    only_trains = not steps.test and steps.nera > earlier.steps.nera
    if steps.test < min(draws, earlier.steps.test) and not only_trains:
        adaptive = earlier.steps.adaptive
        kept |= {"steps.test": earlier.steps.test if adaptive else draws, ADAPTIVE: adaptive}
    return kept


def _found_flow_time(config: Config, earlier: Config | None) -> dict[str, Any]:
    return {"flow.time": earlier.flow.time} if earlier and config.flow.time == "scales" else {}


def first_steps(config: Config, earlier: Config | None) -> dict[str, Any]:
    """The step size and the learning rate, if they are left open."""
    usual = {"dynamics.eps": config.eps, "learning_rate.lr_init": config.lr_init}
    return {key: earlier[key] if earlier else a for key, a in usual.items() if config[key] is None}


def _loaded_architecture(config: Config, loaded: Checkpoint) -> dict[str, Any]:
    source = _config_of(loaded)
    _check_fit(config, source)
    return _architecture(config, source)


def _architecture(config: Config, source: Config) -> dict[str, Any]:
    """What the config takes over from the run that made its weights."""
    patch, sweeps = config.network.patch, config.network.sweeps
    shift = shift_keys(source) | ({} if sweeps is None else {"network.sweeps": sweeps})
    if not config.load:
        given = {"network.patch": patch, "network.masks": config.network.masks}
        return shift | {key: value for key, value in given.items() if value is not None}
    # A checkpoint is data: it never decides which code is imported.
    for key, block in source.modules.items():
        if block != config[key]:
            raise ConfigError(f"load={config.load} needs {key}={show(block)}")
    return {k: a for k, a in flat_values(source).items() if among(k, ARCHITECTURE_KEYS)} | shift


def own_checkpoint(config: Config, folder: RunFolder) -> Checkpoint | None:
    """The folder's checkpoint, if any. A folder with results that cannot go on is refused."""
    if not (results := folder.results(config.stage_names)):
        return None
    if not config.restore:
        raise StorageError(
            f"restore=false, but {folder.path} already holds a run: choose another outdir, "
            "remove that one, or set restore=true to continue it"
        )
    if folder.checkpoint not in results:
        raise StorageError(
            f"{results[0]} exists, with no checkpoint.h5 to continue from: choose another outdir"
        )
    return read_checkpoint(folder.checkpoint)


def _of_unmeasured_observables(config: Config) -> list[str]:
    """The groups of keys that have the name of an observable which this run does not measure."""
    return [name for name in NAMED_OBSERVABLES if name not in config.observables]


def lasting_values(config: Config) -> dict[str, Any]:
    """What a resumed run must keep."""
    values = {k: a for k, a in flat_values(config).items() if not among(k, _MAY_CHANGE)}
    counts: dict[str, Any] = {"nchains": config.eval_chains, "network.sweeps": config.sweeps}
    counts["network.masks"] = config.masks
    values |= {key: None for key in values if among(key, _of_unmeasured_observables(config))}
    if config.group.abelian:
        values["wilson_loops.smearing"] = None
    return values | {_BATCH: config.global_batch} | counts


def changed_keys(earlier: Config, config: Config) -> list[str]:
    """The lasting values that differ. Observables may be added."""
    stored, wanted = lasting_values(earlier), lasting_values(config)
    if all(entry in config.observables for entry in earlier.observables):
        free = ["observables", *_of_unmeasured_observables(earlier)]
        wanted = {key: value for key, value in wanted.items() if not among(key, free)}
    return [key for key, value in wanted.items() if value != stored[key]]


def _not_yet_used(checkpoint: Checkpoint, config: Config) -> list[str]:
    """The keys of samplers that have not begun. They may be added with settings of their own."""
    begun = {name: s["notes"] for name, s in checkpoint.progress["stages"].items() if s["step"]}
    if any("block" in notes for notes in begun.values()):  # a user's sampler may build on any
        return []
    learned = [*LEARNED_KEYS, _BATCH, FIRST_BETA, BETAS]
    unused = [] if checkpoint.has_weights or config.load else learned
    return unused + ([] if {"hmc", "winding"} & begun.keys() else [*HMC_KEYS])


def _earlier_stage(config: Config) -> str | None:
    """The name of the folder that `load` names, if that lies beside the run's own."""
    load = Path(config.load or "")
    return load.name if config.outdir and load.parent == Path(config.outdir).parent else None


def tuned_keys(stages: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The settings of the stages that have begun, by their keys. Of two, the first counts."""
    begun = [stage["notes"].get("keys", {}) for stage in stages if stage["step"]]
    return {key: value for keys in reversed(begun) for key, value in keys.items()}


def _settings_in_use(config: Config, checkpoint: Checkpoint) -> dict[str, Any]:
    """The other settings of the built-in samplers that have begun, if their keys may be changed."""
    found = {}
    for name, sampler in built_in(config).items():
        stage = checkpoint.progress["stages"].get(name, {"step": 0})
        for setting, value in stage["notes"].get("settings", {}).items() if stage["step"] else ():
            if setting not in sampler.clocked and among(
                key := sampler.keys.get(setting, ""), _MAY_CHANGE
            ):
                found[key] = value
    return found


def check_resumable(config: Config, checkpoint: Checkpoint, folder: RunFolder) -> None:
    earlier = _config_of(checkpoint)
    stored, wanted = lasting_values(earlier), lasting_values(config)
    free = _not_yet_used(checkpoint, config)
    if (stage := _earlier_stage(config)) and stage == _earlier_stage(earlier):
        free.append("load")  # a run with stages may have moved as a whole
    keys = [key for key in changed_keys(earlier, config) if not among(key, free)]
    for key, value in tuned_keys(checkpoint.progress["stages"].values()).items():
        if (now := flat_values(config)[key]) not in (None, value):
            keys.append(key)
            stored[key], wanted[key] = value, now
    for key, value in _settings_in_use(config, checkpoint).items():
        if key not in keys and config[key] not in (None, value):
            keys.append(key)
            stored[key], wanted[key] = value, config[key]
    for entry in config.samplers or ():
        found = (
            checkpoint.progress["stages"].get(entry["name"]) if isinstance(entry, dict) else None
        )
        if found and found["step"] and found["notes"].get("block", entry) != entry:
            keys.append(f"the sampler {sampler_name(entry)}")
            stored[keys[-1]], wanted[keys[-1]] = found["notes"]["block"], entry
    changed = [f"{key}={show(wanted[key])} (it was {show(stored[key])})" for key in keys]
    if changed:
        raise ConfigError(
            f"cannot resume {folder.path} with {', '.join(changed)}. Keep its settings, "
            "or choose another outdir; load= carries the weights over"
        )


def _default_outdir(config: Config) -> Path:
    digest = hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:8]
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{digest}"
    paths = (Path(OUTPUTS_DIR, stem + f"-{n}" * (n > 1)).absolute() for n in count(1))
    path = next(path for path in paths if path not in _claimed and not path.exists())
    _claimed.add(path)
    return path


def _find(load: str) -> Path:
    path = Path(load).expanduser()
    named = {file.stem: file for file in sorted(shipped("checkpoints").glob("*.h5"))}
    for candidate in (path, RunFolder(path).checkpoint, named.get(load.lower(), path)):
        if candidate.is_file():
            return candidate
    raise ConfigError(
        f"load={load}: there is no such checkpoint file or run folder. "
        f"The trained samplers are {', '.join(named)}"
    )


def _check_fit(config: Config, source: Config) -> None:
    keys = ["group"] + ["latvolume"] * source.network.tied_to_volume
    for key in keys:
        if (needed := getattr(source.dynamics, key)) != getattr(config.dynamics, key):
            raise ConfigError(
                f"load={config.load} holds a {source.network.kind} sampler "
                f"that needs dynamics.{key}={show(needed)}"
            )
