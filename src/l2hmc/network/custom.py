"""A user's network in the place of the dense one. docs/extending.md describes both forms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from l2hmc.network.protocol import Network, own_arrays, prefixed
from l2hmc.ops import Array, Arrays, Ops


class FunctionalNetwork(Network):
    """An object with `init` and `apply`, written on `Ops`."""

    def __init__(
        self,
        ops: Ops,
        network: Any,
        name: str,
        feature_shape: tuple[int, ...],
        size: int,
        heads: dict[str, float],
    ) -> None:
        self.name, self._ops, self._network, self._heads = name, ops, network, heads
        self._sizes = (feature_shape, size, tuple(heads))

    def parameter_count(self) -> int:
        return sum(np.size(a) for a in self.init(np.random.default_rng(0))[0].values())

    def init(self, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        params = self._network.init(rng, *self._sizes)
        return prefixed(self.name, {key: np.asarray(a) for key, a in params.items()}), {}

    def apply(self, weights: Arrays, features: Array, vector: Array, keep: Array | None) -> Arrays:
        outputs = self._network.apply(self._ops, own_arrays(self.name, weights), features, vector)
        return {head: weight * outputs[head] for head, weight in self._heads.items()}


class NativeModule(ABC):
    """A `torch.nn.Module` or a Keras layer, which its twin calls with weights from outside."""

    channels_last: bool  # whether its framework's convolutions want that

    @abstractmethod
    def __init__(
        self, ops: Ops, make: Callable[[], Any], seed: int, dtype: str, examples: Sequence[Array]
    ) -> None:
        """`make()` builds it with this seed and precision, and it is called on the `examples`."""

    @abstractmethod
    def arrays(self) -> tuple[Arrays, Arrays]:
        """Its trainable weights and its other ones, in NumPy."""

    @abstractmethod
    def call(self, weights: Arrays, *inputs: Array, method: str | None = None) -> Any:
        """What the module itself returns, or its method of that name."""


class NativeNetwork(Network):
    """A module of the framework. `make(seed)` builds one, with its own random first weights."""

    def __init__(
        self, ops: Ops, make: Callable[[int], NativeModule], name: str, heads: dict[str, float]
    ) -> None:
        self.name, self._ops, self._make, self._heads = name, ops, make, heads
        self._module = make(0)

    def parameter_count(self) -> int:
        return sum(a.size for a in self._module.arrays()[0].values())

    def init(self, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        params, buffers = self._make(int(rng.integers(2**31))).arrays()
        return prefixed(self.name, params), prefixed(self.name, buffers)

    def apply(self, weights: Arrays, features: Array, vector: Array, keep: Array | None) -> Arrays:
        ops, last = self._ops, len(features.shape) - 1
        order = (last, *range(1, last), 0) if self._module.channels_last else (last, *range(last))
        outputs = self._module.call(
            own_arrays(self.name, weights),
            ops.permute_dims(features, order),
            ops.permute_dims(vector, (1, 0)),
        )
        return {
            h: weight * ops.permute_dims(outputs[h], (1, 0)) for h, weight in self._heads.items()
        }
