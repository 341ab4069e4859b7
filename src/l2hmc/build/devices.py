"""Whether a run computes on a GPU, and why."""

import math

from l2hmc.build.framework import Device
from l2hmc.build.registry import built_in
from l2hmc.configs.schema.config import Config
from l2hmc.kernels.cuda import driver
from l2hmc.samplers.built_in import BuiltIn

# With fewer real numbers in all links, each call takes less time than its launch.
_NUMBERS_WORTH_A_GPU = 2**19


def is_gpu(name: str) -> bool:
    return name.lower().startswith(("cuda", "gpu"))


def why_cpu_is_faster(config: Config) -> str | None:
    """The reason to leave a GPU unused, if there is one."""
    if config.split > 1:
        return "ranks share a lattice only on CPUs"
    if config.has_own_action:
        return "an action term of your own runs on the CPU in every step"
    reasons = [built_in(config).get(name, BuiltIn).why_cpu for name in config.measured()]
    if config.kernels and reasons and all(reasons) and not config.trains:
        return reasons[0]
    if config.kernels and not config.group.abelian:
        return driver.missing_part()
    numbers = config.dynamics.dim * math.prod(config.dynamics.latvolume) * config.group.link_width
    if (
        numbers * config.rank_eval_chains < _NUMBERS_WORTH_A_GPU
        and not config.network.tied_to_volume
    ):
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
    """Angles also run well on the framework's own operations, and matrices do not."""
    missing = config.kernels and driver.missing_part()
    if missing and not config.group.abelian:
        reason = f"{reason}. It is far slower than a CPU, as {missing}"
    return Device(name, reason, config.kernels and not missing, memory)
