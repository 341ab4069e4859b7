"""The equivariant layers as `torch.nn.Module`s. docs/models.md describes them."""

from collections.abc import Sequence

import numpy as np
import torch

from l2hmc.layers.convolution import Convolution
from l2hmc.layers.coupling import Couplings
from l2hmc.layers.loops import Loops
from l2hmc.ops import Arrays

__all__ = ["LoopFeatures", "StoutCoupling", "StoutFlow", "TransportConvolution"]


class _Weighted(torch.nn.Module):
    """Its first weights follow PyTorch's seed."""

    def __init__(self, shared: Convolution | Couplings) -> None:
        super().__init__()
        first = shared.init(np.random.default_rng(int(torch.randint(2**31, ()))))
        self._names = {name: name.replace(".", "_") for name in first}
        for name, a in first.items():
            values = torch.tensor(a, dtype=torch.get_default_dtype())
            self.register_parameter(self._names[name], torch.nn.Parameter(values))

    def _weights(self) -> Arrays:
        return {name: getattr(self, own) for name, own in self._names.items()}


class LoopFeatures(torch.nn.Module):
    """Links -> Re and Im tr / N of each closed path at each site, [chain, channel, *latvolume]."""

    def __init__(self, paths: Sequence[str] | None = None) -> None:
        super().__init__()
        self._shared = Loops(paths)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._shared(x)


class TransportConvolution(_Weighted):
    """Links, and matrices [chain, channel, *latvolume, N, N] -> other channels of those."""

    def __init__(self, group: str, in_channels: int, out_channels: int) -> None:
        super().__init__(shared := Convolution(group, in_channels, out_channels))
        self._shared = shared

    def forward(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return self._shared(self._weights(), x, w)


class _Invertible(_Weighted):
    def __init__(self, shared: Couplings) -> None:
        super().__init__(shared)
        self._shared = shared

    def forward(self, z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """x, and log |det dx/dz| for each chain."""
        return self._shared.forward(self._weights(), z)

    def inverse(self, x: torch.Tensor) -> torch.Tensor:
        return self._shared.inverse(self._weights(), x)


class StoutCoupling(_Invertible):
    """It moves the links of one direction at the even (0) or odd (1) sites."""

    def __init__(self, group: str, direction: int, parity: int, width: int = 8) -> None:
        super().__init__(Couplings(group, [(direction, parity)], width))


class StoutFlow(_Invertible):
    """Sweeps of a `StoutCoupling` for each direction and parity."""

    def __init__(self, group: str, sweeps: int = 1, width: int = 8) -> None:
        super().__init__(Couplings.sweeping(group, sweeps, width))
