"""A stencil or its adjoint on a tape, with the entries that it reads and writes."""

from functools import cache
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.schedule import schedule
from l2hmc.kernels.stencil import STRIP, WHOLE, Operand, Stencil
from l2hmc.kernels.tape import Tape, flat, split
from l2hmc.ops.scalars import Scalars


class Routine(NamedTuple):
    """All that the code of a kernel depends on.

    Its fields are the stencil's reads, the parameters, and the writes. A random stencil ends with
    its key field.
    """

    stencil: Stencil
    nparams: int
    dtype: str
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
    writes = dict(zip(outs, results, strict=True))
    return Recording(tape, reads, writes, [first + n for n in routine.stores], after)


@cache
def adjoint_of(stencil: Stencil, nparams: int, wanted: tuple[int, ...]) -> Stencil:
    """It reads the stencil's fields, and then the cotangents of its outputs.

    It writes the gradient in the `wanted` reads, among which the parameters come last. That of the
    parameters, or of a WHOLE operand, is a sum by strip.
    """
    operands = (*stencil.reads, Operand(nparams, (WHOLE,)))
    counts = [len(operand.columns) for operand in operands]

    def gradients(tape: Tape, inputs: list[Scalars], params: Scalars) -> list[Scalars]:
        given, cotangents = inputs[: sum(counts) - 1], inputs[sum(counts) - 1 :]
        results, every = stencil.function(tape, list(given), params), [*given, params]
        found = tape.pull_back(flat(results), flat(cotangents), flat(every))
        by_field = split(split(found, list(map(len, every))), counts)
        return flat([by_field[number] for number in wanted])

    writes = [operands[number] for number in wanted]
    writes = [Operand(a.width, (STRIP,)) if a.columns == (WHOLE,) else a for a in writes]
    return Stencil(gradients, (*stencil.reads, *stencil.writes), tuple(writes))


@cache
def operations(stencil: Stencil, nparams: int = 0) -> int:
    """The work of one row of a stencil: its arithmetic, loads and stores."""
    recording = record(Routine(stencil, nparams, "float64"))
    outputs = {f"out{n}": scalars for n, scalars in enumerate(recording.writes.values())}
    return schedule(recording.tape, outputs).operations()
