"""A whole config from Python objects: groups built by hand, dicts, or Hydra's tree."""

from collections.abc import Iterable, Mapping
from typing import Any

from l2hmc.configs.base import plain
from l2hmc.configs.defaults import defaults
from l2hmc.configs.group import KeyGroup, typed_keys
from l2hmc.configs.keys import flatten
from l2hmc.configs.request import Request, Source, is_record
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.storage import migrate

Columns = str | Iterable[str] | None


def experiment_config(arguments: Mapping[str, Any]) -> Config:
    """What `ExperimentConfig(**arguments)` gives."""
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


def as_config(config: Any, keep: Columns = None, skip: Columns = None) -> Config:
    """A config or a mapping of its keys, with the columns that the caller chose."""
    config = config if isinstance(config, Config) else experiment_config(plain(config))
    chosen = {
        key: [names] if isinstance(names, str) else list(names)
        for key, names in (("keep", keep), ("skip", skip))
        if names is not None
    }
    return changed(config, chosen) if chosen else config


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """The config with changes that its user made."""
    result = replace(config, changes)
    result._origin.typed |= changes.keys()
    return result
