"""The named arrays of a sampler."""

from typing import NamedTuple

from l2hmc.ops import Arrays


class Weights(NamedTuple):
    params: Arrays  # trained by gradients
    buffers: Arrays  # masks, running statistics, fixed step sizes
