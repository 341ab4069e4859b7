"""Compose a validated configuration, and build the experiment that it describes.

docs/python.md and docs/migrating.md describe these names. The classes are those of the schema.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from l2hmc.configs.compose.presets import compose_config
from l2hmc.configs.compose.words import dict_to_list_of_overrides
from l2hmc.configs.schema.annealing import Annealing as AnnealingSchedule
from l2hmc.configs.schema.base import BaseConfig, list_to_str
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.dynamics import Dynamics as DynamicsConfig
from l2hmc.configs.schema.network import Conv as ConvolutionConfig
from l2hmc.configs.schema.network import HeadWeights as NetWeight
from l2hmc.configs.schema.network import NetWeights
from l2hmc.configs.schema.network import Network as NetworkConfig
from l2hmc.configs.schema.synonyms import (
    BF16_SYNONYMS,
    FP16_SYNONYMS,
    FP32_SYNONYMS,
    FP64_SYNONYMS,
    PT_DTYPES,
    SYNONYMS,
)
from l2hmc.configs.schema.tracking import Wandb as wandbConfig
from l2hmc.configs.schema.tracking import WandbSetup as wandbSetup
from l2hmc.configs.schema.training import LearningRate as LearningRateConfig
from l2hmc.configs.schema.training import Loss as LossConfig
from l2hmc.configs.schema.training import Steps
from l2hmc.configs.scripts.annealear import Annealear
from l2hmc.configs.scripts.deepspeed import (
    AutoTuning,
    CommsLogger,
    FlopsProfiler,
    OptimizerConfig,
    ZeroOptimization,
    fp16Config,
)
from l2hmc.configs.scripts.diffusion import DiffusionConfig
from l2hmc.configs.scripts.environment import EnvConfig
from l2hmc.configs.scripts.from_objects import Columns, ExperimentConfig, as_config
from l2hmc.configs.scripts.helpers import (
    CHECKPOINTS_DIR,
    CONF_DIR,
    OUTPUTS_DIR,
    flatten_dict,
    get_jobdir,
)
from l2hmc.configs.scripts.records import (
    Charges,
    InputSpec,
    LatticeMetrics,
    MonteCarloStates,
    State,
)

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


def get_config(overrides: Sequence[str] = ()) -> ExperimentConfig:
    """The defaults with `key=value` overrides applied, validated and frozen.

    If `outdir` holds a run, its stored settings take the place of the defaults.
    """
    return as_config(compose_config([overrides] if isinstance(overrides, str) else overrides))


def get_experiment(
    overrides: Sequence[str] | Config | Mapping[str, Any] | None = (),
    build_networks: bool = True,
    keep: Columns = None,
    skip: Columns = None,
) -> Any:
    """The `Experiment` of the chosen framework, from `key=value` overrides or a config.

    `keep` and `skip` set those keys. Without `build_networks`, the learned sampler's networks are
    built only if a later call needs them.
    """
    if not isinstance(overrides, Config | Mapping):
        overrides = get_config(overrides or ())
    config = as_config(overrides, keep, skip)
    from l2hmc.experiment import create_experiment  # a script that only reads configs is spared it

    return create_experiment(config, build_networks)
