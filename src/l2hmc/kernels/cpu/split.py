"""The CPU's engine for a lattice that several ranks share.

A field holds the rank's own entries. Before a call reads those of other ranks, they are received
as ghosts behind its last entry, while the rows that need none run. Sums by strip are those of all
ranks. Every entry meets the same operations in the same order as on one rank.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from l2hmc.kernels.compiled import Call, Fields
from l2hmc.kernels.cpu.engine import CpuEngine, aligned
from l2hmc.kernels.cpu.program import Program
from l2hmc.kernels.cpu.threads import copy
from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import STRIP, Pattern, Stencil
from l2hmc.ops import Ops

Message = tuple[int, np.ndarray]  # the other rank, and a contiguous array


class Messenger(Protocol):
    """The ranks that share a lattice."""

    rank: int
    size: int

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Of a flat array, over the ranks."""

    def exchange(self, sends: Sequence[Message], receives: Sequence[Message]) -> Callable[[], None]:
        """Starts them, and returns a function that waits. Two ranks' messages keep their order."""


class Halo(NamedTuple):
    """The entries of one field that a call exchanges, each as (other rank, entries)."""

    sends: tuple[tuple[int, range], ...]
    receives: tuple[tuple[int, range], ...]
    name: Hashable  # it is equal for two halos only if they are equal on all ranks


class Plan(NamedTuple):
    """How one rank runs a stencil."""

    interior: Pattern  # the rows that may run before the ghosts have come
    rest: Pattern
    halos: list[Halo | None]  # of each read
    sizes: list[int]  # the entries that each read, and then each write, needs with its ghosts
    is_own: np.ndarray  # of each strip


class SplitPattern(Pattern, ABC):
    """Its rows depend on the stencil, so its own table is empty."""

    @abstractmethod
    def plan(self, stencil: Stencil) -> Plan: ...


class _Step(NamedTuple):
    """A call. Its fields are given by their numbers among all those of its list."""

    calls: list[Call]  # of the interior, and of the rest
    halos: list[tuple[int, Halo]]
    written: list[int]
    sums: list[tuple[int, np.ndarray]]


# The memory of each field that was made with room for ghosts, by the field's address and shape.
_roomy: WeakValueDictionary[tuple, np.ndarray] = WeakValueDictionary()


def _extended(field: np.ndarray, entries: int) -> np.ndarray | None:
    """A view of the field with this many entries, if it has room for them."""
    address, shape = field.ctypes.data, (1, entries, *field.shape[2:])
    if (memory := _roomy.get((address, field.shape))) is None:
        return None
    offset = address - memory.ctypes.data
    fits = offset + entries * field[0, 0].nbytes <= memory.nbytes
    return np.ndarray(shape, field.dtype, memory, offset) if fits else None


