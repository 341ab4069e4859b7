"""Compose a validated configuration, and build the experiment that it describes."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from l2hmc.configs.compose import dict_to_list_of_overrides, get_config
from l2hmc.configs.diffusion import DiffusionConfig
from l2hmc.configs.schema import Config

__all__ = ["DiffusionConfig", "dict_to_list_of_overrides", "get_config", "get_experiment"]


def get_experiment(overrides: Sequence[str] | Config = ()) -> Any:
    """The `Experiment` of the chosen framework, from `key=value` overrides or a config."""
    config = overrides if isinstance(overrides, Config) else get_config(overrides)
    # Imported by name: the layers above import this package, and it must not import them.
    return import_module("l2hmc.experiment").create_experiment(config)
