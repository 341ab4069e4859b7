"""The public `Experiment`, with a thin twin for each framework."""

from importlib.util import find_spec
from typing import Any

from l2hmc.build.framework import Device
from l2hmc.build.registry import check_names
from l2hmc.build.samplers import Samplers
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import replace, unannounced
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.experiment import kernels_only
from l2hmc.experiment.multistage import StagedExperiment
from l2hmc.launch import detect

# The module that each framework needs, and how to get it.
_FRAMEWORKS = {
    "pytorch": ("torch", "pip install torch"),
    "tensorflow": ("tensorflow", "pip install tensorflow, or l2hmc's tensorflow extra"),
}


def twin_learner(framework: str) -> Any:
    """That twin's learner module, with its `LEARNER`, and `ops_for` an array of its own."""
    if framework == "pytorch":
        from l2hmc.experiment.pytorch import learner

        return learner
    from l2hmc.experiment.tensorflow import learner as tensorflow_learner

    return tensorflow_learner


def _twin(config: Config) -> Any:
    check_names(config)  # before the framework loads
    if kernels_only.needs_no_framework(config):
        return kernels_only.Experiment
    module, mend = _FRAMEWORKS[config.framework]
    if find_spec(module) is None:
        raise ConfigError(f"framework={config.framework}: {module} is not installed: {mend}")
    if config.framework == "pytorch":
        from l2hmc.experiment.pytorch.experiment import Experiment

        return Experiment
    from l2hmc.experiment.tensorflow.experiment import Experiment as TensorFlowExperiment

    return TensorFlowExperiment


def _claim_device(config: Config) -> Device:
    return _twin(config)._claim_device(config, detect().local_rank)


def create_experiment(config: Config, build_networks: bool = True) -> Any:
    """The experiment of the config's framework."""
    twin = _twin(config)
    if config.stages:
        return StagedExperiment(config, create_experiment, _claim_device)
    return twin(config, build_networks)


def samplers_alone(config: Config) -> Samplers:
    """The samplers of one rank's share of a run. They use no other rank and no folder."""
    unjoined = dict.fromkeys(
        ("outdir", "backend", "ranks", "port", "ds_config_path", "compression")
    )
    alone = {"nchains": config.rank_eval_chains, "stages": [], "split": 1}
    config = replace(config, unjoined | alone)
    return _twin(config)(unannounced(config), ranks=Ranks()).samplers
