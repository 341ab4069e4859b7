"""From plain data to a `Config`, or to a message that names each mistake."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from l2hmc.configs.fields import Section
from l2hmc.configs.keys import among, flatten, show, unflatten
from l2hmc.configs.schema import GROUPS, Config
from l2hmc.errors import ConfigError

SectionType = TypeVar("SectionType", bound=Section)

_DENSE_ONLY = (
    "network.units",
    "network.activation_fn",
    "network.dropout_prob",
    "network.use_batch_norm",
    "conv",
    "dynamics.use_ncp",
    "dynamics.use_split_xnets",
    "net_weights.x",
    "net_weights.v.s",
    "net_weights.v.q",
)


def shipped(name: str) -> Path:
    """A folder that lies inside the package in a wheel, and beside src/ in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


@cache
def defaults() -> dict[str, Any]:
    """Every key with its default value."""
    tree = yaml.safe_load((shipped("conf") / "config.yaml").read_text())
    tree["conv"] = yaml.safe_load((shipped("conf") / "conv" / "none.yaml").read_text())
    return flatten({name: tree[name] for name in Config.model_fields})


def unknown_key(key: str) -> str:
    close = [known for known in defaults() if known.endswith("." + key)]
    close = close or get_close_matches(key, defaults(), n=1)
    mend = f"did you mean {' or '.join(close)}?" if close else "l2hmc --help lists the keys"
    return f"unknown key {show(key)}: {mend}"


def validate(tree: Mapping[str, Any]) -> Config:
    """Keys that `tree` lacks take their defaults, so configs of earlier releases stay valid."""
    given = flatten(tree)
    missing = {key: value for key, value in defaults().items() if not among(key, given)}
    try:
        config = Config.model_validate(unflatten(missing | given))
    except ValidationError as error:
        raise ConfigError("\n".join(map(_describe, error.errors()))) from None
    except (TypeError, AttributeError):
        raise ConfigError("a key is given both as a value and as a group of keys") from None
    if idle := list(_keys_without_effect(config)):
        raise ConfigError("\n".join(idle))
    return config


def validate_section(section: type[SectionType], name: str, values: dict[str, Any]) -> SectionType:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise ConfigError("\n".join(f"{name}.{_describe(p)}" for p in error.errors())) from None


def flat_values(config: Config) -> dict[str, Any]:
    return flatten(config.model_dump(mode="json"))


def replace(config: Config, changes: Mapping[str, Any]) -> Config:
    return validate(flat_values(config) | dict(changes))


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        return unknown_key(key)
    if problem["type"] == "model_type":
        return f"{key}={show(problem['input'])}: {key} is a group; set the keys inside it"
    if problem["type"] == "value_error" and isinstance(problem["input"], dict):
        return reason
    return f"{key}={show(problem['input'])}: {reason[0].lower()}{reason[1:]}"


def _keys_without_effect(config: Config) -> Iterator[str]:
    dense, group = config.network.kind == "dense", config.dynamics.group
    idle, other = (("network.basis_size",), "equivariant") if dense else (_DENSE_ONLY, "dense")
    for key, value in flat_values(config).items():
        if value == defaults().get(key) or (key.startswith("net_weights") and value == 0):
            continue
        if among(key, GROUPS[group].idle_keys):
            yield f"{key}={show(value)} has no effect on dynamics.group={group}: leave it out"
        elif among(key, idle):
            yield (
                f"{key}={show(value)} has no effect on network={config.network.kind}: "
                f"leave it out, or set network={other}"
            )
