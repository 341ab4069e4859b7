"""LLVM IR for a stencil and for its adjoint, on explicit vectors of any width.

Every kernel takes one array of 64-bit words: its own address, the first row of its table, the
number of rows, and the address of each field.
"""

from collections.abc import Iterator

import numpy as np

from l2hmc.group.su3 import Scalars
from l2hmc.kernels.cpu.instructions import Instructions
from l2hmc.kernels.recording import Routine, Slot, in_order, record
from l2hmc.kernels.stencil import MASK_BITS
from l2hmc.kernels.tape import Tape, Value

HEADER_WORDS = 3
CALL_WORDS = HEADER_WORDS + 7
CACHE_LINE = 64

_PREFETCH_ROWS = 2
_MOST_DIRECT_WIDTH = 2
# The compiler never merges two volatile loads into one.
_LOADS = {"load": "load", "reload": "load volatile"}


def kernel_source(routine: Routine, prefetch: bool) -> str:
    """With `prefetch` it asks for the data of later rows early, which changes no result."""
    return _Writer(routine, prefetch).module(*record(routine))


def _interleaved(lines: list[str], extras: list[str]) -> list[str]:
    """Spreads the extra lines evenly among the others. Both keep their order."""
    placed = [(n / len(part), line) for part in (extras, lines) for n, line in enumerate(part)]
    return [line for _, line in sorted(placed, key=lambda pair: pair[0])]


