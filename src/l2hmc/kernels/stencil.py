"""A stencil is arithmetic on a few entries of some fields. A pattern says which entries.

A field is an array [batch, entry, component, lane]. Either the batch counts the chains and the
lanes are sub-lattices, or the batch is 1 and the lanes are the chains.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.ops import Array
from l2hmc.ops.scalars import Scalars

MASK_BITS = 4
MOST_ENTRIES = 2 ** (31 - MASK_BITS)  # of one field: a cell of a table has 31 bits

# Two columns that every pattern has. STRIP names the entry of the row's strip, and a field that is
# written there is a sum in float64. WHOLE names entry 0, for a field that is only read.
STRIP, WHOLE = -1, -2


class Operand(NamedTuple):
    """A field with `width` components, and the columns of the pattern that name its entries."""

    width: int
    columns: tuple[int, ...] = (0,)


def strip_sums(width: int) -> Operand:
    """An output that adds up the rows of each strip in their order, in float64."""
    return Operand(width, (STRIP,))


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


RUN = np.dtype([(name, np.int64) for name in ("rows", "phase", "slice", "colour")])


def independent_runs(count: int, rows: int) -> np.ndarray:
    """Those of a pattern with this many slices in one phase, which share the rows equally."""
    return np.array([(rows // count, 0, n, 0) for n in range(count)], RUN)


def rows_of(runs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The numbers of the rows of the `chosen` runs, in their order."""
    counts = runs["rows"][chosen]
    return np.repeat(runs["rows"].cumsum()[chosen] - counts.cumsum(), counts) + np.arange(
        counts.sum()
    )


class Shuffle(NamedTuple):
    """Another order of a pattern's rows."""

    colours: np.ndarray  # a slice's strips are sorted by this number of their colour
    rows: np.ndarray  # a permutation of those of each strip


@dataclass(frozen=True, eq=False)
class Pattern:
    """An int32 table with a row for each use of a stencil.

    A cell is `entry << MASK_BITS | mask`: lane l uses that entry's lane `l ^ mask`. The last column
    is STRIP. For a random stencil, the one before it holds the row's number as a plain integer.

    The rows come in `runs`, one for each strip: a part of a time slice. Slices of one phase never
    write what another touches, and neither do a slice's strips of one colour. So these may run in
    any order, or at once, and no bit changes.
    """

    table: np.ndarray
    runs: np.ndarray  # records of `RUN`, in the order of the rows
    strips: int  # the entries of a field at STRIP
    entries: tuple[int, ...]  # for each column, the size of the fields that it indexes
    shifted: tuple[bool, ...]  # for each column, whether any mask is not zero
    _outputs: dict[tuple, list] = field(default_factory=dict, init=False)

    def size(self, operand: Operand) -> int:
        """The entries of that operand's field."""
        column = operand.columns[0]
        return {STRIP: self.strips, WHOLE: 1}.get(column) or self.entries[column]

    def _covers_once(self, operand: Operand) -> bool:
        if STRIP in operand.columns or len(self.table) * len(operand.columns) != self.size(operand):
            return False
        return bool(np.bincount(self.table[:, operand.columns].ravel() >> MASK_BITS).max() == 1)

    def shuffled(self, shuffle: Shuffle) -> "Pattern":
        """For runs of one phase and of one length."""
        order = np.lexsort([shuffle.colours[self.runs["colour"]], self.runs["slice"]])
        rows = rows_of(self.runs, order).reshape(len(order), len(shuffle.rows))[:, shuffle.rows]
        return replace(self, table=self.table[rows.ravel()], runs=self.runs[order])

    def outputs(self, writes: tuple[Operand, ...]) -> list[tuple[Operand, int, bool]]:
        """Each of them with its `size`, and whether the rows name each entry exactly once."""
        if (found := self._outputs.get(writes)) is None:
            found = self._outputs[writes] = [
                (a, self.size(a), self._covers_once(a)) for a in writes
            ]
        return found


def listed_pattern(entries: np.ndarray, size: int) -> Pattern:
    """The rows of `entries` [row, column] as one strip, numbered in their order."""
    check_entries(size)
    rows, columns = entries.shape
    table = np.c_[entries << MASK_BITS, :rows, np.zeros(rows)].astype(np.int32, order="C")
    return Pattern(table, independent_runs(1, rows), 1, (size,) * columns, (False,) * columns)


class Update(NamedTuple):
    """A drift or a kick of a trajectory. Its stencil reads the `constants` after the links."""

    stencil: Stencil
    pattern: Pattern
    params: Array  # [row of the trajectory, parameter]
    constants: tuple[Array, ...] = ()


class Step(NamedTuple):
    """A part of an `Iteration`, whose fields it names. It overwrites every entry of its `writes`.

    A field that it writes at STRIP gets the sum over the whole lattice, for reading at WHOLE.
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
