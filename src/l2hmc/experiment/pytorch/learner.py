"""Autograd and `torch.optim`."""

from typing import Any

import torch

from l2hmc.network.learner import (
    ADAM_BETAS,
    ADAM_EPSILON,
    Learner,
    LossFunction,
    Treatment,
    UpdateRule,
)
from l2hmc.ops import Arrays, Ops
from l2hmc.ops.pytorch import TorchOps


def _detached(nest: Any) -> Any:
    """A tensor, or dicts and named tuples of them, without their gradients."""
    if isinstance(nest, dict):
        return {name: _detached(item) for name, item in nest.items()}
    return type(nest)(*map(_detached, nest)) if isinstance(nest, tuple) else nest.detach()


class TorchLearner(Learner):
    def __init__(
        self,
        ops: Ops,
        params: Arrays,
        loss: LossFunction,
        rule: UpdateRule,
        treatments: dict[str, Treatment],
    ) -> None:
        self._loss = loss
        self._params: Arrays = {name: torch.nn.Parameter(a) for name, a in params.items()}
        groups = [{"params": [p], **treatments[name]._asdict()} for name, p in self._params.items()]
        groups = groups or [{"params": []}]  # a module may have nothing to train
        self._optimizer: torch.optim.Optimizer
        if rule.name == "sgd":
            self._optimizer = torch.optim.SGD(groups, momentum=rule.momentum)
            self._moments = {"first": "momentum_buffer"} if rule.momentum else {}
        else:
            adam = torch.optim.AdamW if rule.name == "adamw" else torch.optim.Adam
            self._optimizer = adam(groups, betas=ADAM_BETAS, eps=ADAM_EPSILON)
            self._moments = {"first": "exp_avg", "second": "exp_avg_sq"}
        self._start()
        zeros = {name: torch.zeros_like(a) for name, a in params.items()}
        self.restore(params, dict.fromkeys(self._moments, zeros), 0)

    def _start(self) -> None:
        """Where an engine takes the optimizer over."""

    def params(self) -> Arrays:
        return {name: p.detach() for name, p in self._params.items()}

    def moments(self) -> dict[str, Arrays]:
        state = self._optimizer.state
        return {
            kind: {name: state[p][key] for name, p in self._params.items()}
            for kind, key in self._moments.items()
        }

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None:
        for name, p in self._params.items():
            p.detach().copy_(params[name])
            state = {key: moments[kind][name].clone() for kind, key in self._moments.items()}
            self._optimizer.state[p] = state | {"step": torch.tensor(float(updates))}

    def evaluate(self, inputs: Any) -> Any:
        return self._loss(self.params(), inputs)[1]

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        with torch.enable_grad():
            loss, result = self._loss(self._params, inputs)
        gradients = torch.autograd.grad(loss, self._params, materialize_grads=True)
        return dict(gradients), _detached(result)

    def apply(self, gradients: Arrays, lr: float, updates: int) -> float | None:
        for group, (name, p) in zip(
            self._optimizer.param_groups, self._params.items(), strict=True
        ):
            group["lr"], p.grad = lr * group["lr_scale"], gradients[name]
        self._optimizer.step()
        self._optimizer.zero_grad()
        return None


LEARNER = TorchLearner


def ops_for(example: Any) -> Ops:
    """On the device of `example`. Compiling would take longer than a small model runs."""
    return TorchOps(str(example.device) if isinstance(example, torch.Tensor) else "cpu")
