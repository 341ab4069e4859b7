"""Compose a validated configuration, and build the experiment that it describes.

docs/python.md and docs/migrating.md describe these names. The classes are those of the schema.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from l2hmc.configs.annealing import Annealear
from l2hmc.configs.annealing import Annealing as AnnealingSchedule
from l2hmc.configs.base import BaseConfig, list_to_str
from l2hmc.configs.by_hand import Columns, as_config
from l2hmc.configs.compose import get_config
from l2hmc.configs.deepspeed import (
    AutoTuning,
    CommsLogger,
    FlopsProfiler,
    OptimizerConfig,
    ZeroOptimization,
    fp16Config,
)
from l2hmc.configs.diffusion import DiffusionConfig
from l2hmc.configs.dynamics import Dynamics as DynamicsConfig
from l2hmc.configs.environment import EnvConfig
from l2hmc.configs.network import Conv as ConvolutionConfig
from l2hmc.configs.network import HeadWeights as NetWeight
from l2hmc.configs.network import NetWeights
from l2hmc.configs.network import Network as NetworkConfig
from l2hmc.configs.overrides import dict_to_list_of_overrides
from l2hmc.configs.records import Charges, InputSpec, LatticeMetrics, MonteCarloStates, State
from l2hmc.configs.schema import Config as ExperimentConfig
from l2hmc.configs.scripts import CHECKPOINTS_DIR, CONF_DIR, OUTPUTS_DIR, flatten_dict, get_jobdir
from l2hmc.configs.synonyms import (
    BF16_SYNONYMS,
    FP16_SYNONYMS,
    FP32_SYNONYMS,
    FP64_SYNONYMS,
    PT_DTYPES,
    SYNONYMS,
)
from l2hmc.configs.tracking import Wandb as wandbConfig
from l2hmc.configs.tracking import WandbSetup as wandbSetup
from l2hmc.configs.training import LearningRate as LearningRateConfig
from l2hmc.configs.training import Loss as LossConfig
from l2hmc.configs.training import Steps

__all__ = [
    "BF16_SYNONYMS", "CHECKPOINTS_DIR", "CONF_DIR", "FP16_SYNONYMS", "FP32_SYNONYMS",
    "FP64_SYNONYMS", "OUTPUTS_DIR", "PT_DTYPES", "SYNONYMS", "Annealear", "AnnealingSchedule",
    "AutoTuning", "BaseConfig", "Charges", "CommsLogger", "ConvolutionConfig", "DiffusionConfig",
    "DynamicsConfig", "EnvConfig", "ExperimentConfig", "FlopsProfiler", "InputSpec",
    "LatticeMetrics", "LearningRateConfig", "LossConfig", "MonteCarloStates", "NetWeight",
    "NetWeights", "NetworkConfig", "OptimizerConfig", "State", "Steps", "ZeroOptimization",
    "dict_to_list_of_overrides", "flatten_dict", "fp16Config", "get_config", "get_experiment",
    "get_jobdir", "list_to_str", "wandbConfig", "wandbSetup",
]  # fmt: skip


def get_experiment(
    overrides: Sequence[str] | ExperimentConfig | Mapping[str, Any] | None = (),
    build_networks: bool = True,
    keep: Columns = None,
    skip: Columns = None,
) -> Any:
    """The `Experiment` of the chosen framework, from `key=value` overrides or a config.

    `keep` and `skip` set those keys. Without `build_networks`, the learned sampler's networks are
    built only if a later call needs them.
    """
    is_config = isinstance(overrides, ExperimentConfig | Mapping)
    config = as_config(overrides if is_config else get_config(overrides or ()), keep, skip)  # type: ignore[arg-type]
    # Imported by name: the layers above import this package, and it must not import them.
    return import_module("l2hmc.experiment").create_experiment(config, build_networks)
