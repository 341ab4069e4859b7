"""Activation functions, by their name in `network.activation_fn`."""

from collections.abc import Callable

from l2hmc.ops import Array, Ops


def _gelu(ops: Ops, a: Array) -> Array:
    return a / 2 * (1 + ops.tanh(0.7978845608028654 * (a + 0.044715 * a * a * a)))


ACTIVATIONS: dict[str, Callable[[Ops, Array], Array]] = {
    "relu": lambda ops, a: ops.maximum(a, 0.0),
    "leaky_relu": lambda ops, a: ops.where(a > 0, a, 0.01 * a),
    "elu": lambda ops, a: ops.where(a > 0, a, ops.exp(-ops.maximum(-a, 0.0)) - 1),
    "tanh": lambda ops, a: ops.tanh(a),
    "swish": lambda ops, a: a / 2 * (1 + ops.tanh(a / 2)),
    "gelu": _gelu,
}
