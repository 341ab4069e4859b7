"""LLVM IR for a kernel: a loop over the rows of a pattern, on vectors of any length.

Every kernel takes one array of 64-bit words: its own address, the first row of its table, the
number of rows, and the address of each field.
"""

from collections.abc import Iterator

import numpy as np

from l2hmc.kernels.cpu.instructions import Instructions
from l2hmc.kernels.recording import Routine, Slot, record
from l2hmc.kernels.schedule import Pointer, Signature, schedule, subroutine
from l2hmc.kernels.stencil import MASK_BITS, STRIP, WHOLE
from l2hmc.ops.scalars import Scalars

HEADER_WORDS = 3
CACHE_LINE = 64

_PREFETCH_ROWS = 2
# An entry up to this wide is moved in registers, and a wider one by a function.
_MOST_DIRECT_WIDTH = 2
_MOST_UNROLLED_WIDTH = 24
# Many entries that are wider than this would push each other out of the cache.
_MOST_PREFETCHED_WIDTH, _FEW_ENTRIES = 32, 10


def _interleaved(lines: list[str], extras: list[str]) -> list[str]:
    """Spreads the extra lines evenly among the others. Both keep their order."""
    placed = [(n / len(part), line) for part in (extras, lines) for n, line in enumerate(part)]
    return [line for _, line in sorted(placed, key=lambda pair: pair[0])]


