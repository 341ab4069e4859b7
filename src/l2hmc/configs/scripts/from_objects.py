"""A whole config from Python objects: groups built by hand, dicts, or Hydra's tree."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from l2hmc.configs.compose.request import Request, Source, is_record
from l2hmc.configs.schema.base import PathLike, plain
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.deepspeed import keys_set_by
from l2hmc.configs.schema.defaults import defaults, shipped
from l2hmc.configs.schema.key_group import KeyGroup, Origin, typed_keys
from l2hmc.configs.schema.keys import flatten
from l2hmc.configs.schema.validate import flat_values, replace, validate_as
from l2hmc.configs.schema.yaml_files import read_settings
from l2hmc.configs.scripts.environment import EnvConfig
from l2hmc.storage import migrate

Columns = str | Iterable[str] | None


class ExperimentConfig(Config):
    """The config that scripts get. docs/migrating.md describes what it adds to the schema."""

    @classmethod
    def _by_hand(cls, arguments: dict[str, Any]) -> Any:
        return as_config(_from_objects(arguments))

    @property
    def xdim(self) -> int:
        return self.dynamics.xdim

    @property
    def xshape(self) -> tuple[int, ...]:
        return self.dynamics.xshape

    @property
    def micro_batch_size(self) -> int:
        return self.dynamics.nchains

    @property
    def global_batch_size(self) -> int:
        """`global_batch`, on the ranks that are running if the key `ranks` is still null."""
        return self.global_batch * (1 if self.ranks else self.env.world_size)

    @property
    def env(self) -> EnvConfig:
        return EnvConfig()

    def rank(self) -> int:
        return self.env.rank

    def to_str(self) -> str:
        """A relative path that names the lattice, the architecture and the framework."""
        conv = [self.conv.to_str()] * bool(self.conv.filters)
        return "/".join([self.dynamics.to_str(), self.network.to_str(), *conv, self.framework])

    def get_checkpoint_dir(self) -> Path:
        """A folder for this architecture, to give as `outdir`. It is not made here."""
        return shipped("checkpoints") / self.to_str()

    def load_ds_config(self, fpath: PathLike | None = None) -> dict[str, Any]:
        """The DeepSpeed settings in this file, or else in `ds_config_path`. It changes nothing."""
        path = fpath or self.ds_config_path
        return read_settings(Path(path).expanduser()) if path else {}

    def set_ds_config(self, ds_config: Mapping[str, Any]) -> None:
        """Sets `ds_config`. Its optimizer and half precision set our own keys for those."""
        settings = plain(ds_config)
        changes = {"ds_config": settings} | keys_set_by(settings)
        self._become(changed(self, changes))


def _from_objects(arguments: Mapping[str, Any]) -> Config:
    groups = {key.partition(".")[0] for key in defaults() if "." in key}
    arguments = {name: a for name, a in arguments.items() if a is not None or name not in groups}
    values = flatten(migrate.config(plain(arguments)))
    typed = set(typed_keys(arguments))
    if is_record(values) and not any(isinstance(a, KeyGroup) for a in arguments.values()):
        # A run stores no `beta`. Hydra's tree has one, and no longer tells what was typed.
        typed = {k for k in values if "beta" in values and values[k] != defaults().get(k)}
    elif isinstance(arguments.get("dynamics"), KeyGroup):
        values.setdefault("nchains", None)
    if "annealing_schedule.beta_init" in typed and isinstance(
        arguments.get("annealing_schedule"), KeyGroup
    ):
        typed.add("annealing_schedule.beta_final")  # the schedule has settled its own end
    sources = [Source(values.keys(), typed=False), Source(typed, typed=True)]
    return Request(values, sources).config()


def as_config(config: Any, keep: Columns = None, skip: Columns = None) -> ExperimentConfig:
    """A config or a mapping of its keys, with the columns that the caller chose."""
    config = config if isinstance(config, Config) else _from_objects(plain(config))
    if not isinstance(config, ExperimentConfig):
        origin, config = config._origin, validate_as(ExperimentConfig, flat_values(config))
        config._origin = Origin(origin.typed, origin.notices)
    chosen = {
        key: [names] if isinstance(names, str) else list(names)
        for key, names in (("keep", keep), ("skip", skip))
        if names is not None
    }
    return changed(config, chosen) if chosen else config


def changed(config: ExperimentConfig, changes: Mapping[str, Any]) -> ExperimentConfig:
    """The config with changes that its user made."""
    result = replace(config, changes)
    result._origin.typed |= changes.keys()
    return result
