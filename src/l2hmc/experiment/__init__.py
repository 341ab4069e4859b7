"""The public `Experiment`, with a thin twin for each framework."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace, unannounced
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError

if TYPE_CHECKING:
    from l2hmc.experiment.base import BaseExperiment

# The module that each framework needs, and how to get it.
_FRAMEWORKS = {
    "pytorch": ("torch", "pip install torch"),
    "tensorflow": ("tensorflow", "pip install tensorflow, or l2hmc's tensorflow extra"),
}


def twin_learner(framework: str) -> Any:
    """That twin's learner module, with its `LEARNER`, and `ops_for` an array of its own."""
    return import_module(f"l2hmc.experiment.{framework}.learner")


def _twin(config: Config) -> Any:
    import_module("l2hmc.runs.registry").check_names(config)  # before the framework loads
    kernels_only = import_module("l2hmc.experiment.kernels_only")
    if kernels_only.needs_no_framework(config):
        return kernels_only.Experiment
    module, mend = _FRAMEWORKS[config.framework]
    if find_spec(module) is None:
        raise ConfigError(f"framework={config.framework}: {module} is not installed: {mend}")
    return import_module(f"l2hmc.experiment.{config.framework}.experiment").Experiment


def create_experiment(config: Config, build_networks: bool = True) -> "BaseExperiment":
    """The experiment of the config's framework."""
    twin = _twin(config)
    if config.stages:
        staged = import_module("l2hmc.experiment.multistage").StagedExperiment
        return staged(config, create_experiment)
    return twin(config, build_networks)


def create_alone(config: Config) -> "BaseExperiment":
    """An experiment that does one rank's share of the work, joins no others and warns of no key."""
    unjoined = dict.fromkeys(("backend", "ranks", "port", "ds_config_path", "compression"))
    config = replace(config, unjoined | {"nchains": config.rank_eval_chains, "stages": []})
    return _twin(config)(unannounced(config), ranks=Ranks())
