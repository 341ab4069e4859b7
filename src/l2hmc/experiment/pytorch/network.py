"""A user's `torch.nn.Module` as a network, called with the weights that the run trains."""

from collections.abc import Callable, Mapping

import torch

from l2hmc.network.custom import NativeModule
from l2hmc.ops import Array, Arrays, Ops, to_host


class TorchModule(NativeModule):
    """The module stays in evaluation mode, so that it is deterministic and keeps chains apart."""

    def __init__(
        self,
        ops: Ops,
        make: Callable[[], torch.nn.Module],
        seed: int,
        features: Array,
        vector: Array,
    ) -> None:
        self._ops = ops
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(seed)
            self._module = make().to(vector.device, vector.dtype).eval()
            self._module(features, vector)  # a lazy layer makes its weights now

    def arrays(self) -> tuple[Arrays, Arrays]:
        named = dict([*self._module.named_parameters(), *self._module.named_buffers()])
        params = {name: a for name, a in named.items() if a.requires_grad}
        others = {n: a for n, a in named.items() if n not in params and a.is_floating_point()}
        return to_host(self._ops, params), to_host(self._ops, others)

    def call(self, weights: Arrays, features: Array, vector: Array) -> Mapping[str, Array]:
        return torch.func.functional_call(self._module, weights, (features, vector))
