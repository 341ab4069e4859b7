"""Reads settings from files as people save and type them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from l2hmc.errors import ConfigError

IsText = Callable[[str], bool]  # whether a dotted key holds text

_MAX_FILE_BYTES = 2**18
_MAX_ALIASES = 16
_TAG = "tag:yaml.org,2002:"


def _read_text(path: Path) -> str:
    from bs4 import UnicodeDammit  # slow to import, and most commands read no file

    with path.open("rb") as file:
        raw = file.read(_MAX_FILE_BYTES + 1)
    if len(raw) > _MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {_MAX_FILE_BYTES} bytes")
    return UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def read_yaml_text(path: Path) -> str:
    """Whatever encoding, line ends and indentation an editor gave it."""
    return _read_text(path).replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").expandtabs(2)


def as_typed(text: str, is_text: IsText) -> str:
    """The same YAML, safe from its version 1.1, which reads 010 as 8 and a name 6.10 as 6.1."""
    if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)) > _MAX_ALIASES:
        raise ValueError(f"it has more than {_MAX_ALIASES} aliases")

    def visit(node: yaml.Node, key: str) -> None:
        if isinstance(node, yaml.MappingNode):
            for name, child in node.value:
                visit(child, key if name.value == "<<" else f"{key}.{name.value}".lstrip("."))
        elif isinstance(node, yaml.SequenceNode):
            for child in node.value:
                visit(child, key)
        elif isinstance(node, yaml.ScalarNode) and not node.style and node.tag != _TAG + "null":
            if is_text(key):
                node.tag, node.style = _TAG + "str", '"'
            elif re.fullmatch(r"[-+]?0[0-9]+", node.value):
                node.tag, node.value = _TAG + "int", str(int(node.value))

    if (root := yaml.compose(text, yaml.SafeLoader)) is None:
        return ""
    visit(root, "")
    return yaml.serialize(root, Dumper=yaml.SafeDumper)


def read_settings(path: Path, is_text: IsText = lambda key: False) -> dict[str, Any]:
    """Of a YAML or JSON file. Any `${...}` is left as it is."""
    with explained_reading(path):
        text = as_typed(read_yaml_text(path), is_text)
        return _mapping(OmegaConf.to_container(OmegaConf.create(text)))


def read_json(path: Path) -> dict[str, Any]:
    with explained_reading(path):
        return _mapping(json.loads(_read_text(path)))


def _mapping(settings: Any) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise ValueError("it holds no `key: value` lines")
    return settings


@contextmanager
def explained_reading(path: Path) -> Iterator[None]:
    try:
        yield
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
