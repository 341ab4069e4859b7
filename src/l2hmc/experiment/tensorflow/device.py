"""TensorFlow's device for a rank. It must be set before TensorFlow runs its first operation."""

import os
import re
from contextlib import suppress

import tensorflow as tf

from l2hmc.build.devices import choose, is_gpu, on_gpu
from l2hmc.build.framework import Device
from l2hmc.configs.schema.config import Config
from l2hmc.errors import ConfigError
from l2hmc.kernels.cuda import driver

_EXTRA = "TensorFlow sees no GPU (it needs l2hmc's tensorflow-cuda extra for one)"


# Unlike `enable_op_determinism`, these make no operation of a user's layer raise an error.
_DETERMINISM = ("TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS", "TF_CUDNN_DETERMINISTIC")


def claim_device(config: Config, local_rank: int) -> Device:
    gpus = tf.config.list_physical_devices("GPU")
    hidden = "TensorFlow has started without a GPU" * (not tf.config.get_visible_devices("GPU"))
    name, reason = choose(config, hidden if gpus else _EXTRA)
    numbered = re.fullmatch(r"(?:cpu|cuda|gpu)(?::([0-9]{1,4}))?", name)
    count = len(gpus) if is_gpu(name) else 1
    if not numbered or (index := int(numbered[1] or local_rank % max(count, 1))) >= count:
        present = ", ".join(["cpu:0", *(f"gpu:{n}" for n in range(len(gpus)))])
        hint = f". {_EXTRA}" * (is_gpu(name) and not gpus)
        raise ConfigError(f"device={config.device}: TensorFlow sees only {present}{hint}")

    # What is visible is fixed once TensorFlow starts, and a later, larger run may need the GPU.
    may_need = gpus and not config.device and config.split == 1
    own = [gpus[index]] if is_gpu(name) else [gpus[local_rank % len(gpus)]] if may_need else []
    os.environ.update(dict.fromkeys(_DETERMINISM * len(own), "1"))
    # Left alone, each rank would take nearly all the memory of every GPU.
    with suppress(RuntimeError, ValueError):  # a script has started TensorFlow in its own way
        tf.config.set_visible_devices(own, "GPU")
        for gpu in own:
            tf.config.experimental.set_memory_growth(gpu, True)
    if not is_gpu(name):
        return Device("cpu:0", reason)
    if gpus[index] not in (visible := tf.config.get_visible_devices("GPU")):
        raise ConfigError(f"device={name}: TensorFlow has started without that GPU")
    # TF32 keeps 10 bits of each factor, so a trajectory would not be reversible.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    memories = driver.gpu_memories()
    memory = memories[index] if len(memories) == len(gpus) else None
    return on_gpu(config, f"gpu:{visible.index(gpus[index])}", reason, memory)
