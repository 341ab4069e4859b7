"""A stencil is arithmetic on a few entries of some fields. A pattern says which entries.

A field is an array [batch, entry, component, lane]. Either the batch counts the chains and the
lanes are sub-lattices, or the batch is 1 and the lanes are the chains.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.ops import Array
from l2hmc.ops.scalars import Scalars

MASK_BITS = 4
MOST_ENTRIES = 2 ** (31 - MASK_BITS)  # of one field: a cell of a table has 31 bits

# Two columns that every pattern has. SLICE names the entry of the row's time slice, and a field
# that is written there is a sum in float64. WHOLE names entry 0, for a field that is only read.
SLICE, WHOLE = -1, -2


class Operand(NamedTuple):
    """A field with `width` components, and the columns of the pattern that name its entries."""

    width: int
    columns: tuple[int, ...] = (0,)


def slice_sums(width: int) -> Operand:
    """An output that adds up the rows of each time slice in their order, in float64."""
    return Operand(width, (SLICE,))


class Stencil(NamedTuple):
    """`function(arithmetic, inputs, params)` returns the outputs of one row of a pattern.

    `inputs` has the scalars of each column of each of the `reads` in turn, and the outputs
    follow the `writes` likewise. Outputs that name the same entry are added.
    """

    function: Callable[[Any, list[Scalars], Scalars], list[Scalars]]
    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    random: bool = False  # whether it draws random numbers


@cache
def zeros(width: int) -> Stencil:
    """It clears a field."""
    return Stencil(lambda *_: [[0.0] * width], (), (Operand(width),))


def check_entries(count: int) -> None:
    if count > MOST_ENTRIES:
        raise ConfigError(
            f"a field of this lattice has {count} entries, and the kernels' limit is "
            f"2^27 = {MOST_ENTRIES}: use a smaller lattice"
        )


@dataclass(frozen=True, eq=False)
class Pattern:
    """An int32 table with a row for each use of a stencil.

    A cell is `entry << MASK_BITS | mask`: lane l uses that entry's lane `l ^ mask`. The last column
    is SLICE. For a random stencil, the one before it holds the row's number as a plain integer.
    The rows come slice by slice, in phases. Within a phase no slice writes what another touches.
    """

    table: np.ndarray
    phases: tuple[int, ...]  # the number of slices in each
    entries: tuple[int, ...]  # for each column, the size of the fields that it indexes
    shifted: tuple[bool, ...]  # for each column, whether any mask is not zero
    _outputs: dict[tuple, list] = field(default_factory=dict, init=False)

    @property
    def slices(self) -> int:
        return sum(self.phases)

    def size(self, operand: Operand) -> int:
        """The entries of that operand's field."""
        column = operand.columns[0]
        return {SLICE: self.slices, WHOLE: 1}.get(column) or self.entries[column]

    def _covers_once(self, operand: Operand) -> bool:
        if SLICE in operand.columns or len(self.table) * len(operand.columns) != self.size(operand):
            return False
        return bool(np.bincount(self.table[:, operand.columns].ravel() >> MASK_BITS).max() == 1)

    def outputs(self, writes: tuple[Operand, ...]) -> list[tuple[Operand, int, bool]]:
        """Each of them with its `size`, and whether the rows name each entry exactly once."""
        if (found := self._outputs.get(writes)) is None:
            found = self._outputs[writes] = [
                (a, self.size(a), self._covers_once(a)) for a in writes
            ]
        return found


def listed_pattern(entries: np.ndarray, size: int) -> Pattern:
    """The rows of `entries` [row, column] as one time slice, numbered in their order."""
    check_entries(size)
    rows, columns = entries.shape
    table = np.c_[entries << MASK_BITS, :rows, np.zeros(rows)].astype(np.int32, order="C")
    return Pattern(table, (1,), (size,) * columns, (False,) * columns)


class Update(NamedTuple):
    """A drift or a kick of a trajectory. Its stencil reads the `constants` after the links."""

    stencil: Stencil
    pattern: Pattern
    params: Array  # [row of the trajectory, parameter]
    constants: tuple[Array, ...] = ()


class Step(NamedTuple):
    """A part of an `Iteration`, whose fields it names. It overwrites every entry of its `writes`.

    A field that it writes at SLICE gets the sum over the whole lattice, for reading at WHOLE.
    """

    stencil: Stencil
    pattern: Pattern
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    params: tuple[float, ...] = ()


class Iteration(Protocol):
    """Steps that are repeated on fields of their own. It has no gradient."""

    def run(self, count: int) -> None: ...

    def field(self, name: str) -> Array:
        """It is valid until the next `run`."""


class Engine(Protocol):
    """Runs stencils on arrays of one framework, which can differentiate the results."""

    def apply(
        self,
        stencil: Stencil,
        pattern: Pattern,
        fields: Sequence[Array],
        params: Array | None = None,
    ) -> Sequence[Array]:
        """A new field for each of the stencil's `writes`. `params` is a vector."""

    def iteration(
        self, steps: Sequence[Step], fields: Mapping[str, Array], chains_in_lanes: bool
    ) -> Iteration:
        """It starts from these fields, and leaves them unchanged. It makes the others itself."""

    def trajectory(
        self,
        x: Array,
        v: Array,
        drift: Update,
        kicks: Sequence[Update],
        displacements: np.ndarray | None = None,
    ) -> tuple[Array, Array]:
        """For each row, x becomes the drift of x along v, and then every kick is added to v.

        In a row with a displacement d, the kicks are taken at the drift of x along d times their
        sum. Such a trajectory has no gradient.
        """
