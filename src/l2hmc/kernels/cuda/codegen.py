"""CUDA C for a stencil and for its adjoint. A thread works on one lane of one item.

Every kernel takes an array of 64-bit words: those of `Header`, and then for each field its
address and its bytes from one member of the batch to the next. No two threads write one number,
so no sum is atomic.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from l2hmc.kernels import philox
from l2hmc.kernels.recording import Recording, Routine, Slot
from l2hmc.kernels.schedule import (
    Code,
    Invoke,
    Load,
    Pointer,
    Signature,
    Store,
    schedule,
    subroutine,
)
from l2hmc.kernels.stencil import MASK_BITS, STRIP, WHOLE
from l2hmc.kernels.tape import DRAWS_A_BLOCK, Value, flat
from l2hmc.ops.scalars import Scalar, Scalars

BLOCK_THREADS = 128


class Header(NamedTuple):
    batch: int
    items: int  # of each member of the batch
    table: int = 0  # the address of the pattern's table
    lists: int = 0  # the address of a gathering kernel's lists
    length: int = 0  # of each list, or the rows of a strip


_EXPRESSIONS = {
    "fadd": "{} + {}",
    "fsub": "{} - {}",
    "fmul": "{} * {}",
    "fdiv": "{} / {}",
    "fneg": "-{}",
    "sqrt": "sqrt({})",
    "floor": "floor({})",
    "if_less": "{} < {} ? {} : {}",
    "exponent": "real(ilogb({}))",
    "mantissa": "ldexp({0}, -ilogb({0}))",
}

_PHILOX = f"""
struct Draws {{ unsigned word[4]; }};
static __device__ inline Draws philox(const whole* key, unsigned row_number, unsigned block) {{
  unsigned a = row_number + key[{philox.OFFSET} * LANES], b = key[{philox.CHAIN} * LANES];
  unsigned c = block, d = key[{philox.CALL} * LANES], first = key[0], second = key[LANES];
  for (int round = 0; round < {philox.ROUNDS}; round++) {{
    const unsigned long long p = {philox.MULTIPLIERS[0]}ull * a, q = {philox.MULTIPLIERS[1]}ull * c;
    a = unsigned(q >> 32) ^ b ^ first; b = unsigned(q);
    c = unsigned(p >> 32) ^ d ^ second; d = unsigned(p);
    first += {philox.KEY_STEPS[0]}u; second += {philox.KEY_STEPS[1]}u;
  }}
  return Draws{{{{a, b, c, d}}}};
}}"""
_TYPES = {"float32": ("float", "unsigned"), "float64": ("double", "unsigned long long")}


def _module(routine: Routine, body: Sequence[str], subroutines: Sequence[Signature] = ()) -> str:
    """The body sees its `item`, its `lane`, and `field(n)` of its own member of the batch."""
    words, (real, whole) = Header._fields, _TYPES[routine.dtype]
    helpers = [_PHILOX] * routine.stencil.random
    for number, signature in enumerate(subroutines):
        pointers = "".join(f"const real* in{n}, " for n in range(len(signature.layouts)))
        helpers += [
            f"static __device__ __noinline__ void part{number}(real* out, {pointers}",
            "const whole* key, unsigned row_number, unsigned first_block) {",
            *_statements(routine, subroutine(signature), subroutines, 1),
            "}",
        ]
    return "\n".join(
        [
            f"typedef {real} real; typedef {whole} whole;",
            f"#define LANES {routine.lanes}",
            f"#define field(n) on_device(word[{len(words)} + 2 * n] + "
            f"member * word[{len(words) + 1} + 2 * n])",
            f"#define at(n, cell, width) (field(n) + (long long)(cell >> {MASK_BITS}) * "
            f"(width * LANES) + (lane ^ (cell & {2**MASK_BITS - 1})))",
            "static __device__ inline real* on_device(long long address) {",
            "  __builtin_assume(__isGlobal((void*)address));",
            "  return (real*)address;",
            "}",
            *helpers,
            f'extern "C" __global__ void __launch_bounds__({BLOCK_THREADS})',
            "kernel(const long long* __restrict__ word) {",
            *(f"const long long {name} = word[{n}];" for n, name in enumerate(words)),
            f"const unsigned blocks = (items * LANES + {BLOCK_THREADS - 1}) / {BLOCK_THREADS};",
            "const long long member = blockIdx.x / blocks;",
            f"const long long thread = (blockIdx.x % blocks) * {BLOCK_THREADS}ll + threadIdx.x;",
            "const long long item = thread / LANES;",
            "const int lane = thread % LANES;",
            "if (member >= batch || item >= items) return;",
            *body,
            "}",
        ]
    )


def _operand(scalar: Scalar) -> str:
    if isinstance(scalar, Value):
        return f"v{scalar.number}"
    return 'real(nan(""))' if math.isnan(scalar) else f"real({float(scalar)!r})"


def _statements(
    routine: Routine, code: Code, subroutines: Sequence[Signature], input_stride: int | str
) -> Iterator[str]:
    def place(pointer: Pointer) -> str:
        stride = input_stride if pointer.array.startswith("in") else 1
        return f"({pointer.array} + {pointer.offset} * {stride})"

    yield from (f"real {name}[{length}];" for name, length in code.scratch.items())
    drawn, bits = set(), philox.random_bits(routine.dtype)
    for step in code.steps:
        if isinstance(step, Store):
            yield f"*{place(step.target)} = {_operand(step.scalar)};"
        elif isinstance(step, Invoke):
            arguments = ", ".join([*map(place, step.pointers), "key", "row_number"])
            number = subroutines.index(step.signature)
            yield f"part{number}({arguments}, first_block + {step.first_block});"
        elif isinstance(step, Load):
            # The compiler never merges a call of __ldca with another.
            again = step.value.operation == "reload" and input_stride != 1
            load = "__ldca" if again else "*"
            yield f"const real {_operand(step.value)} = {load}{place(step.source)};"
        elif step.operation == "uniform":
            block, word = divmod(step.arguments[0], DRAWS_A_BLOCK)
            if block not in drawn:
                drawn.add(block)
                yield f"const Draws r{block} = philox(key, row_number, first_block + {block});"
            whole, part = f"real(int(r{block}.word[{word}]) >> {32 - bits})", math.ldexp(1, -bits)
            middle = _operand(0.5 + part / 2)
            yield f"const real {_operand(step)} = {whole} * {_operand(part)} + {middle};"
        else:
            expression = _EXPRESSIONS[step.operation].format(*map(_operand, step.arguments))
            yield f"const real {_operand(step)} = {expression};"


def _code(recording: Recording, results: Scalars) -> Code:
    return schedule(recording.tape, {}, results, compact_inputs=False)


def _cells(routine: Routine, row: str) -> str:
    return f"const int* cell = (const int*)on_device(table) + {row} * {routine.columns};"


def _row(
    routine: Routine, recording: Recording, code: Code, subroutines: Sequence[Signature]
) -> Iterator[str]:
    """Computes the code's results for the row of `cell`."""
    key = f"(const whole*)field({recording.key}) + lane" if routine.stencil.random else "0"
    yield f"const whole* key = {key};"
    yield f"const unsigned row_number = cell[{routine.columns - 2}], first_block = 0;"
    loaded = {step.source.array for step in code.steps if isinstance(step, Load)}
    for number, slot in enumerate(recording.reads):
        if f"in{number}" in loaded:
            yield f"const real* in{number} = {_address(routine, slot)};"
    yield from _statements(routine, code, subroutines, "LANES")


