"""CUDA C for a stencil and for its adjoint. A thread works on one lane of one item.

Every kernel takes an array of 64-bit words: those of `Header`, and then for each field its
address and its bytes from chain to chain. No two threads write one number, so no sum is atomic.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from l2hmc.group.su3 import Scalar, Scalars
from l2hmc.kernels.recording import (
    LOADS,
    PHILOX_KEY_STEPS,
    PHILOX_MULTIPLIERS,
    PHILOX_ROUNDS,
    Recording,
    Routine,
    Slot,
    in_order,
    random_bits,
)
from l2hmc.kernels.stencil import MASK_BITS
from l2hmc.kernels.tape import Value

BLOCK_THREADS = 128


class Header(NamedTuple):
    chains: int
    items: int  # of each chain
    table: int = 0  # the address of the pattern's table
    lists: int = 0  # the address of a gathering kernel's lists
    length: int = 0  # of each list, or the rows of a time slice


_EXPRESSIONS = {
    "fadd": "{} + {}",
    "fsub": "{} - {}",
    "fmul": "{} * {}",
    "fdiv": "{} / {}",
    "fneg": "-{}",
    "sqrt": "sqrt({})",
    "floor": "floor({})",
    "inverse_root": "real(1) / sqrt({})",
    "nan_above": '{0} > {1} ? real(nan("")) : {0}',
    "if_less": "{} < {} ? {} : {}",
    "exponent": "real(ilogb({}))",
    "mantissa": "ldexp({0}, -ilogb({0}))",
}

_PHILOX = f"""
struct Draws {{ unsigned word[4]; }};
static __device__ inline Draws philox(const unsigned* key, unsigned entry, unsigned lane,
                                      unsigned block) {{
  unsigned a = entry, b = lane, c = block, d = key[2], first = key[0], second = key[1];
  for (int round = 0; round < {PHILOX_ROUNDS}; round++) {{
    const unsigned long long p = {PHILOX_MULTIPLIERS[0]}ull * a, q = {PHILOX_MULTIPLIERS[1]}ull * c;
    a = unsigned(q >> 32) ^ b ^ first; b = unsigned(q);
    c = unsigned(p >> 32) ^ d ^ second; d = unsigned(p);
    first += {PHILOX_KEY_STEPS[0]}u; second += {PHILOX_KEY_STEPS[1]}u;
  }}
  return Draws{{{{a, b, c, d}}}};
}}"""


def _module(dtype: str, lanes: int, body: Sequence[str], helpers: str = "") -> str:
    """The body sees its `item`, its `lane`, and `field(n)` of its own chain."""
    words, real = Header._fields, {"float32": "float", "float64": "double"}[dtype]
    return "\n".join(
        [
            f"typedef {real} real;",
            f"#define LANES {lanes}",
            f"#define field(n) on_device(word[{len(words)} + 2 * n] + "
            f"chain * word[{len(words) + 1} + 2 * n])",
            f"#define at(n, cell, width) (field(n) + (long long)(cell >> {MASK_BITS}) * "
            f"(width * LANES) + (lane ^ (cell & {2**MASK_BITS - 1})))",
            "static __device__ inline real* on_device(long long address) {",
            "  __builtin_assume(__isGlobal((void*)address));",
            "  return (real*)address;",
            "}",
            helpers,
            f'extern "C" __global__ void __launch_bounds__({BLOCK_THREADS})',
            "kernel(const long long* __restrict__ word) {",
            *(f"const long long {name} = word[{n}];" for n, name in enumerate(words)),
            f"const unsigned blocks = (items * LANES + {BLOCK_THREADS - 1}) / {BLOCK_THREADS};",
            "const long long chain = blockIdx.x / blocks;",
            f"const long long thread = (blockIdx.x % blocks) * {BLOCK_THREADS}ll + threadIdx.x;",
            "const long long item = thread / LANES;",
            "const int lane = thread % LANES;",
            "if (chain >= chains || item >= items) return;",
            *body,
            "}",
        ]
    )


def _operand(scalar: Scalar) -> str:
    return f"v{scalar.number}" if isinstance(scalar, Value) else f"real({float(scalar)!r})"


def _row(routine: Routine, recording: Recording, row: str, results: Scalars) -> Iterator[str]:
    """Computes these results of one row, and nothing that they do not need."""
    yield f"const int* cell = (const int*)on_device(table) + {row} * {len(routine.shifted)};"
    addressed, drawn, bits = set(), set(), random_bits(routine.dtype)
    for value in in_order(recording.tape, {a for a in results if isinstance(a, Value)}):
        if value.operation in LOADS:
            number, index = value.arguments
            if number not in addressed:
                addressed.add(number)
                yield f"const real* in{number} = {_address(recording.reads[number])};"
            # The compiler never merges a call of __ldca with another.
            place = f"(in{number} + {index} * LANES)"
            expression = ("*" if value.operation == "load" else "__ldca") + place
        elif value.operation == "uniform":
            block, word = divmod(value.arguments[0], 4)
            if block not in drawn:
                drawn.add(block)
                key = f"(const unsigned*)field({len(routine.stencil.widths) + 2})"
                counter = f"cell[0] >> {MASK_BITS}, lane, {block}"
                yield f"const Draws r{block} = philox({key}, {counter});"
            whole = f"real(int(r{block}.word[{word}]) >> {32 - bits})"
            part = math.ldexp(1, -bits)
            expression = f"{whole} * {_operand(part)} + {_operand(0.5 + part / 2)}"
        else:
            expression = _EXPRESSIONS[value.operation].format(*map(_operand, value.arguments))
        yield f"const real {_operand(value)} = {expression};"


def _address(slot: Slot, cell: str = "") -> str:
    return f"at({slot.field}, {cell or f'cell[{slot.column}]'}, {slot.width})"


def row_source(
    routine: Routine, recording: Recording, slots: Sequence[Slot], spill: Slot | None
) -> str:
    """An item is a row, which writes to the `slots`. No other row may touch those entries.

    What it has for the slot `spill` is stored in that field's entry of the row's own number.
    """
    stores = []
    for n, slot in enumerate([*slots, *([spill] if spill else [])]):
        own = f"field({slot.field}) + item * {slot.width} * LANES + lane"
        stores.append(f"real* out{n} = {own if slot == spill else _address(slot)};")
        sign = "=" if slot == spill or slot.field in routine.overwrites else "+="
        scalars = enumerate(recording.writes[slot])
        stores += [f"out{n}[{index} * LANES] {sign} {_operand(a)};" for index, a in scalars]
    results = [a for s, part in recording.writes.items() if s in (*slots, spill) for a in part]
    # All stores come after all loads, so a kernel may overwrite its own input.
    body = [*_row(routine, recording, "item", results), *stores]
    return _module(routine.dtype, routine.lanes, body, _PHILOX * routine.stencil.random)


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
    for n, slot in enumerate(slots):
        cells, *lines = _row(routine, recording, "row", scalars := recording.writes[slot])
        body += [f"case {n}: {{", cells]
        body += [f"const int lane = own ^ (cell[{slot.column}] & {2**MASK_BITS - 1});", *lines]
        body += [f"{name} += {_operand(a)};" for name, a in zip(sums, scalars, strict=True)]
        body.append("break; }")
    body += ["} }", f"real* out = field({field}) + (long long)list[0] * {width} * LANES + lane;"]
    sign = "=" if field in routine.overwrites else "+="
    body += [f"out[{index} * LANES] {sign} {name};" for index, name in enumerate(sums)]
    return _module(routine.dtype, routine.lanes, body)


def slice_sum_source(dtype: str, lanes: int, width: int) -> str:
    """Adds an equal share of the rows of field 0 to each entry of field 1. An item is a number."""
    body = [
        f"const long long first = item / {width} * length, component = item % {width};",
        "double sum = 0;",
        "for (long long row = first; row < first + length; row++)",
        f"  sum += field(0)[(row * {width} + component) * LANES + lane];",
        "field(1)[item * LANES + lane] += sum;",
    ]
    return _module(dtype, lanes, body)


def blocks(header: Header, lanes: int) -> int:
    """The size of the grid that a launch needs."""
    return header.chains * math.ceil(header.items * lanes / BLOCK_THREADS)
