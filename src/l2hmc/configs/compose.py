"""Hydra composition of conf/ and `key=value` overrides."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from l2hmc.configs.fields import fold
from l2hmc.configs.keys import flatten, show
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import shipped, unknown_key, validate
from l2hmc.errors import ConfigError

_TEXT_KEYS = ("name", "outdir", "load", "start", "dynamics.group", "aim_repo", "ds_config_path")
_MAX_OVERRIDE_LENGTH = 8192
_MAX_FILE_BYTES = 2**18
_MAX_ALIASES = 16


def get_config(overrides: Sequence[str] = ()) -> Config:
    """The defaults with `key=value` overrides applied, validated and frozen."""
    if isinstance(overrides, str):
        overrides = [overrides]
    cleaned = [clean_override(override) for override in overrides]
    refuse_two_betas(cleaned)
    with explained_errors(), _own_hydra():
        return from_composed(compose("config", cleaned))


def refuse_two_betas(overrides: Sequence[str]) -> None:
    """`beta` replaces the end of the annealing, so typing both would lose one of them."""
    typed = dict(word.partition("=")[::2] for word in overrides)
    beta, final = typed.get("beta", "null"), typed.get("annealing_schedule.beta_final")
    if beta != "null" and final not in (None, beta):
        raise ConfigError(
            f"beta={beta} contradicts annealing_schedule.beta_final={final}: give one"
        )


def dict_to_list_of_overrides(settings: Mapping[str, Any]) -> list[str]:
    """`{"steps": {"nera": 2}}` becomes `["steps.nera=2"]`."""
    return [f"{key}={_literal(value)}" for key, value in flatten(settings).items()]


def read_yaml_text(path: Path) -> str:
    """Whatever encoding, line ends and indentation an editor gave it."""
    with path.open("rb") as file:
        raw = file.read(_MAX_FILE_BYTES + 1)
    if len(raw) > _MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {_MAX_FILE_BYTES} bytes")
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252")
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").expandtabs(2)


def read_overrides(path: Path) -> list[str]:
    """The settings of a YAML file, such as a run's config.yaml."""
    return dict_to_list_of_overrides(read_settings(path))


def read_settings(path: Path) -> dict[str, Any]:
    """Of a YAML or JSON file."""
    try:
        text = read_yaml_text(path)
        if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)) > _MAX_ALIASES:
            raise ValueError(f"it has more than {_MAX_ALIASES} aliases")
        settings = OmegaConf.to_container(OmegaConf.create(text))
        if not isinstance(settings, dict):
            raise ValueError("it holds no `key: value` lines")
        return cast(dict[str, Any], settings)
    except (
        OSError,
        ValueError,
        yaml.YAMLError,
        OmegaConfBaseException,
        RecursionError,
        AssertionError,
    ) as error:
        cause = (
            getattr(error, "strerror", None) or " ".join(str(error).split()) or "it is no mapping"
        )
        raise ConfigError(f"cannot read {path}: {cause}") from None


def from_composed(composed: DictConfig) -> Config:
    with explained_errors():
        tree = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    return validate(cast(dict[str, Any], tree))


def clean_override(override: str, sweep: bool = False) -> str:
    """Quotes names and paths, which may hold anything that Hydra's grammar forbids."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if len(override) > _MAX_OVERRIDE_LENGTH:
        raise ConfigError(f"{show(override)} is over {_MAX_OVERRIDE_LENGTH} characters long")
    if not equals and not key.startswith("~"):
        raise ConfigError(f"cannot read {show(override)}: write each setting as key=value")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_text = key in _TEXT_KEYS and value not in ("", "null") and not (sweep and "," in value)
    if is_text and not quoted:
        value = _quote(value)
    elif key in (path.name for path in shipped("conf").iterdir()):
        presets = {fold(path.stem): path.stem for path in (shipped("conf") / key).glob("*.yaml")}
        value = presets.get(fold(value), value)
    elif key == "dynamics.latvolume" and re.fullmatch(r"\(?[\d, ]+\)?", value) and not sweep:
        value = f"[{value.strip('()')}]"
    return key + equals + value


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
def _own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra app itself."""
    state = GlobalHydra.instance()
    outer, state.hydra = state.hydra, None
    try:
        with initialize_config_dir(str(shipped("conf")), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer


def _quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return text if re.fullmatch(r"[A-Za-z_/][\w./-]*", text, re.ASCII) else _quote(text)
    return show(value)
