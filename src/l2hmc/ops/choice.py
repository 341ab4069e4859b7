"""The operations that fit a user's array. No framework is imported that is not in use."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from l2hmc.ops.numpy import NumpyOps
from l2hmc.ops.protocol import Array, Ops


class Home(NamedTuple):
    """Where an array lives."""

    library: str
    device: str = "cpu"

    def __str__(self) -> str:
        return "a NumPy array" if self == NUMPY else f"a {self.library} tensor on {self.device}"


NUMPY = Home("NumPy")


def located(values: Any) -> tuple[Array, Home]:
    """The values as a tensor of their framework, or else as a NumPy array."""
    if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
        return values, Home("PyTorch", str(values.device))
    if not hasattr(values, "__tf_tensor__"):
        return np.asarray(values), NUMPY
    tf = sys.modules["tensorflow"]
    tensor = tf.convert_to_tensor(values)
    # A graph hands its tensors to the kernels through the host's memory.
    device = tf.DeviceSpec.from_string(tensor.device if tf.executing_eagerly() else "")
    name = f"gpu:{device.device_index}" if device.device_type == "GPU" else "cpu"
    return tensor, Home("TensorFlow", name)


@cache
def ops_at(home: Home) -> Ops:
    if home.library == "PyTorch":
        from l2hmc.ops.pytorch import TorchOps

        return TorchOps(home.device)
    if home.library == "TensorFlow":
        from l2hmc.ops.tensorflow import TensorFlowOps

        return TensorFlowOps(device=home.device)
    return NumpyOps()
