"""Validates one section, with a message that names each mistake."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from l2hmc.configs.schema.defaults import unknown_key
from l2hmc.configs.schema.fields import Section
from l2hmc.configs.schema.keys import show
from l2hmc.errors import ConfigError

SectionType = TypeVar("SectionType", bound=Section)


def validate_section(section: type[SectionType], name: str, values: dict[str, Any]) -> SectionType:
    """`name` comes before the section's keys in a message."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise ConfigError("\n".join(_describe(name, p) for p in error.errors())) from None


def _describe(name: str, problem: Mapping[str, Any]) -> str:
    key = ".".join(part for part in (name, *problem["loc"]) if part and isinstance(part, str))
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden" and any(isinstance(p, int) for p in problem["loc"]):
        return f"unknown key {key}: a group has match, lr_scale and weight_decay"
    if problem["type"] == "extra_forbidden":
        return unknown_key(key)
    if problem["type"] == "model_type":
        return f"{key}={show(problem['input'])}: {key} is a group; set the keys inside it"
    if problem["type"] == "value_error" and isinstance(problem["input"], dict):
        return reason
    return f"{key}={show(problem['input'])}: {reason[0].lower()}{reason[1:]}"
