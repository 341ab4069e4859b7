"""Autograd and `torch.optim`."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from l2hmc.configs.training import Optimizer
from l2hmc.experiment.learner import ADAM_BETAS, ADAM_EPSILON, Learner, Objective
from l2hmc.ops import Arrays, Ops
from l2hmc.ops.pytorch import TorchOps
from l2hmc.training.groups import Treatment


class TorchLearner(Learner):
    def __init__(
        self,
        ops: Ops,
        params: Arrays,
        objective: Objective,
        config: Optimizer,
        treatments: dict[str, Treatment],
    ) -> None:
        self._objective = objective
        self._params: Arrays = {name: torch.nn.Parameter(a) for name, a in params.items()}
        groups = [{"params": [p], **treatments[name]._asdict()} for name, p in self._params.items()]
        self._optimizer: torch.optim.Optimizer
        if config.name == "sgd":
            self._optimizer = torch.optim.SGD(groups, momentum=config.momentum)
            self._moments = {"first": "momentum_buffer"} if config.momentum else {}
        else:
            adam = torch.optim.AdamW if config.name == "adamw" else torch.optim.Adam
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
        return self._objective(self.params(), inputs)[1]

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        with torch.enable_grad():
            loss, result = self._objective(self._params, inputs)
        gradients = torch.autograd.grad(loss, self._params, materialize_grads=True)
        return dict(gradients), tree_map_only(torch.Tensor, torch.detach, result)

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
