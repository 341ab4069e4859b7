"""A stencil is arithmetic on a few neighbouring entries of fields; a pattern says which ones.

A field is [chain, entry, component, lane]. The lanes are sub-lattices of one chain.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from l2hmc.group.su3 import Arithmetic, Scalars
from l2hmc.ops import Array

MASK_BITS = 4


class Stencil(NamedTuple):
    """`function(arithmetic, inputs, params)` gives the outputs, which are summed into one field."""

    function: Callable[[Arithmetic, list[Scalars], Scalars], list[Scalars]]
    fields: tuple[int, ...]  # which field each input is read from
    widths: tuple[int, ...]  # the components of each field
    out_width: int


@dataclass(frozen=True, eq=False)
class Pattern:
    """One row for each use of a stencil, with a column for each input, then each output.

    A cell is `entry << MASK_BITS | mask`: lane l uses that entry's lane `l ^ mask`. A last column
    holds the row's time slice. Rows come in phases, within which no two slices touch one entry.
    """

    table: np.ndarray
    phases: tuple[int, ...]  # the number of slices in each
    out_entries: int
    shifted: tuple[bool, ...]  # per column: whether any mask is not zero
    overlapping: bool  # whether an output entry has several contributions

    @property
    def slices(self) -> int:
        return sum(self.phases)


class Engine(Protocol):
    lanes: int

    def batch(self) -> AbstractContextManager:
        """Within it, results on NumPy may be passed on to `apply`, but not yet be read."""
        return nullcontext()

    def apply(
        self, stencil: Stencil, pattern: Pattern, fields: Sequence[Array], params: Array | None
    ) -> Array:
        """The output field, differentiable in the fields and the vector `params`."""
