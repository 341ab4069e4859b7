"""Blocks of DeepSpeed's settings, for `set_ds_config`. DeepSpeed's manual explains their fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from l2hmc.configs.base import BaseConfig
from l2hmc.configs.keys import show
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


@dataclass
class FlopsProfiler(BaseConfig):
    enabled: bool = False
    profile_step: int = 1
    module_depth: int = -1
    top_modules: int = 1
    detailed: bool = True
    output_file: str | None = None


@dataclass
class CommsLogger(BaseConfig):
    enabled: bool = False
    verbose: bool = False
    prof_all: bool = True
    debug: bool = False


@dataclass
class ZeroOptimization(BaseConfig):
    stage: int = 0


@dataclass
class AutoTuning(BaseConfig):
    enabled: bool = False
    arg_mappings: dict[str, str] | None = None


@dataclass
class OptimizerConfig(BaseConfig):
    type: str = "Adam"
    params: dict[str, Any] = field(default_factory=dict)


@dataclass
class fp16Config(BaseConfig):
    enabled: bool = False
    auto_cast: bool = True
    fp16_master_weights_and_grads: bool = False
    min_loss_scale: float = 0.0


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
