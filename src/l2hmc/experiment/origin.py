"""Where a run comes from: a new folder, its own checkpoint, or another run's weights."""

import hashlib
import secrets
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from l2hmc.configs.keys import ARCHITECTURE, OPERATIONAL, among, show
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import flat_values, replace, validate
from l2hmc.errors import ConfigError, StorageError
from l2hmc.storage.checkpoint import Checkpoint, read_checkpoint
from l2hmc.storage.folder import RunFolder

# Folders that this process has named but perhaps not yet made.
_claimed: set[Path] = set()


class Origin(NamedTuple):
    config: Config  # with its seed, outdir and architecture settled
    folder: RunFolder
    loaded: Checkpoint | None  # the weights that `load=` names, unless the run is under way


def folder_for(config: Config) -> RunFolder:
    path = Path(config.outdir).expanduser() if config.outdir else _default_outdir(config)
    return RunFolder(path.absolute())


def resolve(config: Config) -> Origin:
    folder = folder_for(config)
    changes: dict[str, object] = {"outdir": str(folder.path)}
    source = loaded = None
    if own := own_checkpoint(config, folder):
        source = validate(own.config)
        changes["seed"] = source.seed if config.seed is None else config.seed
    else:
        changes["seed"] = secrets.randbelow(2**32) if config.seed is None else config.seed
        if config.load:
            loaded = read_checkpoint(_find(config.load))
            source = validate(loaded.config)
            _check_fit(config, source)
    if source and config.load:
        # A checkpoint is data: it never decides which code is imported.
        if source.network.custom != config.network.custom:
            raise ConfigError(
                f"load={config.load} needs network.custom={show(source.network.custom)}"
            )
        changes |= {k: value for k, value in flat_values(source).items() if among(k, ARCHITECTURE)}
    config = replace(config, changes)
    if own:
        check_resumable(config, own, folder)
    return Origin(config, folder, loaded)


def own_checkpoint(config: Config, folder: RunFolder) -> Checkpoint | None:
    """Refuses a folder whose results this run could only overwrite."""
    if not (results := folder.results()):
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


def check_resumable(config: Config, checkpoint: Checkpoint, folder: RunFolder) -> None:
    stored, wanted = flat_values(validate(checkpoint.config)), flat_values(config)
    changed = [
        f"{key}={show(value)} (it was {show(stored.get(key))})"
        for key, value in wanted.items()
        if value != stored.get(key) and not among(key, OPERATIONAL)
    ]
    if changed:
        raise ConfigError(
            f"cannot resume {folder.path} with {', '.join(changed)}. Repeat its settings, "
            "or choose another outdir; load= carries the weights over"
        )


def _default_outdir(config: Config) -> Path:
    digest = hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:8]
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{digest}"
    paths = (Path("outputs", stem + f"-{n}" * (n > 1)).absolute() for n in count(1))
    path = next(path for path in paths if path not in _claimed and not path.exists())
    _claimed.add(path)
    return path


def _find(load: str) -> Path:
    path = Path(load).expanduser()
    for candidate in (path, RunFolder(path).checkpoint):
        if candidate.is_file():
            return candidate
    raise ConfigError(f"load={load}: there is no such checkpoint file or run folder")


def _check_fit(config: Config, source: Config) -> None:
    keys = ["group"] + ["latvolume"] * source.network.tied_to_volume
    for key in keys:
        if (needed := getattr(source.dynamics, key)) != getattr(config.dynamics, key):
            raise ConfigError(
                f"load={config.load} holds a {source.network.kind} sampler "
                f"that needs dynamics.{key}={show(needed)}"
            )
