"""A user's `torch.nn.Module`, called with the weights that the run keeps."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from l2hmc.network.custom import NativeModule
from l2hmc.network.protocol import prefixed
from l2hmc.ops import Array, Arrays, Ops, to_host


class _Methods(torch.nn.Module):
    """`functional_call` knows only `forward`, so this one passes on to any method."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, method: str | None, *inputs: Array) -> Any:
        return (getattr(self.module, method) if method else self.module)(*inputs)


class TorchModule(NativeModule):
    """The module stays in evaluation mode, so that it is deterministic and keeps chains apart."""

    channels_last = False

    def __init__(
        self,
        ops: Ops,
        make: Callable[[], torch.nn.Module],
        seed: int,
        dtype: str,
        examples: Sequence[Array],
    ) -> None:
        self._ops = ops
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            module = make().to(examples[0].device).eval()
            self._module = module.double() if dtype == "float64" else module.float()
            self._module(*examples)  # a lazy layer makes its weights now
        self._methods = _Methods(self._module)

    def arrays(self) -> tuple[Arrays, Arrays]:
        named = dict([*self._module.named_parameters(), *self._module.named_buffers()])
        params = {name: a for name, a in named.items() if a.requires_grad}
        others = {n: a for n, a in named.items() if n not in params and a.is_floating_point()}
        return to_host(self._ops, params), to_host(self._ops, others)

    def call(self, weights: Arrays, *inputs: Array, method: str | None = None) -> Any:
        return torch.func.functional_call(
            self._methods, prefixed("module", weights), (method, *inputs)
        )
