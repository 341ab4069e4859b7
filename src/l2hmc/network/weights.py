"""The named arrays of a sampler."""

import math
from typing import NamedTuple

import numpy as np

from l2hmc.ops import Arrays


class Weights(NamedTuple):
    params: Arrays  # trained by gradients
    buffers: Arrays  # masks, running statistics, fixed step sizes


def shaken(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checkpoint's arrays with perturbed parameters. A new network would hide its faults."""
    rng, found = np.random.default_rng(0), dict(arrays)
    for name, a in arrays.items():
        if name.startswith("params/"):
            fan_in = a.shape[-1] if a.ndim else 1
            found[name] = a + 0.05 * rng.normal(size=a.shape) / math.sqrt(fan_in)
    return found