class KernelSource:
    """With `prefetch` the kernel asks for the data of later rows early, which changes no result."""

    def __init__(self, routine: Routine, lanes: int, prefetch: bool) -> None:
        self._routine, self._lanes, self._prefetch = routine, lanes, prefetch
        self._ir = Instructions(routine.dtype, lanes, routine.lanes)
        self._vector, self._movers = self._ir.vector, dict[str, str]()
        self._recording = tape, reads, writes, _, _ = record(routine)
        self._slots = [*reads, *writes]
        # Results wait in registers or in scratch until all is read.
        self._waiting = {
            f"out{n}": scalars
            for n, (slot, scalars) in enumerate(writes.items(), len(reads))
            if not self._is_direct(slot)
        }
        held = [a for slot, scalars in writes.items() if self._is_direct(slot) for a in scalars]
        self._code = schedule(tape, self._waiting, held, compact_inputs=lanes == routine.lanes)
        self.operations = self._code.operations() + 2 * sum(slot.width for slot in writes)

    def text(self) -> str:
        subroutines = self._code.subroutines()
        functions = [*self._kernel(subroutines), *self._movers.values()]
        for signature in subroutines:
            functions += self._subroutine(signature, subroutines)
        prefetch = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        return "\n".join([*functions, *self._ir.declarations(), prefetch])

    def _is_shifted(self, slot: Slot) -> bool:
        return slot.column >= 0 and self._routine.shifted[slot.column]

    def _is_direct(self, slot: Slot) -> bool:
        return slot.width <= _MOST_DIRECT_WIDTH or slot.column == STRIP

    def _subroutine(self, signature: Signature, subroutines: list[Signature]) -> Iterator[str]:
        code = subroutine(signature)
        pointers = "".join(f"ptr %in{n}, " for n in range(len(signature.layouts)))
        yield f"define internal void @part{subroutines.index(signature)}"
        yield f"(ptr %out, {pointers}ptr %key, i32 %row_number, i32 %first_block) {{"
        yield from self._ir.scratch(code.scratch)
        yield from self._ir.body(code, subroutines)
        yield "ret void }"

    def _kernel(self, subroutines: list[Signature]) -> Iterator[str]:
        ir, (_, reads, writes, stored, key) = self._ir, self._recording
        yield "define void @kernel(ptr %call) {\nentry:"
        fields = sorted({slot.field for slot in self._slots} | {key * self._routine.stencil.random})
        for word in (1, 2, *(HEADER_WORDS + field for field in fields)):
            yield f"%at{word} = getelementptr i64, ptr %call, i64 {word}"
            yield f"%word{word} = load {'i64' if word == 2 else 'ptr'}, ptr %at{word}"
        yield f"%key = bitcast ptr %word{HEADER_WORDS + key * self._routine.stencil.random} to ptr"
        yield "%first_block = add i32 0, 0"
        fetched = [n for n, s in enumerate(reads) if self._is_shifted(s) and not self._is_direct(s)]
        yield from ir.scratch({f"fetched{n}": reads[n].width for n in fetched})
        yield from ir.scratch(
            {name: len(a) for name, a in self._waiting.items()} | self._code.scratch
        )

        yield "br label %row\nrow:\n%i = phi i64 [0, %entry], [%next, %row]"
        yield from self._addresses()
        strided, preloaded = {}, {}
        for n, slot in enumerate(reads):
            if n in fetched:
                yield f"%in{n} = {self._move('fetch', slot, f'%fetched{n}', f'%home{n}')}"
            elif self._is_shifted(slot):
                for index in range(slot.width):
                    name = preloaded[Pointer(f"in{n}", index)] = f"%in{n}.{index}"
                    yield from ir.load(f"{name}.own", f"%home{n}", index * ir.stride)
                    yield from self._exchange(name, f"{name}.own", slot.column)
            else:
                strided[f"in{n}"] = f"%home{n}"
        body = list(ir.body(self._code, subroutines, strided, preloaded))
        yield from _interleaved(body, list(self._prefetches())) if self._prefetch else body
        for n, (slot, scalars) in enumerate(writes.items(), len(reads)):
            mode = "store" if slot.field in stored else "add"
            if slot.column == STRIP:
                yield from self._sum(f"%home{n}", scalars)
            elif self._is_direct(slot):
                yield from self._direct(mode, slot, f"%home{n}", scalars)
            else:
                yield self._move(mode, slot, f"%home{n}", f"%out{n}")
        yield "%next = add i64 %i, 1\n%more = icmp slt i64 %next, %word2"
        yield "br i1 %more, label %row, label %done\ndone:\nret void }"

    def _cell(self, name: str, row: str, column: int) -> Iterator[str]:
        count = self._routine.columns
        place = f"i64 {row}, i64 {column % count}"
        yield f"{name}.at = getelementptr [{count} x i32], ptr %word1, {place}"
        yield f"{name} = load i32, ptr {name}.at"

    def _home(self, name: str, slot: Slot, entry: str, real: str) -> str:
        size, field = slot.width * self._ir.stride, f"%word{HEADER_WORDS + slot.field}"
        return f"{name} = getelementptr [{size} x {real}], ptr {field}, i32 {entry}"

    def _addresses(self) -> Iterator[str]:
        """Defines %home of each slot, %mask of each column, and %row_number."""
        yield from self._cell("%row_number", "%i", -2)
        for column in sorted({slot.column for slot in self._slots} - {WHOLE}):
            yield from self._cell(f"%cell{column}", "%i", column)
            yield f"%entry{column} = lshr i32 %cell{column}, {MASK_BITS}"
            yield f"%mask{column} = and i32 %cell{column}, {2**MASK_BITS - 1}"
        for n, slot in enumerate(self._slots):
            entry = "0" if slot.column == WHOLE else f"%entry{slot.column}"
            is_sum = slot.column == STRIP and n >= len(self._recording.reads)
            yield self._home(f"%home{n}", slot, entry, "double" if is_sum else self._ir.real)

    def _shuffle(self, name: str, value: str, mask: int) -> str:
        order = ", ".join(f"i32 {lane ^ mask}" for lane in range(self._lanes))
        vectors = f"{self._vector} {value}, {self._vector} poison"
        return f"{name} = shufflevector {vectors}, <{self._lanes} x i32> <{order}>"

    def _exchange(self, name: str, value: str, column: int) -> Iterator[str]:
        """Exchanges the lanes of one vector by the column's mask, one bit after the other."""
        vector = self._vector
        for bit in (2**n for n in range(self._lanes.bit_length() - 1)):
            step = f"{name}.{bit}"
            yield f"{step}.bit = and i32 %mask{column}, {bit}"
            yield f"{step}.set = icmp ne i32 {step}.bit, 0"
            yield self._shuffle(f"{step}.other", value, bit)
            yield f"{step} = select i1 {step}.set, {vector} {step}.other, {vector} {value}"
            value = step
        yield f"{name} = bitcast {vector} {value} to {vector}"

    def _direct(self, mode: str, slot: Slot, home: str, scalars: Scalars) -> Iterator[str]:
        ir = self._ir
        for index, scalar in enumerate(scalars):
            name, value = f"{home}.{index}", ir.operand(scalar)
            if self._is_shifted(slot):
                yield from self._exchange(f"{name}.moved", value, slot.column)
                value = f"{name}.moved"
            if mode == "add":
                yield from ir.load(f"{name}.old", home, index * ir.stride)
                yield f"{name}.sum = fadd contract {self._vector} {name}.old, {value}"
            yield from ir.store(
                f"{name}.sum" if mode == "add" else value, name, home, index * ir.stride
            )

    def _sum(self, home: str, scalars: Scalars) -> Iterator[str]:
        doubles = f"<{self._lanes} x double>"
        widened = "bitcast" if doubles == self._vector else "fpext"
        for index, scalar in enumerate(scalars):
            name = f"{home}.{index}"
            yield f"{name} = {widened} {self._vector} {self._ir.operand(scalar)} to {doubles}"
            yield f"{name}.at = getelementptr double, ptr {home}, i64 {index * self._ir.stride}"
            yield f"{name}.old = load {doubles}, ptr {name}.at, align 8"
            yield f"{name}.sum = fadd {doubles} {name}.old, {name}"
            yield f"store {doubles} {name}.sum, ptr {name}.at, align 8"

    def _prefetches(self) -> Iterator[str]:
        """Instructions that bring the entries of a later row into the cache."""
        vector_bytes = self._lanes * np.dtype(self._routine.dtype).itemsize
        yield f"%far = add i64 %i, {_PREFETCH_ROWS}\n%inside = icmp slt i64 %far, %word2"
        yield "%later = select i1 %inside, i64 %far, i64 %i"
        wide = [slot for slot in self._slots if slot.width > _MOST_PREFETCHED_WIDTH]
        for n, slot in enumerate(self._slots):
            if slot.column < 0 or (slot in wide and len(wide) > _FEW_ENTRIES):
                continue
            yield from self._cell(f"%p{n}.cell", "%later", slot.column)
            yield f"%p{n}.entry = lshr i32 %p{n}.cell, {MASK_BITS}"
            yield self._home(f"%p{n}", slot, f"%p{n}.entry", self._ir.real)
            for byte in range(0, slot.width * vector_bytes, CACHE_LINE):
                yield f"%p{n}.{byte} = getelementptr i8, ptr %p{n}, i64 {byte}"
                yield f"call void @llvm.prefetch.p0(ptr %p{n}.{byte}, i32 0, i32 3, i32 1)"

    def _move(self, mode: str, slot: Slot, target: str, source: str) -> str:
        """A call that copies or adds an entry, exchanging its lanes, and returns its address."""
        masks = self._lanes if self._is_shifted(slot) else 1
        if (name := f"@{mode}{slot.width}.{masks}") not in self._movers:
            self._movers[name] = "\n".join(self._mover(name, mode, slot.width, masks))
        return f"call ptr {name}(ptr {target}, ptr {source}, i32 %mask{slot.column})"

    def _mover(self, name: str, mode: str, width: int, masks: int) -> Iterator[str]:
        ir = self._ir
        unrolled = max(n for n in range(1, _MOST_UNROLLED_WIDTH + 1) if width % n == 0)
        cases = " ".join(f"i32 {mask}, label %m{mask}" for mask in range(1, masks))
        yield f"define internal ptr {name}(ptr %to, ptr %from, i32 %mask) {{\nentry:"
        yield f"switch i32 %mask, label %m0 [{cases}]"
        for mask in range(masks):
            m = f"%m{mask}"
            yield f"m{mask}:"
            if mode == "fetch" and not mask:
                yield "ret ptr %from"
                continue
            looped = unrolled < width
            yield (
                f"{m}.n = phi i64 [0, %entry], [{m}.next, {m}]"
                if looped
                else f"{m}.n = add i64 0, 0"
            )
            yield f"{m}.from = getelementptr {self._vector}, ptr %from, i64 {m}.n"
            yield f"{m}.to = getelementptr [{ir.stride} x {ir.real}], ptr %to, i64 {m}.n"
            for index in range(unrolled):
                a = f"%a{mask}.{index}"
                yield from ir.load(f"{a}.in", f"{m}.from", index * self._lanes)
                yield self._shuffle(a, f"{a}.in", mask)
                if mode == "add":
                    yield from ir.load(f"{a}.old", f"{m}.to", index * ir.stride)
                    yield f"{a}.sum = fadd {self._vector} {a}, {a}.old"
                yield from ir.store(
                    f"{a}.sum" if mode == "add" else a, a, f"{m}.to", index * ir.stride
                )
            yield f"{m}.next = add i64 {m}.n, {unrolled}\n{m}.more = icmp slt i64 {m}.next, {width}"
            yield f"br i1 {m}.more, label {m}, label %done" if looped else "br label %done"
        yield "done:\nret ptr %to }"