class _Writer:
    def __init__(self, routine: Routine, prefetch: bool) -> None:
        self._routine, self._prefetch = routine, prefetch
        self._instructions = Instructions(routine.dtype, routine.lanes)
        self._vector = self._instructions.vector
        self._align = f"align {np.dtype(routine.dtype).itemsize}"
        self._movers: dict[str, str] = {}

    def module(self, tape: Tape, reads: list[Slot], writes: dict[Slot, Scalars]) -> str:
        vector, columns = self._vector, len(self._routine.shifted)
        slots = [*reads, *writes]
        lines = ["define void @kernel(ptr %call) {", "entry:"]
        for word in {1, 2, *(HEADER_WORDS + slot.field for slot in slots)}:
            lines.append(f"%at{word} = getelementptr i64, ptr %call, i64 {word}")
            lines.append(f"%word{word} = load {'i64' if word == 2 else 'ptr'}, ptr %at{word}")
        if self._routine.stencil.random:
            last = HEADER_WORDS + 1 + max(slot.field for slot in slots)
            lines += [
                f"%key.at = getelementptr i64, ptr %call, i64 {last}",
                "%key = load ptr, ptr %key.at",
            ]
        lines += [f"%tmp{n} = alloca [{s.width} x {vector}], align 64" for n, s in enumerate(slots)]
        lines += ["br label %row", "row:", "%i = phi i64 [0, %entry], [%next, %row]"]
        for column in range(columns):
            lines += [
                f"%c{column} = getelementptr [{columns} x i32], ptr %word1, i64 %i, i64 {column}",
                f"%cell{column} = load i32, ptr %c{column}",
                f"%entry{column} = lshr i32 %cell{column}, {MASK_BITS}",
                f"%mask{column} = and i32 %cell{column}, {2**MASK_BITS - 1}",
            ]
        for n, slot in enumerate(slots):
            lines.append(
                f"%home{n} = getelementptr [{slot.width} x {vector}], "
                f"ptr %word{HEADER_WORDS + slot.field}, i32 %entry{slot.column}"
            )
        sources = []
        for n, slot in enumerate(reads):
            shifted = self._routine.shifted[slot.column]
            if shifted:
                lines.append(f"%from{n} = {self._move('fetch', slot, f'%tmp{n}', f'%home{n}')}")
            sources.append(f"%from{n}" if shifted else f"%home{n}")
        # Results wait in scratch until all is read, so a kernel may overwrite its own input.
        numbered = list(enumerate(writes.items(), len(reads)))
        targets = {f"%tmp{n}": a for n, (slot, a) in numbered if not self._is_direct(slot)}
        held = [scalar for slot, a in writes.items() if self._is_direct(slot) for scalar in a]
        arithmetic = self._arithmetic(tape, sources, targets, held)
        lines += _interleaved(arithmetic, self._prefetches(slots) if self._prefetch else [])
        for n, (slot, scalars) in numbered:
            mode = "store" if slot.field in self._routine.overwrites else "add"
            if self._is_direct(slot):
                lines += self._direct(mode, f"%home{n}", scalars)
            else:
                lines.append(self._move(mode, slot, f"%home{n}", f"%tmp{n}"))
        lines += ["%next = add i64 %i, 1", "%more = icmp slt i64 %next, %word2"]
        lines += ["br i1 %more, label %row, label %done", "done:", "ret void", "}"]
        return "\n".join([*lines, *self._movers.values(), *self._instructions.declarations])

    def _is_direct(self, slot: Slot) -> bool:
        """Whether a result is so small that it waits in registers, and needs no call to move it."""
        return slot.width <= _MOST_DIRECT_WIDTH and not self._routine.shifted[slot.column]

    def _direct(self, mode: str, home: str, scalars: Scalars) -> Iterator[str]:
        for index, scalar in enumerate(scalars):
            name, value = f"{home}.{index}", self._instructions.operand(scalar)
            if mode == "add":
                yield from self._load(f"{name}.old", home, index)
                yield f"{name}.sum = fadd {self._vector} {name}.old, {value}"
            yield from self._store(f"{name}.sum" if mode == "add" else value, name, home, index)

    def _prefetches(self, slots: list[Slot]) -> list[str]:
        """Instructions that bring the entries of a later row into the cache."""
        columns, vector = len(self._routine.shifted), self._vector
        vector_bytes = self._routine.lanes * np.dtype(self._routine.dtype).itemsize
        self._instructions.declarations.append("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        lines = [f"%far = add i64 %i, {_PREFETCH_ROWS}", "%inside = icmp slt i64 %far, %word2"]
        lines.append("%later = select i1 %inside, i64 %far, i64 %i")
        for n, (field, column, width) in enumerate(s for s in slots if s.column < columns - 1):
            lines += [
                f"%p{n}.c = getelementptr [{columns} x i32], ptr %word1, i64 %later, i64 {column}",
                f"%p{n}.cell = load i32, ptr %p{n}.c",
                f"%p{n}.entry = lshr i32 %p{n}.cell, {MASK_BITS}",
                f"%p{n} = getelementptr [{width} x {vector}], "
                f"ptr %word{HEADER_WORDS + field}, i32 %p{n}.entry",
            ]
            for byte in range(0, width * vector_bytes, CACHE_LINE):
                lines.append(f"%p{n}.{byte} = getelementptr i8, ptr %p{n}, i64 {byte}")
                lines.append(f"call void @llvm.prefetch.p0(ptr %p{n}.{byte}, i32 0, i32 3, i32 1)")
        return lines

    def _load(self, name: str, base: str, index: int, kind: str = "load") -> Iterator[str]:
        yield f"{name}.at = getelementptr {self._vector}, ptr {base}, i64 {index}"
        yield f"{name} = {_LOADS[kind]} {self._vector}, ptr {name}.at, {self._align}"

    def _store(self, value: str, name: str, base: str, index: int) -> Iterator[str]:
        yield f"{name}.to = getelementptr {self._vector}, ptr {base}, i64 {index}"
        yield f"store {self._vector} {value}, ptr {name}.to, {self._align}"

    def _arithmetic(
        self, tape: Tape, sources: list[str], targets: dict[str, Scalars], held: Scalars
    ) -> list[str]:
        """The instructions that the results need, with late loads and early stores.

        The `held` results are computed, and not stored.
        """
        lines: list[str] = []
        stores: dict[Value, list[str]] = {a: [] for a in held if isinstance(a, Value)}
        for base, scalars in targets.items():
            for index, scalar in enumerate(scalars):
                into = stores.setdefault(scalar, []) if isinstance(scalar, Value) else lines
                into += self._store(
                    self._instructions.operand(scalar), f"{base}.{index}", base, index
                )
        for value in in_order(tape, stores):
            if value.operation in _LOADS:
                slot, index = value.arguments
                lines.extend(self._load(f"%v{value.number}", sources[slot], index, value.operation))
            else:
                lines.extend(self._instructions.lines(value))
            lines.extend(stores.get(value, []))
        return lines

    def _move(self, mode: str, slot: Slot, target: str, source: str) -> str:
        """A call that copies or adds an entry, exchanging its lanes, and returns its address."""
        name, vector, lanes = f"@{mode}{slot.width}", self._vector, self._routine.lanes
        if name not in self._movers:
            cases = " ".join(f"i32 {mask}, label %m{mask}" for mask in range(1, lanes))
            lines = [f"define internal ptr {name}(ptr %to, ptr %from, i32 %mask) {{"]
            lines.append(f"switch i32 %mask, label %m0 [{cases}]")
            for mask in range(lanes):
                lines.append(f"m{mask}:")
                if mode == "fetch" and not mask:
                    lines.append("ret ptr %from")
                    continue
                order = ", ".join(f"i32 {lane ^ mask}" for lane in range(lanes))
                for index in range(slot.width):
                    a = f"%a{mask}.{index}"
                    lines += self._load(f"{a}.in", "%from", index)
                    shuffle = f"{vector} {a}.in, {vector} poison, <{lanes} x i32> <{order}>"
                    lines.append(f"{a} = shufflevector {shuffle}")
                    if mode == "add":
                        lines += self._load(f"{a}.old", "%to", index)
                        lines.append(f"{a}.sum = fadd {vector} {a}, {a}.old")
                    lines += self._store(f"{a}.sum" if mode == "add" else a, a, "%to", index)
                lines.append("ret ptr %to")
            self._movers[name] = "\n".join([*lines, "}"])
        return f"call ptr {name}(ptr {target}, ptr {source}, i32 %mask{slot.column})"
