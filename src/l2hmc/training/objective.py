"""What the optimizer needs of a loss."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.storage.columns import Columns


class Outcome(NamedTuple):
    """What a step of training gives besides its loss."""

    x: Array  # the next links of the chains
    record: Arrays
    terms: dict[str, Arrays]  # the batch means of the loss's terms, for "main" and "aux" starts
    moments: Arrays


class Objective(Protocol):
    lattice: Lattice
    columns: Columns  # of its record and of its `losses`
    micro_batches: int
    nonlinear: bool = False  # whether the loss is more than a sum of means over the chains

    def init(self, rng: np.random.Generator) -> Weights:
        """The first weights, in NumPy."""

    def inputs(self, x: Array, beta: float, noise: Noise) -> dict[str, Any]:
        """The arrays of one step from these links, with all its random numbers."""

    def losses(self, ops: Ops, terms: dict[str, Arrays]) -> Arrays:
        """`loss` and its parts, from the means over the whole batch."""

    def __call__(self, params: Arrays, inputs: dict[str, Any]) -> tuple[Array, Outcome]:
        """One micro-batch's share of the loss, times `inputs["scale"]`.

        The inputs also have `beta`, the `buffers`, and `others`: what the other micro-batches add
        to each mean. With that the gradients sum to the whole batch's, even if it is `nonlinear`.
        """
