"""The dense network of the L2HMC papers (arXiv:1711.09268, 2105.03418).

Activations are [unit, chain]. Nothing in `apply` mixes chains, which would break exactness.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from l2hmc.network.activations import ACTIVATIONS
from l2hmc.network.conv import convolve, max_pool, pooled_extent
from l2hmc.network.precision import matmul
from l2hmc.network.protocol import Network, prefixed
from l2hmc.ops import Array, Arrays, Ops

# Small first outputs start the sampler close to HMC.
_HEAD_GAIN = 0.02
_VARIANCE_FLOOR = 1e-3


class DenseDesign(NamedTuple):
    units: tuple[int, ...]  # the width of each hidden layer
    activation: str
    convolutions: tuple[tuple[int, int, int], ...] = ()  # the filters, size and pool of each
    dropout_prob: float = 0.0
    use_batch_norm: bool = False
    half: str | None = None  # the half-precision type of the products, if any


class DenseNetwork(Network):
    """Convolutions of the features, then hidden layers that also read the vector, then heads."""

    def __init__(
        self,
        ops: Ops,
        design: DenseDesign,
        name: str,
        feature_shape: tuple[int, ...],
        size: int,
        heads: dict[str, float],
    ) -> None:
        self.name, self._ops, self._design, self._half = name, ops, design, design.half
        self._feature_shape, self._size, self._heads = feature_shape, size, heads
        self._convolutions, self._activation = design.convolutions, ACTIVATIONS[design.activation]

    def dropout(self, uniform: Callable[[tuple[int, ...]], Array]) -> Array | None:
        rate = self._design.dropout_prob
        return uniform(self._design.units[-1:]) >= rate if rate else None

    def _matrices(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each affine map."""
        channels, *extents = self._feature_shape
        shapes = {}
        for index, (filters, size, pool) in enumerate(self._convolutions):
            shapes[f"conv{index}"] = (filters, channels * size ** len(extents))
            channels, extents = filters, [pooled_extent(extent, pool) for extent in extents]
        inputs = channels * math.prod(extents) + self._size
        for index, units in enumerate(self._design.units):
            shapes[f"hidden{index}"], inputs = (units, inputs), units
        return shapes | dict.fromkeys(self._heads, (self._size, inputs))

    def parameter_count(self) -> int:
        return sum(outputs * (inputs + 2) for outputs, inputs in self._matrices().values())

    def init(self, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        params, buffers = {}, {}
        for part, (outputs, inputs) in self._matrices().items():
            spread = (_HEAD_GAIN if part in self._heads else 1.0) / math.sqrt(inputs)
            params[f"{part}.kernel"] = rng.normal(0.0, spread, (outputs, inputs))
            params[f"{part}.bias"] = np.zeros((outputs, 1))
            if part in ("s", "q"):
                params[f"{part}.log_range"] = np.zeros((outputs, 1))
        if self._design.use_batch_norm:
            column = (self._design.units[-1], 1)
            params |= {"norm.gain": np.ones(column), "norm.bias": np.zeros(column)}
            buffers = {"norm.mean": np.zeros(column), "norm.variance": np.ones(column)}
        return prefixed(self.name, params), prefixed(self.name, buffers)

    def _affine(self, weights: Arrays, part: str, inputs: Array) -> Array:
        kernel, bias = (weights[f"{self.name}.{part}.{kind}"] for kind in ("kernel", "bias"))
        return matmul(self._ops, kernel, inputs, self._half) + bias

    def _hidden(self, weights: Arrays, features: Array, vector: Array) -> Array:
        ops = self._ops
        for index, (_, size, pool) in enumerate(self._convolutions):
            part = f"{self.name}.conv{index}"
            field = convolve(
                ops, features, weights[f"{part}.kernel"], weights[f"{part}.bias"], size, self._half
            )
            features = self._activation(ops, max_pool(ops, field, pool))
        hidden = ops.concat([ops.reshape(features, (-1, vector.shape[-1])), vector])
        for index in range(len(self._design.units)):
            hidden = self._activation(ops, self._affine(weights, f"hidden{index}", hidden))
        return hidden

    def apply(self, weights: Arrays, features: Array, vector: Array, keep: Array | None) -> Arrays:
        ops, name = self._ops, self.name
        hidden = self._hidden(weights, features, vector)
        if self._design.use_batch_norm:
            spread = ops.sqrt(weights[f"{name}.norm.variance"] + _VARIANCE_FLOOR)
            hidden = (hidden - weights[f"{name}.norm.mean"]) / spread
            hidden = hidden * weights[f"{name}.norm.gain"] + weights[f"{name}.norm.bias"]
        if keep is not None:
            hidden = hidden * (keep / (1 - self._design.dropout_prob))
        outputs = {}
        for head, weight in self._heads.items():
            output = self._affine(weights, head, hidden)
            if head != "t":
                output = ops.exp(weights[f"{name}.{head}.log_range"]) * ops.tanh(output)
            outputs[head] = weight * output
        return outputs

    def moments(self, weights: Arrays, features: Array, vector: Array) -> Arrays:
        hidden = self._hidden(weights, features, vector)
        return {
            f"{self.name}.norm.mean": self._ops.mean(hidden, 1)[:, None],
            f"{self.name}.norm.square": self._ops.mean(hidden * hidden, 1)[:, None],
        }
