"""Configs as flat, dotted keys, and the roles that keys play."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

# What a checkpoint's weights were made for: `load=` takes these from it.
ARCHITECTURE = (
    "network",
    "conv",
    "net_weights",
    "dynamics.integrator",
    "dynamics.nleapfrog",
    "dynamics.eps_fixed",
    "dynamics.merge_directions",
    "dynamics.use_separate_networks",
    "dynamics.use_split_xnets",
    "dynamics.use_ncp",
)

# What leaves the meaning of a run's stored rows alone, and so may change when it is resumed.
OPERATIONAL = (
    "format",
    "name",
    "outdir",
    "restore",
    "checkpoint_seconds",
    "framework",
    "compile",
    "kernels",
    "threads",
    "device",
    "profile",
    "callbacks",
    "print_config",
    "ignore_warnings",
    "debug_mode",
    "width",
    *("backend", "port", "compression", "ds_config_path"),
    *("use_wandb", "init_wandb", "wandb", "init_aim", "aim_repo", "use_tb", "tracker_timeout"),
    "compare_winding",
    "steps.print",
    "steps.nera",
    "steps.test",
    "hmc.tune_seconds",
)

# These may change too, as long as the numbers of chains in all stay the same.
SHARING = ("ranks", "nchains", "dynamics.nchains", "gradient_accumulation_steps")


def among(key: str, groups: Iterable[str]) -> bool:
    return any(key == group or key.startswith(group + ".") for group in groups)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value and "_target_" not in value:
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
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
