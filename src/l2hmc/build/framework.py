"""What a twin provides, and how a run's work is divided between it and the kernels."""

import math
from typing import NamedTuple

from l2hmc.configs.schema.config import Config
from l2hmc.network.custom import NativeModule
from l2hmc.network.learner import LearnerClass
from l2hmc.ops import Ops

# With fewer real numbers in all links, an operation of the framework is too short to share.
_NUMBERS_WORTH_THREADS = 2**21


class Device(NamedTuple):
    """A twin's choice."""

    name: str  # as its framework spells it
    reason: str
    cuda_kernels: bool = False
    memory: int | None = None  # of a GPU, in bytes


class Framework(NamedTuple):
    ops: Ops
    cores: int
    learner_class: LearnerClass
    distributed_learner_class: LearnerClass  # for the weights that all ranks train together
    native_module: type[NativeModule]
    device: Device


def may_compile(config: Config) -> bool:
    """A user's action term runs in NumPy inside each trajectory, which no compiler can follow.

    Ranks that share a lattice must send their messages in one order, which a graph would change.
    """
    return config.compile and not config.has_own_action and config.split == 1


def networks_dominate(config: Config) -> bool:
    """Whether a network is evaluated between any two forces."""
    return config.network.tied_to_volume or bool(config.diffusion.moves)


def kernels_dominate(config: Config) -> bool:
    """Whether the kernels do the work, and the framework only small operations between them."""
    links = config.dynamics.dim * math.prod(config.dynamics.latvolume) * config.rank_eval_chains
    small = links * config.group.link_width < _NUMBERS_WORTH_THREADS
    has_module = config.network.kind == "flow" or config.bias.coordinate
    return config.kernels and small and not (has_module or networks_dominate(config))
