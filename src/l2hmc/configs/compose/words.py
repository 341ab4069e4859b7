"""`key=value` words: from what a user typed, or from a dict, to what Hydra's grammar reads."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from antlr4 import CommonTokenStream, InputStream
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.overrides_visitor import HydraErrorListener
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.grammar.gen.OverrideLexer import OverrideLexer
from hydra.grammar.gen.OverrideParser import OverrideParser

from l2hmc.configs.schema.base import plain
from l2hmc.configs.schema.config import Config, all_text_keys
from l2hmc.configs.schema.defaults import presets
from l2hmc.configs.schema.fields import fold
from l2hmc.configs.schema.keys import FREE_KEYS, among, flatten, show
from l2hmc.configs.schema.yaml_files import read_settings
from l2hmc.errors import ConfigError
from l2hmc.storage import migrate

_MAX_OVERRIDE_LENGTH = 8192
_PREFIX = "key="
# Each holds the arguments of a user's class, which a later word may add to.
_BLOCKS = ("network.custom", "transformation.custom", "bias.coordinate")
# Hydra's parser is shown a letter in place of each of these, so that it reads any text.
_NOT_OF_A_STRUCTURE = r"""[^\[\]{},:'"\\$ \t]"""
_NOT_OF_A_SWEEP = r"""\$\{[^}]*\}|[^,'"\\ \t]"""


def clean_override(override: str, sweep: bool = False) -> str:
    """Quotes names, paths and other text, which Hydra would refuse or take for numbers."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if len(override) > _MAX_OVERRIDE_LENGTH:
        raise ConfigError(f"{show(override)} is over {_MAX_OVERRIDE_LENGTH} characters long")
    if not equals and not key.startswith("~"):
        raise ConfigError(f"cannot read {show(override)}: write each setting as key=value")
    bare = key.lstrip("+")
    key = "++" + bare if among(bare, _BLOCKS) else key
    if among(bare, FREE_KEYS):  # the defaults do not list what these hold
        key = "++" + bare
    elif not value or (sweep and _is_sweep_function(value)):
        pass
    elif all_text_keys().get(bare) is False:
        spans = _primitives(bare, value, _NOT_OF_A_SWEEP) if sweep else []
        parts = [value[span].replace("\\,", ",") for _, span in spans] or [value]
        value = ",".join(map(_as_text, parts))
    elif bare in presets():
        value = {fold(option): option for option in presets()[bare]}.get(fold(value), value)
    elif bare == "dynamics.latvolume" and re.fullmatch(r"\(?[\d, ]+\)?", value) and not sweep:
        value = f"[{value.strip('()')}]"
    elif all_text_keys().get(bare) and "," in value and value[0] not in "['\"" and not sweep:
        value = _with_text_quoted(bare, f"[{value}]")
    else:
        value = _with_text_quoted(bare, value)
    return key + equals + value


def _parsed(value: str) -> Any:
    """The tree of a value in Hydra's grammar, or None if it is not one."""
    lexer = OverrideLexer(InputStream(_PREFIX + value))
    parser = OverrideParser(CommonTokenStream(lexer))
    for reader in (lexer, parser):
        reader.removeErrorListeners()
        reader.addErrorListener(HydraErrorListener())
    try:
        return parser.override().value()
    except (HydraException, RecursionError):
        return None


def _is_sweep_function(value: str) -> bool:
    try:
        return (
            "," in value
            and not _parsed(value).simpleChoiceSweep()
            and (OverridesParser.create().parse_override(_PREFIX + value).is_sweep_override())
        )
    except (HydraException, AttributeError):
        return False


def _primitives(key: str, value: str, hidden: str) -> list[tuple[str, slice]]:
    """The key, and the place of each item of its value. A text may hold a quotation mark."""

    def span(node: Any) -> slice:
        return slice(node.start.start - len(_PREFIX), node.stop.stop + 1 - len(_PREFIX))

    def below(node: Any, key: str) -> Iterator[tuple[str, slice]]:
        if isinstance(node, OverrideParser.PrimitiveContext):
            yield key, span(node)
        elif isinstance(node, OverrideParser.DictKeyValuePairContext):
            yield from below(node.element(), f"{key}.{value[span(node.dictKey())].strip()}")
        else:
            for child in getattr(node, "children", None) or ():
                yield from below(child, key)

    for pattern in (hidden, f"{hidden}|['\"]"):
        if tree := _parsed(re.sub(pattern, lambda found: "x" * len(found[0]), value)):
            return list(below(tree, key))
    return []


def _as_text(value: str) -> str:
    value = value.strip()
    element = value[:1] in "'\"" and (tree := _parsed(value)) and tree.element()
    is_quoted = element and element.primitive() and element.primitive().QUOTED_VALUE()
    return value if is_quoted or value in ("", "null") else _quote(value)


def _with_text_quoted(key: str, value: str) -> str:
    """Quotes each item of a value, however deeply nested, that belongs to a text key."""
    may_hold_text = Config._is_text(key) or "{" in value
    for own, span in reversed(
        _primitives(key, value, _NOT_OF_A_STRUCTURE) if may_hold_text else []
    ):
        if Config._is_text(own) and "\\" not in value[span]:
            value = value[: span.start] + _as_text(value[span]) + value[span.stop :]
    return value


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
