"""Blocks of DeepSpeed's settings, for `set_ds_config`. DeepSpeed's manual explains their fields."""

from dataclasses import dataclass, field
from typing import Any

from l2hmc.configs.schema.base import BaseConfig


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
