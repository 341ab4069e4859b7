"""A stencil is arithmetic on a few neighbouring entries of fields; a pattern says which ones.

A field is [chain, entry, component, lane]. The lanes are sub-lattices of one chain.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from l2hmc.group.su3 import Scalars
from l2hmc.ops import Array, Ops

MASK_BITS = 4

# An array of a compiled engine: NumPy's on a CPU, and a `DeviceArray` on a GPU.
Field: TypeAlias = Any
Fields: TypeAlias = Sequence[Field]


class Stencil(NamedTuple):
    """`function(arithmetic, inputs, params)` gives the outputs, which are summed into one field."""

    function: Callable[[Any, list[Scalars], Scalars], list[Scalars]]
    fields: tuple[int, ...]  # which field each input is read from
    widths: tuple[int, ...]  # the components of each field
    out_width: int
    random: bool = False  # whether it draws random numbers, which only compiled engines can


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
    overlapping: bool  # false only if each output entry has exactly one contribution

    @property
    def slices(self) -> int:
        return sum(self.phases)


class Term(NamedTuple):
    """A stencil, the places where it acts, and its parameters for each row of a trajectory."""

    stencil: Stencil
    pattern: Pattern
    params: Array  # [row, parameter]


class Call(NamedTuple):
    """One run of a compiled stencil over a pattern."""

    kernel: Any  # the engine's own
    pattern: Pattern
    fields: Fields  # a leading axis of 1 is shared by all chains


class Engine(Protocol):
    """Runs stencils on the fields of one lattice."""

    lanes: int

    def apply(
        self, stencil: Stencil, pattern: Pattern, fields: Sequence[Array], params: Array | None
    ) -> Array:
        """The output field. It is differentiable in the fields and in the vector `params`."""

    def trajectory(
        self, x: Array, v: Array, drift: Term, kicks: Sequence[Term]
    ) -> tuple[Array, Array]:
        """For each row, replaces x by the drift's output, then adds every kick's output to v.

        The result is differentiable in x, v and all parameters.
        """

    def detach(self, field: Array) -> Array:
        """The field without its gradient, as the kind of array that this engine runs fastest."""

    def ops_for(self, field: Array) -> Ops:
        """The operations for this field, which may have been detached."""

    def batch(self, field: Array) -> AbstractContextManager:
        """Queues the calls on a detached field, and runs them together on exit.

        Their outputs are not filled in until then, but may be passed on to `apply`.
        """
        return nullcontext()
