"""A user's Keras layer, called with the weights that the run keeps."""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import tensorflow as tf

from l2hmc.network.custom import NativeModule
from l2hmc.ops import Array, Arrays, Ops


class KerasModule(NativeModule):
    """The layer is never called for training, so it is deterministic and keeps chains apart."""

    channels_last = True

    def __init__(
        self, ops: Ops, make: Callable[[], Any], seed: int, dtype: str, examples: Sequence[Array]
    ) -> None:
        settings = tf.keras.config
        with ExitStack() as restore:
            # A new layer takes its precision and its seeds from these global settings.
            restore.callback(random.setstate, random.getstate())
            restore.callback(settings.set_dtype_policy, settings.dtype_policy())
            random.seed(seed)
            settings.set_dtype_policy(dtype)
            self._layer = make()
            self._layer(*examples)  # it makes its weights now
        # Keras numbers its layers as a process makes them, so their paths would not repeat.
        self._variables = {f"{n}.{v.name}": v for n, v in enumerate(self._layer.weights)}

    def arrays(self) -> tuple[Arrays, Arrays]:
        named = self._variables.items()
        params = {name: v.numpy() for name, v in named if v.trainable}
        return params, {n: v.numpy() for n, v in named if n not in params and "float" in v.dtype}

    def call(self, weights: Arrays, *inputs: Array, method: str | None = None) -> Any:
        values = [(self._variables[name], value) for name, value in weights.items()]
        with tf.keras.StatelessScope(values):
            return (getattr(self._layer, method) if method else self._layer)(*inputs)
