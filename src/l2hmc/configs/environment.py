"""Where this process runs."""

import os
import platform
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from l2hmc.configs.base import BaseConfig


def _launch() -> Any:
    # Imported by name: the layers above import this package, and it must not import them.
    return import_module("l2hmc.distributed.launch").detect()


def _nodefile() -> str | None:
    return os.environ.get("PBS_NODEFILE") or os.environ.get("COBALT_NODEFILE")


@dataclass(frozen=True)
class EnvConfig(BaseConfig):
    """It asks no name server, and holds nothing else of the environment."""

    rank: int = field(default_factory=lambda: _launch().rank)
    local_rank: int = field(default_factory=lambda: _launch().local_rank)
    world_size: int = field(default_factory=lambda: _launch().size)
    hostname: str = field(default_factory=platform.node)
    # The host's name without its domain.
    machine: str = field(default_factory=lambda: platform.node().partition(".")[0])
    nodefile: str | None = field(default_factory=_nodefile)  # the scheduler's list of nodes
