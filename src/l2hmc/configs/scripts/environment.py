"""Where this process runs."""

import os
import platform
from dataclasses import dataclass, field

from l2hmc.configs.schema.base import BaseConfig
from l2hmc.launch import detect


def _nodefile() -> str | None:
    return os.environ.get("PBS_NODEFILE") or os.environ.get("COBALT_NODEFILE")


@dataclass(frozen=True)
class EnvConfig(BaseConfig):
    """It asks no name server, and holds nothing else of the environment."""

    rank: int = field(default_factory=lambda: detect().rank)
    local_rank: int = field(default_factory=lambda: detect().local_rank)
    world_size: int = field(default_factory=lambda: detect().size)
    hostname: str = field(default_factory=platform.node)
    # The host's name without its domain.
    machine: str = field(default_factory=lambda: platform.node().partition(".")[0])
    nodefile: str | None = field(default_factory=_nodefile)  # the scheduler's list of nodes
