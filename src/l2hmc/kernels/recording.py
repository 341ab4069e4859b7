"""A stencil or its adjoint on a tape, with the entries that it reads and writes."""

from functools import cache
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.schedule import schedule
from l2hmc.kernels.stencil import SLICE, WHOLE, Operand, Stencil
from l2hmc.kernels.tape import Tape, flat, split
from l2hmc.ops.scalars import Scalars


class Routine(NamedTuple):
    """All that the code of a kernel depends on.

    Its fields are the stencil's reads, the parameters, and the writes. An adjoint reads cotangents
    in place of the writes, and then has a field for each gradient. A random stencil ends with its
    key field.
    """

    stencil: Stencil
    nparams: int
    dtype: str
    gradients: tuple[int, ...] | None = None  # of an adjoint: these reads, with the parameters last
    stores: tuple[int, ...] = ()  # these of its outputs are overwritten; the others are added to
    shifted: tuple[bool, ...] = ()  # as in its pattern
    columns: int = 1  # of its pattern's table
    lanes: int = 1  # of its fields


class Slot(NamedTuple):
    """The entry of a field that one column of the pattern names."""

    field: int
    column: int
    width: int


class Recording(NamedTuple):
    tape: Tape
    reads: list[Slot]  # the tape's loads number these
    writes: dict[Slot, Scalars]
    stored: list[int]  # the fields that are overwritten
    key: int  # the number of the key field


def _slots(operands: tuple[Operand, ...], first: int) -> list[Slot]:
    return [Slot(n, c, a.width) for n, a in enumerate(operands, first) for c in a.columns]


def record(routine: Routine) -> Recording:
    stencil, tape = routine.stencil, Tape(digits=np.finfo(routine.dtype).precision + 2)
    operands = (*stencil.reads, Operand(routine.nparams, (WHOLE,)))
    reads, outs = _slots(operands, 0), _slots(stencil.writes, len(operands))
    loaded = [tape.load(index, slot.width) for index, slot in enumerate(reads)]
    results = stencil.function(tape, list(loaded[:-1]), loaded[-1])
    first, after = len(operands), len(operands) + len(stencil.writes)
    if routine.gradients is None:
        writes = dict(zip(outs, results, strict=True))
        return Recording(tape, reads, writes, [first + n for n in routine.stores], after)

    seeds = [tape.load(len(reads) + index, slot.width) for index, slot in enumerate(outs)]
    gradient = tape.pull_back(flat(results), flat(seeds), flat(loaded))
    fields = {read: after + number for number, read in enumerate(routine.gradients)}
    writes = {
        Slot(fields[field], SLICE if column == WHOLE else column, width): part
        for (field, column, width), part in zip(
            reads, split(gradient, [slot.width for slot in reads]), strict=True
        )
        if field in fields
    }
    return Recording(tape, reads + outs, writes, [after + n for n in routine.stores], 0)


@cache
def operations(stencil: Stencil, nparams: int = 0) -> int:
    """The work of one row of a stencil: its arithmetic, loads and stores."""
    recording = record(Routine(stencil, nparams, "float64"))
    outputs = {f"out{n}": scalars for n, scalars in enumerate(recording.writes.values())}
    return schedule(recording.tape, outputs).operations()
