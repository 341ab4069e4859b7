"""Runs: the shared stages and loop, under a thin twin for each framework."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from l2hmc.configs.schema import Config
from l2hmc.errors import ConfigError

if TYPE_CHECKING:
    from l2hmc.experiment.base import BaseExperiment

# The module that each framework needs, and how to get it.
_FRAMEWORKS = {
    "pytorch": ("torch", "pip install torch"),
    "tensorflow": ("tensorflow", "pip install tensorflow, or l2hmc's tensorflow extra"),
}


def create_experiment(config: Config) -> "BaseExperiment":
    module, mend = _FRAMEWORKS[config.framework]
    if find_spec(module) is None:
        raise ConfigError(f"framework={config.framework}: {module} is not installed: {mend}")
    if config.stages:
        return import_module("l2hmc.experiment.staged").StagedExperiment(config, create_experiment)
    return import_module(f"l2hmc.experiment.{config.framework}.experiment").Experiment(config)