def _address(routine: Routine, slot: Slot) -> str:
    cell = "0" if slot.column == WHOLE else f"cell[{slot.column % routine.columns}]"
    return f"at({slot.field}, {cell}, {slot.width})"


def row_source(routine: Routine, recording: Recording, slots: Sequence[Slot]) -> str:
    """An item is a row, which writes to the `slots`. No other row may touch those entries.

    Its part of a sum is stored in the entry of the row's own number.
    """
    stores = []
    for n, slot in enumerate(slots):
        own = f"field({slot.field}) + item * {slot.width} * LANES + lane"
        stores.append(f"real* out{n} = {own if slot.column == STRIP else _address(routine, slot)};")
        sign = "=" if slot.column == STRIP or slot.field in recording.stored else "+="
        scalars = enumerate(recording.writes[slot])
        stores += [f"out{n}[{index} * LANES] {sign} {_operand(a)};" for index, a in scalars]
    code = _code(recording, flat([recording.writes[slot] for slot in slots]))
    subroutines = code.subroutines()
    # All stores come after all loads, so a kernel may overwrite its own input.
    body = [_cells(routine, "item"), *_row(routine, recording, code, subroutines), *stores]
    return _module(routine, body, subroutines)


def gather_source(routine: Routine, recording: Recording, slots: Sequence[Slot]) -> str:
    """An item is an entry of the `slots`' field. It computes and adds up all that it is due.

    Its list is the entry's number, then `row * len(slots) + slot` of each term, then -1s.
    """
    field, _, width = slots[0]
    sums = [f"sum{index}" for index in range(width)]
    body = [
        "const int* list = (const int*)on_device(lists) + item * length;",
        "const int own = lane;",
        *(f"real {name} = 0;" for name in sums),
        "#pragma unroll 1",
        "for (int term = 1; term < length && list[term] >= 0; term++) {",
        f"const long long row = list[term] / {len(slots)};",
        f"switch (list[term] % {len(slots)}) {{",
    ]
    codes = [_code(recording, recording.writes[slot]) for slot in slots]
    subroutines = list(dict.fromkeys(flat([code.subroutines() for code in codes])))
    for n, (slot, code) in enumerate(zip(slots, codes, strict=True)):
        body += [f"case {n}: {{", _cells(routine, "row")]
        body.append(f"const int lane = own ^ (cell[{slot.column}] & {2**MASK_BITS - 1});")
        body += _row(routine, recording, code, subroutines)
        body += [
            f"{a} += {_operand(b)};" for a, b in zip(sums, recording.writes[slot], strict=True)
        ]
        body.append("break; }")
    body += ["} }", f"real* out = field({field}) + (long long)list[0] * {width} * LANES + lane;"]
    sign = "=" if field in recording.stored else "+="
    body += [f"out[{index} * LANES] {sign} {name};" for index, name in enumerate(sums)]
    return _module(routine, body, subroutines)