class _SplitProgram:
    """As `Program`. A field without room for its ghosts is copied for each run."""

    def __init__(self, messenger: Messenger, calls: Sequence[Call], arguments: Fields) -> None:
        self._messenger, self.calls = messenger, len(calls)
        fields = {id(a): a for a in [*arguments, *(a for call in calls for a in call.fields)]}
        self._numbers = {key: number for number, key in enumerate(fields)}
        self._own_fields = [*fields.values()][len(arguments) :]
        self.sizes = [a.shape[1] for a in fields.values()]  # with their ghosts
        self.shapes = [a.shape for a in fields.values()]
        self._steps = list(map(self._step, calls))
        self._written = {number for step in self._steps for number in step.written}
        self._programs: list[list[Program | None]] = []

    def _step(self, call: Call) -> _Step:
        (kernel, stencil), pattern, fields = call
        numbers = [self._numbers[id(field)] for field in fields]
        count = len(stencil.reads) if stencil else 0
        reads, writes = (
            numbers[:count],
            numbers[count + 1 :][: len(stencil.writes) if stencil else 1],
        )
        if not isinstance(pattern, SplitPattern):
            return _Step([Call(kernel, pattern, numbers)], [], writes, [])
        plan = pattern.plan(stencil)
        for number, size in zip([*reads, *writes], plan.sizes, strict=True):
            self.sizes[number] = max(self.sizes[number], size)
        halos = [(n, halo) for n, halo in zip(reads, plan.halos, strict=True) if halo]
        summed = [n for n, a in zip(writes, stencil.writes, strict=True) if STRIP in a.columns]
        calls = [Call(kernel, part, numbers) for part in (plan.interior, plan.rest)]
        return _Step(calls, halos, writes, [(n, plan.is_own) for n in summed])

    def useful_threads(self) -> int:
        return max(len(call.pattern.runs) for step in self._steps for call in step.calls)

    def _with_ghosts(self, number: int, field: np.ndarray, threads: int) -> np.ndarray:
        if (size := self.sizes[number]) == field.shape[-3]:
            return field
        if (extended := _extended(field, size)) is None:
            extended = aligned((len(field), size, *field.shape[2:]), field.dtype)
            copy(extended[:, : field.shape[1]], field, threads)
        return extended

    def _listed(self, fields: Fields) -> list[list[Program | None]]:
        views = [field[0] if field.ndim == 5 else field[...] for field in fields]

        def program(call: Call) -> Program | None:
            own = call._replace(fields=[views[number] for number in call.fields])
            return Program([own], own.fields) if len(call.pattern.table) else None

        return [list(map(program, step.calls)) for step in self._steps]

    def run(self, threads: int, arguments: Fields = (), active: np.ndarray | None = None) -> None:
        given = [*arguments, *self._own_fields]
        fields = [self._with_ghosts(number, a, threads) for number, a in enumerate(given)]
        self._programs = self._programs or self._listed(fields)
        present: dict[int, Hashable] = {}  # the ghosts that each field has, and that still hold
        has_rows, bound = any(a.ndim == 5 for a in fields), dict[int, list]()
        for row, flags in enumerate(np.ones((1, self.calls)) if active is None else active):
            own, bound = [a[row] if a.ndim == 5 else a for a in fields], {} if has_rows else bound
            for number in np.flatnonzero(flags).tolist():
                if number not in bound:
                    parts = zip(self._steps[number].calls, self._programs[number], strict=True)
                    bound[number] = [
                        program and program.bound(threads, [own[n] for n in call.fields])
                        for call, program in parts
                    ]
                self._run_step(self._steps[number], bound[number], own, present)
        for number in self._written:
            if fields[number].ctypes.data != given[number].ctypes.data:
                copy(given[number], fields[number][:, : given[number].shape[1]], threads)

    def _run_step(self, step: _Step, parts: list, fields: Fields, present: dict) -> None:
        """`parts` run the interior and the rest. One that has no rows is None."""
        sends, receives = list[Message](), list[Message]()
        for field, halo in step.halos:
            if present.get(field) != halo.name:
                present[field] = halo.name
                for messages, spans in ((sends, halo.sends), (receives, halo.receives)):
                    messages += [
                        (n, a[at.start : at.stop]) for n, at in spans for a in fields[field]
                    ]
        waits = [None, self._messenger.exchange(sends, receives) if sends or receives else None]
        for part, wait in zip(parts, waits, strict=False):
            if wait:
                wait()
            if part:
                part()
        for field in step.written:
            present.pop(field, None)
        for field, is_own in step.sums:
            sums = fields[field]
            sums[:, ~is_own] = 0
            sums[...] = self._messenger.sum(sums.ravel()).reshape(sums.shape)


class SplitEngine(CpuEngine):
    """A `Call.kernel` is the compiled kernel with its stencil."""

    def __init__(self, ops: Ops, dtype: str, threads: int, messenger: Messenger) -> None:
        super().__init__(ops, dtype, threads)
        self._messenger = messenger
        self._room: dict[tuple, int] = {}  # the entries that fields of a shape have needed

    def array(self, shape: tuple[int, ...], fill: np.ndarray | float | None = None) -> np.ndarray:
        if (entries := self._room.get(tuple(shape))) is None:
            return super().array(shape, fill)
        field = aligned((1, entries, *shape[2:]), self.dtype)[:, : shape[1]]
        _roomy[field.ctypes.data, field.shape] = field.base  # type: ignore[assignment]
        if fill is not None:
            copy(field, fill, self._threads)
        return field

    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> Any:
        return super()._kernel(routine, pattern, fields), routine.stencil

    def total(self, sums: np.ndarray, target: np.ndarray, over_lanes: bool) -> Call:
        call = super().total(sums, target, over_lanes)
        return call._replace(kernel=(call.kernel, None))

    def _new_program(self, calls: Sequence[Call], arguments: Fields = ()) -> Any:
        program = _SplitProgram(self._messenger, calls, arguments)
        for shape, size in zip(program.shapes, program.sizes, strict=True):
            # A single call copies a field once at the most, and may reach far.
            if len(calls) > 1 and shape[0] == 1 and size > shape[1]:
                self._room[shape] = max(self._room.get(shape, 0), size)
        return program
