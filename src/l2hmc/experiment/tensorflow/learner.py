"""`tf.GradientTape` and TensorFlow's fused optimizers.

Keras's optimizers keep the learning rate in float32, which would part the twins in float64.
"""

import math
from typing import Any

import tensorflow as tf

from l2hmc.network.learner import (
    ADAM_BETAS,
    ADAM_EPSILON,
    Learner,
    LossFunction,
    Treatment,
    UpdateRule,
)
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.ops.tensorflow import TensorFlowOps


class TensorFlowLearner(Learner):
    def __init__(
        self,
        ops: Ops,
        params: Arrays,
        loss: LossFunction,
        rule: UpdateRule,
        treatments: dict[str, Treatment],
    ) -> None:
        self._rule, self._treatments = rule, treatments
        self._ops, self._loss = ops, loss
        self._params = {name: tf.Variable(a) for name, a in params.items()}
        self._moments = {
            kind: {name: tf.Variable(tf.zeros_like(a)) for name, a in params.items()}
            for kind in rule.moments
        }
        self._compiled_gradients = ops.compile(self._gradients)
        self._compiled_evaluate = ops.compile(lambda inputs: loss(self.params(), inputs)[1])
        self._compiled_step = ops.compile(self._step)

    def params(self) -> Arrays:
        return {name: variable.value() for name, variable in self._params.items()}

    def moments(self) -> dict[str, Arrays]:
        return self._moments

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None:
        for name, variable in self._params.items():
            variable.assign(params[name])
            for kind, variables in self._moments.items():
                variables[name].assign(moments[kind][name])

    def evaluate(self, inputs: Any) -> Any:
        return self._compiled_evaluate(inputs)

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        return self._compiled_gradients(inputs)

    def _gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        params = self.params()
        with tf.GradientTape() as tape:
            tape.watch(params)
            loss, result = self._loss(params, inputs)
        gradients = tape.gradient(loss, params, unconnected_gradients="zero")
        return tf.nest.map_structure(tf.convert_to_tensor, gradients), result

    def apply(self, gradients: Arrays, lr: float, updates: int) -> None:
        powers = [beta ** (updates + 1) for beta in ADAM_BETAS]
        # TensorFlow adds epsilon before the bias correction, and PyTorch after it.
        epsilon = ADAM_EPSILON * math.sqrt(1 - powers[1])
        scalars = self._ops.asarray([*powers, lr, *ADAM_BETAS, epsilon], "float64")
        self._compiled_step(gradients, scalars)

    def _step(self, gradients: Arrays, scalars: Array) -> None:
        names = ("beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon")
        for name, variable in self._params.items():
            given = dict(zip(names, tf.unstack(tf.cast(scalars, variable.dtype)), strict=True))
            (scale, decay), gradient = self._treatments[name], gradients[name]
            lr = given["lr"] = given["lr"] * scale
            if decay and self._rule.name == "adamw":
                variable.assign(variable * (1 - lr * decay))
            elif decay:
                gradient = gradient + decay * variable
            moments = [variables[name].handle for variables in self._moments.values()]
            if self._rule.name != "sgd":
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle, m=moments[0], v=moments[1], grad=gradient, **given
                )
            elif moments:
                momentum = tf.constant(self._rule.momentum, variable.dtype)
                tf.raw_ops.ResourceApplyMomentum(
                    var=variable.handle, accum=moments[0], lr=lr, grad=gradient, momentum=momentum
                )
            else:
                variable.assign_sub(lr * gradient)


LEARNER = TensorFlowLearner


def ops_for(_example: Any) -> Ops:
    return TensorFlowOps(compiled=True)
