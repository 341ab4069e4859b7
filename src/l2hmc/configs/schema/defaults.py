"""The default values, which are in conf/."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from l2hmc.configs.schema.fields import fold
from l2hmc.configs.schema.keys import flatten, show
from l2hmc.groups import GROUPS, Group


def shipped(name: str) -> Path:
    """A folder that lies inside the package in a wheel, and beside src/ in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / name if (package / name).is_dir() else package.parents[1] / name


@cache
def _shipped_tree(name: str) -> dict[str, Any]:
    return yaml.safe_load((shipped("conf") / f"{name}.yaml").read_bytes())


@cache
def defaults() -> dict[str, Any]:
    """Every key with its default value."""
    tree = _shipped_tree("config") | {"conv": _shipped_tree("conv/none")}
    return flatten({name: a for name, a in tree.items() if name not in ("defaults", "hydra")})


def group_named(name: Any) -> Group:
    """The group of any spelling of its name. For another name, which the schema refuses, any."""
    return GROUPS.get(fold(str(name)).upper(), next(iter(GROUPS.values())))


def group_defaults(group: Any) -> dict[str, Any]:
    """The keys whose default is another one in this gauge group."""
    preset = group_named(group).preset
    return flatten(_shipped_tree(preset)) if preset else {}


@cache
def presets() -> dict[str, dict[str, Path]]:
    """The file of each option in each group of presets."""
    groups = sorted(path for path in shipped("conf").iterdir() if path.is_dir())
    return {group.name: {p.stem: p for p in sorted(group.glob("*.yaml"))} for group in groups}


def unknown_key(key: str) -> str:
    close = [known for known in defaults() if known.endswith("." + key)]
    close = close or get_close_matches(key, defaults(), n=1)
    mend = f"did you mean {' or '.join(close)}?" if close else "l2hmc --help keys lists them"
    return f"unknown key {show(key)}: {mend}"
