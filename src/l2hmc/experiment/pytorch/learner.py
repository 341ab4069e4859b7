"""Autograd and `torch.optim`."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from l2hmc.experiment.learner import ADAM_BETAS, ADAM_EPSILON, Learner, Objective
from l2hmc.ops import Arrays, Ops

_MOMENTS = {"first": "exp_avg", "second": "exp_avg_sq"}


class TorchLearner(Learner):
    def __init__(self, ops: Ops, params: Arrays, objective: Objective) -> None:
        self._objective = objective
        self._params: Arrays = {name: torch.nn.Parameter(a) for name, a in params.items()}
        self._optimizer = torch.optim.Adam(
            self._params.values(), betas=ADAM_BETAS, eps=ADAM_EPSILON
        )
        zeros = {name: torch.zeros_like(a) for name, a in params.items()}
        self.restore(params, dict.fromkeys(_MOMENTS, zeros), 0)

    def params(self) -> Arrays:
        return {name: p.detach() for name, p in self._params.items()}

    def moments(self) -> dict[str, Arrays]:
        state = self._optimizer.state
        return {
            kind: {name: state[p][key] for name, p in self._params.items()}
            for kind, key in _MOMENTS.items()
        }

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None:
        for name, p in self._params.items():
            p.detach().copy_(params[name])
            state = {key: moments[kind][name].clone() for kind, key in _MOMENTS.items()}
            self._optimizer.state[p] = state | {"step": torch.tensor(float(updates))}

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        with torch.enable_grad():
            loss, result = self._objective(self._params, inputs)
        gradients = torch.autograd.grad(loss, self._params, materialize_grads=True)
        return dict(gradients), tree_map_only(torch.Tensor, torch.detach, result)

    def apply(self, gradients: Arrays, lr: float, updates: int) -> None:
        self._optimizer.param_groups[0]["lr"] = lr
        for name, p in self._params.items():
            p.grad = gradients[name]
        self._optimizer.step()
        self._optimizer.zero_grad()
