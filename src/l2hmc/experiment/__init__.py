"""Runs: the shared stages and loop, under a thin twin for each framework."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError

if TYPE_CHECKING:
    from l2hmc.experiment.base import BaseExperiment

# The module that each framework needs, and how to get it.
_FRAMEWORKS = {
    "pytorch": ("torch", "pip install torch"),
    "tensorflow": ("tensorflow", "pip install tensorflow, or l2hmc's tensorflow extra"),
}


def create_experiment(config: Config, alone: bool = False) -> "BaseExperiment":
    """With `alone`, this process does one rank's share of the work, and joins no others."""
    module, mend = _FRAMEWORKS[config.framework]
    if find_spec(module) is None:
        raise ConfigError(f"framework={config.framework}: {module} is not installed: {mend}")
    twin = import_module(f"l2hmc.experiment.{config.framework}.experiment").Experiment
    if alone:
        unjoined = dict.fromkeys(("backend", "ranks", "port", "ds_config_path", "compression"))
        return twin(replace(config, unjoined | {"nchains": config.rank_eval_chains}), Ranks())
    if config.stages:
        return import_module("l2hmc.experiment.staged").StagedExperiment(config, create_experiment)
    return twin(config)
