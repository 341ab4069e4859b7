"""A user's Keras layer as a network, called with the weights that the run trains."""

import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import tensorflow as tf

from l2hmc.network.custom import NativeModule
from l2hmc.ops import Array, Arrays, Ops


def _channels_last(features: Array) -> Array:
    return tf.transpose(features, (0, *range(2, len(features.shape)), 1))


class KerasModule(NativeModule):
    """The layer is never called for training, so it is deterministic and keeps chains apart."""

    def __init__(
        self, ops: Ops, make: Callable[[], Any], seed: int, features: Array, vector: Array
    ) -> None:
        settings = tf.keras.config
        with ExitStack() as restore:
            # A new layer takes its precision and its seeds from these global settings.
            restore.callback(random.setstate, random.getstate())
            restore.callback(settings.set_dtype_policy, settings.dtype_policy())
            random.seed(seed)
            settings.set_dtype_policy(vector.dtype.name)
            self._layer = make()
            self._layer(_channels_last(features), vector)  # it makes its weights now
        # Keras numbers its layers as a process makes them, so their paths would not repeat.
        self._variables = {f"{n}.{v.name}": v for n, v in enumerate(self._layer.weights)}

    def arrays(self) -> tuple[Arrays, Arrays]:
        named = self._variables.items()
        params = {name: v.numpy() for name, v in named if v.trainable}
        return params, {n: v.numpy() for n, v in named if n not in params and "float" in v.dtype}

    def call(self, weights: Arrays, features: Array, vector: Array) -> Mapping[str, Array]:
        values = [(self._variables[name], value) for name, value in weights.items()]
        with tf.keras.StatelessScope(values):
            return self._layer(_channels_last(features), vector)
