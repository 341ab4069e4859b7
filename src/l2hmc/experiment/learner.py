"""What differs between the frameworks: variables, gradients and the optimizer."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol

from l2hmc.ops import Array, Arrays

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8

# (params, inputs) -> (loss, anything else), where inputs is a nest of arrays.
Objective = Callable[[Arrays, Any], tuple[Array, Any]]


class Learner(Protocol):
    """Trainable parameters with the framework's own optimizer."""

    # Whether `apply` takes one rank's gradients, and itself sums and clips them.
    exchanges: bool = False

    def params(self) -> Arrays:
        """The present values, outside any gradient tape."""

    def moments(self) -> dict[str, Arrays]:
        """Those of the "first" and "second" moments that the optimizer keeps."""

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None: ...

    def evaluate(self, inputs: Any) -> Any:
        """The objective's other result, without a gradient."""

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        """The gradients of the objective's loss, and its other result."""

    def apply(self, gradients: Arrays, lr: float, updates: int) -> float | None:
        """One optimizer step, after `updates` earlier ones. If it `exchanges`: the sum's norm."""

    def finish(self) -> None:
        """Training has ended."""
        return None


def twin_learner(framework: str) -> Any:
    """That twin's learner module, with its `LEARNER`, and `ops_for` an array of its own."""
    return import_module(f"l2hmc.experiment.{framework}.learner")
