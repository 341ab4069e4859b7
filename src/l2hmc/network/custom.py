"""A user's network, in the place of the dense one."""

from typing import Any

import numpy as np

from l2hmc.ops import Array, Arrays, Ops


class CustomNetwork:
    """docs/extending.md gives the `init` and `apply` that `network` must have."""

    def __init__(
        self,
        ops: Ops,
        name: str,
        network: Any,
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
        return {f"{self.name}.{key}": np.asarray(a) for key, a in params.items()}, {}

    def apply(self, weights: Arrays, features: Array, vector: Array, keep: Array | None) -> Arrays:
        prefix = self.name + "."
        params = {k.removeprefix(prefix): a for k, a in weights.items() if k.startswith(prefix)}
        outputs = self._network.apply(self._ops, params, features, vector)
        return {head: weight * outputs[head] for head, weight in self._heads.items()}

    def moments(self, weights: Arrays, features: Array, vector: Array) -> Arrays:
        return {}
