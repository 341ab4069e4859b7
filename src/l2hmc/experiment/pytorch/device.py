"""PyTorch's device for a rank."""

import re

import torch

from l2hmc.build.devices import choose, is_gpu, on_gpu
from l2hmc.build.framework import Device
from l2hmc.configs.schema.config import Config
from l2hmc.errors import ConfigError
from l2hmc.kernels.cuda import driver


def _too_old(index: int) -> str | None:
    major, minor = torch.cuda.get_device_capability(index)
    built = [int(n) for n in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built or 10 * major + minor >= min(built):
        return None
    return (
        f"this PyTorch needs a GPU of compute capability {min(built) / 10} or more, and "
        f"{torch.cuda.get_device_name(index)} has {major}.{minor}: install a build for older GPUs"
    )


def _why_unseen() -> str:
    built = torch.version.cuda
    return (
        built and driver.old_driver("PyTorch", int(built.split(".")[0]))
    ) or "PyTorch sees no GPU"


def claim_device(config: Config, local_rank: int) -> Device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    own = local_rank % max(count, 1)
    name, reason = choose(config, _too_old(own) if count else _why_unseen())
    absent = ConfigError(f"device={name}: PyTorch has no such device here; try device=cpu")
    if is_gpu(name):
        numbered = re.fullmatch(r"(?:cuda|gpu)(?::([0-9]{1,4}))?", name)
        if not numbered or (index := int(numbered[1] or own)) >= count:
            raise absent
        if fault := _too_old(index):
            raise ConfigError(f"device={name}: {fault}, or set device=cpu")
        torch.cuda.set_device(index)
        # The gradient of a gather would otherwise be summed in a new order in each run.
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        memory = torch.cuda.get_device_properties(index).total_memory
        return on_gpu(config, f"cuda:{index}", reason, memory)
    try:
        device = torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError):
        raise absent from None
    if device.type == "meta":
        raise absent
    return Device(str(device), reason)