def strip_sum_source(routine: Routine, width: int) -> str:
    """Adds the rows of field 0 to their strip of field 1. An item is a strip's component."""
    body = [
        f"const long long first = item / {width} * length, component = item % {width};",
        "double sum = 0;",
        "for (long long row = first; row < first + length; row++)",
        f"  sum += field(0)[(row * {width} + component) * LANES + lane];",
        _cells(routine, "first"),
        f"const long long strip = cell[{routine.columns - 1}] >> {MASK_BITS};",
        f"((double*)field(1))[(strip * {width} + component) * LANES + lane] += sum;",
    ]
    return _module(routine, body)


def total_sources(routine: Routine, width: int, over_lanes: bool) -> tuple[str, str]:
    """The two launches of `Kernels.total`, from field 0 to field 1. An item is a component."""
    strips = "for (long long strip = 0; strip < length; strip++)"
    entry = f"((double*)field(0))[(strip * {width} + item) * LANES + {{}}]"
    lanes = "other = 0; other < LANES" if over_lanes else "other = lane; other == lane"
    adding = [
        "double sum = 0;",
        f"{strips} for (int {lanes}; other++) sum += {entry.format('other')};",
        "field(1)[item * LANES + lane] = real(sum);",
    ]
    return _module(routine, adding), _module(routine, [f"{strips} {entry.format('lane')} = 0;"])


def blocks(header: Header, lanes: int) -> int:
    """The size of the grid that a launch needs."""
    return header.batch * math.ceil(header.items * lanes / BLOCK_THREADS)
