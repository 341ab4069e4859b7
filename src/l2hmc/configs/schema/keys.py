"""Configs as flat, dotted keys."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

# Each of these keys holds a mapping of another library's settings.
FREE_KEYS = ("wandb.setup.settings", "wandb.setup.config", "ds_config")


def among(key: str, groups: Iterable[str]) -> bool:
    return f"{key}.".startswith(tuple(f"{group}." for group in groups))


def overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Flat values with these changes. A change of a whole group replaces the keys inside it."""
    groups = tuple(f"{key}." for key in changes)
    return {key: a for key, a in base.items() if not key.startswith(groups)} | dict(changes)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if (
            isinstance(value, Mapping)
            and value
            and "_target_" not in value
            and key not in FREE_KEYS
        ):
            flat.update(flatten(value, key + "."))
        else:
            flat[key] = value
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return tree


def show(value: Any) -> str:
    """A value as a user would type it."""
    text = (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )
    return text if len(text) <= 200 else text[:200] + "..."
