"""The equivariant layers as Keras layers. docs/models.md describes them."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from l2hmc.layers.convolution import Convolution
from l2hmc.layers.coupling import Couplings
from l2hmc.layers.loops import Loops
from l2hmc.ops import Array, Arrays

__all__ = ["LoopFeatures", "StoutCoupling", "StoutFlow", "TransportConvolution"]


class _Layer(tf.keras.layers.Layer):
    """The links keep their precision. The first weights follow the seed of Keras."""

    def __init__(self, shared: Any, options: dict[str, Any]) -> None:
        super().__init__(**{"autocast": False, **options})
        self._shared = shared
        first = (
            {}
            if isinstance(shared, Loops)
            else shared.init(np.random.default_rng(random.getrandbits(31)))
        )
        self._own = {
            name: self.add_weight(
                shape=a.shape, initializer=tf.keras.initializers.Constant(a), name=name
            )
            for name, a in first.items()
        }
        self.built = True

    def _arrays(self) -> Arrays:
        return dict(self._own)


class LoopFeatures(_Layer):
    """Links -> Re and Im tr / N of each closed path at each site, [chain, *latvolume, channel]."""

    def __init__(self, paths: Sequence[str] | None = None, **options: Any) -> None:
        super().__init__(Loops(paths), options)

    def call(self, x: Array) -> Array:
        return tf.experimental.numpy.moveaxis(self._shared(x), 1, -1)


class TransportConvolution(_Layer):
    """Links, and matrices [chain, channel, *latvolume, N, N] -> other channels of those."""

    def __init__(self, group: str, in_channels: int, out_channels: int, **options: Any) -> None:
        super().__init__(Convolution(group, in_channels, out_channels), options)

    def call(self, x: Array, w: Array) -> Array:
        return self._shared(self._arrays(), x, w)


class _Invertible(_Layer):
    def call(self, z: Array) -> tuple[Array, Array]:
        """x, and log |det dx/dz| for each chain."""
        return self._shared.forward(self._arrays(), z)

    def inverse(self, x: Array) -> Array:
        return self._shared.inverse(self._arrays(), x)


class StoutCoupling(_Invertible):
    """It moves the links of one direction at the even (0) or odd (1) sites."""

    def __init__(
        self, group: str, direction: int, parity: int, width: int = 8, **options: Any
    ) -> None:
        super().__init__(Couplings(group, [(direction, parity)], width), options)


class StoutFlow(_Invertible):
    """Sweeps of a `StoutCoupling` for each direction and parity."""

    def __init__(self, group: str, sweeps: int = 1, width: int = 8, **options: Any) -> None:
        super().__init__(Couplings.sweeping(group, sweeps, width), options)
