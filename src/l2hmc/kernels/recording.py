"""A stencil or its adjoint as straight-line code, which each compiled engine then prints."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from l2hmc.group.su3 import Scalars
from l2hmc.kernels.stencil import Stencil
from l2hmc.kernels.tape import Tape, Value

LOADS = ("load", "reload")

# Philox4x32-10 of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (SC11).
PHILOX_ROUNDS = 10
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


class Routine(NamedTuple):
    """A stencil or its adjoint, on fields of one type.

    Its fields are the stencil's, the parameters, and the output. An adjoint reads the output's
    cotangent in that place, and goes on with a gradient for each of the fields before it. A random
    stencil has its key as a last field.
    """

    stencil: Stencil
    nparams: int
    shifted: tuple[bool, ...]
    dtype: str
    lanes: int
    adjoint: bool
    overwrites: tuple[int, ...]  # the fields that are stored to; the others are added to


class Slot(NamedTuple):
    """The entry of a field that one column of the pattern names."""

    field: int
    column: int
    width: int


class Recording(NamedTuple):
    tape: Tape
    reads: list[Slot]  # the tape's loads number these
    writes: dict[Slot, Scalars]


def record(routine: Routine) -> Recording:
    stencil, columns = routine.stencil, len(routine.shifted)
    tape = Tape(digits=np.finfo(routine.dtype).precision + 2)
    out_field = len(stencil.widths) + 1
    reads = [Slot(f, column, stencil.widths[f]) for column, f in enumerate(stencil.fields)]
    outs = [Slot(out_field, c, stencil.out_width) for c in range(len(reads), columns - 1)]
    reads.append(Slot(out_field - 1, columns - 1, routine.nparams))
    loaded = [tape.load(index, slot.width) for index, slot in enumerate(reads)]
    results = stencil.function(tape, list(loaded[:-1]), loaded[-1])
    if not routine.adjoint:
        return Recording(tape, reads, dict(zip(outs, results, strict=True)))

    seeds = [tape.load(len(reads) + index, slot.width) for index, slot in enumerate(outs)]
    flat = [[scalar for part in group for scalar in part] for group in (results, seeds, loaded)]
    gradient = iter(tape.pull_back(*flat))
    writes: dict[Slot, Scalars] = {
        slot._replace(field=out_field + 1 + slot.field): [next(gradient) for _ in range(slot.width)]
        for slot in reads
    }
    return Recording(tape, reads + outs, writes)


def in_order(tape: Tape, results: Collection[Value]) -> Iterator[Value]:
    """The values that the results need. A load comes just before its first use."""
    needed, done = set(results), set()
    for value in reversed(tape.values):
        if value in needed:
            needed.update(a for a in value.arguments if isinstance(a, Value))

    def with_arguments(value: Value) -> Iterator[Value]:
        if value not in done:
            done.add(value)
            for argument in value.arguments:
                if isinstance(argument, Value):
                    yield from with_arguments(argument)
            yield value

    for value in tape.values:
        if value in results or (value in needed and value.operation not in (*LOADS, "fneg")):
            yield from with_arguments(value)


def random_bits(dtype: str | np.dtype) -> int:
    """A uniform number is the middle of one of 2^bits equal parts of (0, 1)."""
    return min(np.finfo(dtype).nmant, 32)
