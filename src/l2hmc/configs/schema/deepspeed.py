"""The keys that DeepSpeed's settings stand for."""

from collections.abc import Mapping
from typing import Any

from l2hmc.configs.schema.keys import show
from l2hmc.errors import ConfigError

# Our key for each parameter of DeepSpeed's optimizer, and the values of those that are fixed.
_OPTIMIZER_KEYS = {
    "lr": "learning_rate.lr_init",
    "weight_decay": "optimizer.weight_decay",
    "momentum": "optimizer.momentum",
}
_FIXED_PARAMETERS = {"betas": [0.9, 0.999], "eps": 1e-8}
_HALF_PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
# The blocks whose work l2hmc does itself, under the keys of `keys_set_by`.
TRANSLATED_BLOCKS = ("optimizer", *_HALF_PRECISIONS)


def keys_set_by(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Our keys for the optimizer and the half precision that these settings ask for."""
    blocks = {name: settings.get(name) or {} for name in TRANSLATED_BLOCKS}
    if not all(isinstance(block, dict) for block in blocks.values()):
        raise ConfigError(f"in ds_config, each of {', '.join(blocks)} is a mapping")
    keys: dict[str, Any] = {}
    for block, precision in _HALF_PRECISIONS.items():
        if blocks[block].get("enabled"):
            keys["precision"] = precision
    if optimizer := blocks["optimizer"]:
        keys["optimizer.name"] = str(optimizer.get("type")).lower()
    for name, value in (optimizer.get("params") or {}).items():
        if name in _OPTIMIZER_KEYS:
            keys[_OPTIMIZER_KEYS[name]] = value
        elif value != _FIXED_PARAMETERS.get(name):
            raise ConfigError(
                f"ds_config: the optimizer takes {', '.join(_OPTIMIZER_KEYS)}, "
                f"and cannot have {name}={show(value)}"
            )
    return keys
