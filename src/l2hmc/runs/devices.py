"""Whether a run computes on a GPU, and why."""

import math
from typing import NamedTuple

from l2hmc.configs.schema import Config
from l2hmc.kernels.cuda import driver

# With fewer sites in all, each of a framework's operations takes less time than its launch.
_SITES_WORTH_A_GPU = 2**18


class Device(NamedTuple):
    """A twin's choice."""

    name: str  # as its framework spells it
    reason: str
    cuda_kernels: bool = False
    memory: int | None = None  # of a GPU, in bytes


def is_gpu(name: str) -> bool:
    return name.lower().startswith(("cuda", "gpu"))


def why_cpu_is_faster(config: Config) -> str | None:
    """The reason to leave a GPU unused, if there is one."""
    if any("_target_" in term for term in config.action_terms):
        return "an action term of your own runs on the CPU in every step"
    if config.dynamics.group == "SU3" and config.kernels:
        if config.measured() == ["tempering"] and not config.trains:
            return "most of tempering runs on the CPU"
        return driver.missing_part()
    sites = math.prod(config.dynamics.latvolume) * config.rank_eval_chains
    if sites < _SITES_WORTH_A_GPU and not config.network.tied_to_volume:
        return "this run is too small to fill a GPU"
    return None


def choose(config: Config, why_no_gpu: str | None) -> tuple[str, str]:
    """The key `device`, with null settled, and the reason."""
    if config.device:
        return config.device.lower(), f"device={config.device}"
    if reason := why_no_gpu or why_cpu_is_faster(config):
        return "cpu", reason
    return "gpu", "there is a GPU"


def on_gpu(config: Config, name: str, reason: str, memory: int | None) -> Device:
    wanted = config.dynamics.group == "SU3" and config.kernels
    if wanted and (missing := driver.missing_part()):
        return Device(name, f"{reason}. It is far slower than a CPU, as {missing}", False, memory)
    return Device(name, reason, wanted, memory)
