"""`key=value` words: from what a user typed, or from a dict, to what Hydra's grammar reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from l2hmc.configs.base import plain
from l2hmc.configs.defaults import presets
from l2hmc.configs.fields import fold
from l2hmc.configs.keys import FREE_KEYS, among, flatten, show
from l2hmc.configs.schema import Config, all_text_keys
from l2hmc.configs.yaml_files import read_settings
from l2hmc.errors import ConfigError
from l2hmc.storage import migrate

_MAX_OVERRIDE_LENGTH = 8192
_QUOTED = r"""\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")\s*"""
_WHOLE = r"\$\{[^}]*\}|\\,"  # an interpolation, or an escaped comma
_SWEPT_TEXT = re.compile(rf"{_QUOTED}(?=,|$)|(?:{_WHOLE}|[^,])+", re.DOTALL)
_ITEM = re.compile(rf"{_QUOTED}|(?:\$\{{[^}}]*\}}|\\.|[^\[\]{{}},])+", re.DOTALL)
_ITEM_NAME = re.compile(r"\s*([\w.-]+)\s*:")
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|interval|tag|sort|shuffle|str|int|float)\(.*,")


def clean_override(override: str, sweep: bool = False) -> str:
    """Quotes names, paths and other text, which Hydra would refuse or take for numbers."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if len(override) > _MAX_OVERRIDE_LENGTH:
        raise ConfigError(f"{show(override)} is over {_MAX_OVERRIDE_LENGTH} characters long")
    if not equals and not key.startswith("~"):
        raise ConfigError(f"cannot read {show(override)}: write each setting as key=value")
    bare = key.lstrip("+")
    if among(bare, FREE_KEYS):  # the defaults do not list what these hold
        key = "++" + bare
    elif not value or (sweep and _SWEEP_FUNCTION.match(value)):
        pass
    elif all_text_keys().get(bare) is False:
        parts = [part.replace("\\,", ",") for part in _SWEPT_TEXT.findall(value)]
        value = ",".join(map(_as_text, parts if sweep else [value]))
    elif bare in presets():
        value = {fold(option): option for option in presets()[bare]}.get(fold(value), value)
    elif bare == "dynamics.latvolume" and re.fullmatch(r"\(?[\d, ]+\)?", value) and not sweep:
        value = f"[{value.strip('()')}]"
    elif all_text_keys().get(bare) and "," in value and value[0] not in "['\"" and not sweep:
        value = _with_text_quoted(bare, f"[{value}]")
    else:
        value = _with_text_quoted(bare, value)
    return key + equals + value


def _as_text(value: str) -> str:
    if value.strip() in ("", "null") or re.fullmatch(_QUOTED, value, re.DOTALL):
        return value
    return _quote(value.strip())


def _with_text_quoted(key: str, value: str) -> str:
    """Goes through nested lists and dicts, and quotes each item that belongs to a text key."""
    opened: list[tuple[str, str]] = []  # each open bracket, and the key that it is the value of
    result, at = "", 0
    while at < len(value):
        if item := _ITEM.match(value, at):
            is_text = Config._is_text(key) and "\\" not in item[0]
            result, at = result + (_as_text(item[0]) if is_text else item[0]), item.end()
            continue
        mark = value[at]
        result, at = result + mark, at + 1
        if mark in "[{":
            opened.append((mark, key))
        elif mark in "]}" and opened:
            key = opened.pop()[1]
        starts_entry = mark in "{," and opened and opened[-1][0] == "{"
        if starts_entry and (name := _ITEM_NAME.match(value, at)):
            key, result, at = f"{opened[-1][1]}.{name[1]}", result + name[0], name.end()
    return result


def dict_to_list_of_overrides(settings: Mapping[str, Any]) -> list[str]:
    """`{"steps": {"nera": 2}}` becomes `["steps.nera=2"]`."""
    values = flatten(migrate.config(plain(settings)))
    return [f"{key}={_literal(value)}" for key, value in values.items()]


def read_overrides(path: Path) -> list[str]:
    """The settings of a YAML file, such as a run's config.yaml."""
    return dict_to_list_of_overrides(
        migrate.config_file(path, read_settings(path, Config._is_text))
    )


def _quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        is_word = re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII)
        reserved = value.lower() in ("null", "true", "false", "inf", "nan")
        return value if is_word and not reserved else _quote(value)
    return show(value)
