"""What differs between the frameworks: variables, gradients and the optimizer."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from l2hmc.ops import Array, Arrays

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8

# (params, inputs) -> (loss, any other result), where `inputs` is a nest of arrays.
LossFunction = Callable[[Arrays, Any], tuple[Array, Any]]


class UpdateRule(NamedTuple):
    name: str  # "adam", "adamw" or "sgd"
    momentum: float  # of "sgd"

    @property
    def moments(self) -> tuple[str, ...]:
        """The moments that it keeps of each parameter."""
        return ("first", "second") if self.name != "sgd" else ("first",) * bool(self.momentum)


ADAM = UpdateRule("adam", 0.0)


class Treatment(NamedTuple):
    """How the optimizer treats one parameter."""

    lr_scale: float
    weight_decay: float


class Learner(Protocol):
    """Trainable parameters with the framework's own optimizer."""

    # Whether `apply` takes one rank's gradients, and itself sums and clips them.
    exchanges: bool = False

    def params(self) -> Arrays:
        """The present values, outside any gradient tape."""

    def moments(self) -> dict[str, Arrays]:
        """The optimizer's "first" and "second" moments of each parameter, if it keeps them."""

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None:
        """Takes up the state of an optimizer that has made `updates` steps."""

    def evaluate(self, inputs: Any) -> Any:
        """The other result of the loss function, without a gradient."""

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        """The gradient of the loss in each parameter, and the loss function's other result."""

    def apply(self, gradients: Arrays, lr: float, updates: int) -> float | None:
        """Makes one optimizer step. If it `exchanges`, it returns the summed gradient's norm."""

    def finish(self) -> None:
        """Is called when training has ended."""
        return None


# (ops, params, loss function, update rule, each parameter's treatment) -> learner
LearnerClass = Callable[..., Learner]
