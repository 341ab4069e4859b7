"""Hydra composition of conf/ and `key=value` overrides."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from l2hmc.configs.compose.request import Request, Source, Values, is_record
from l2hmc.configs.compose.words import clean_override
from l2hmc.configs.schema.base import plain
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.defaults import defaults, shipped, unknown_key
from l2hmc.configs.schema.keys import among, flatten, show, unflatten
from l2hmc.errors import ConfigError
from l2hmc.storage import migrate

# The presets that conf/config.yaml picks are defaults, unless a user names them.
_DEFAULT_FILES = ("config", "network/equivariant", "conv/none")


def compose_config(overrides: Sequence[str]) -> Config:
    words = [clean_override(override) for override in overrides]
    with explained_errors(), own_hydra():
        sources = [*preset_sources("config", words), *word_sources(words)]
        return request_of(compose("config", words), sources).config()


def request_of(composed: DictConfig, sources: Sequence[Source]) -> Request:
    tree = cast(Values, OmegaConf.to_container(composed, throw_on_missing=True))
    chosen = {key for source in sources for key in source.keys}
    values = {
        key: value
        for key, value in flatten(migrate.config(plain(tree))).items()
        if key in chosen or key not in defaults() or value != defaults()[key]
    }
    return Request(values, sources, partial(_interpolated, composed))


def _interpolated(composed: DictConfig, values: Values) -> Values:
    if "${" not in str(values):
        return values
    with explained_errors():
        tree = OmegaConf.create(unflatten(values))
        OmegaConf.set_cache(tree, OmegaConf.get_cache(composed))  # ${now:...} is read only once
        resolved = OmegaConf.to_container(tree, resolve=True)
        OmegaConf.copy_cache(tree, composed)
    return flatten(cast(Values, resolved))


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+")


def preset_sources(config_name: str, words: Sequence[str]) -> Iterator[Source]:
    """The files that Hydra composes for these overrides, in its order. It must be initialised."""
    loader = GlobalHydra.instance().config_loader()
    choices = [word for word in words if not _is_a_key(key_of(word).lstrip("~"))]
    named = {key_of(word) for word in choices}
    for entry in loader.compute_defaults_list(config_name, choices, RunMode.RUN).defaults:
        path = entry.config_path or ""
        folders = (folder for folder in loader.get_sources() if folder.is_config(path))
        if path.startswith("hydra/") or not (folder := next(folders, None)):
            continue
        ours, (group, _, option) = folder.path == str(shipped("conf")), path.rpartition("/")
        if ours and path.removesuffix(".yaml") in _DEFAULT_FILES and group not in named:
            continue
        tree = OmegaConf.to_container(folder.load_config(path).config)
        values = flatten(migrate.config(plain({entry.package: tree} if entry.package else tree)))
        values = {key: a for key, a in values.items() if not among(key, ("defaults", "hydra"))}
        preset = f"{group}={option}" if group in named else ""
        yield Source(values.keys(), not (ours or is_record(values)), preset, values)


def _is_a_key(key: str) -> bool:
    return key in defaults() or ("." in key and not key.startswith("hydra.searchpath"))


def word_sources(words: Sequence[str]) -> list[Source]:
    """One source, or two if the words hold a complete config and changes to it."""
    keys = [key for word in words for key in _keys_set_by(word)]
    if not is_record(first := set(keys) - {"beta"}):
        return [Source(set(keys), typed=True)]
    again = {key for key in keys if keys.count(key) > 1 or key == "beta"}
    return [Source(first, typed=False), Source(again, typed=True)]


def _keys_set_by(word: str) -> Iterator[str]:
    key, value = key_of(word), word.partition("=")[2]
    inside = [key]
    if value.startswith("{") and key not in defaults():
        inside = list(flatten({key: OverridesParser.create().parse_override(word).value()}))
    for name in inside:
        # A word may reach into a key's value, as `dynamics.latvolume.0=8` does.
        while name and name not in defaults():
            name = name.rpartition(".")[0]
        if name:
            yield name


@contextmanager
def explained_errors() -> Iterator[None]:
    """Turns the errors of Hydra, OmegaConf and YAML into short ones."""
    try:
        yield
    except OverrideParseException as error:
        raise ConfigError(
            f"cannot read {show(error.override)}: write key=value, a list as [1,2], "
            "and quote other punctuation"
        ) from None
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if error.options:
            raise ConfigError(f"{group}={name}: use one of {', '.join(error.options)}") from None
        raise ConfigError(str(error).splitlines()[0]) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, RecursionError) as error:
        if found := re.search(r"Could not override '([^']*)'", str(error)):
            raise ConfigError(unknown_key(found[1])) from None
        raise ConfigError("\n".join(str(error).strip().splitlines()[:5])) from None


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra app itself."""
    state = GlobalHydra.instance()
    outer, state.hydra = state.hydra, None
    try:
        with initialize_config_dir(str(shipped("conf")), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer
