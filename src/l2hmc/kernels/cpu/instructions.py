"""LLVM IR for the operations of a tape, on vectors of one type and width."""

import struct
from collections.abc import Iterator

import numpy as np

from l2hmc.group.su3 import Scalar
from l2hmc.kernels.recording import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS, random_bits
from l2hmc.kernels.tape import Value


class Instructions:
    """A random stencil's kernel must define %key, which points to its key, and %entry0.

    The key is three 32-bit words: Philox's two, and the number of the call. Philox's counter is
    the row's first entry, the lane, the number of the block of four draws, and that of the call.
    """

    def __init__(self, dtype: str, lanes: int) -> None:
        self._dtype, self._lanes = np.dtype(dtype), lanes
        self._real = {"float32": "float", "float64": "double"}[dtype]
        self.vector, self._words = f"<{lanes} x {self._real}>", f"<{lanes} x i32>"
        self._sqrt = f"@llvm.sqrt.v{lanes}f{dtype[-2:]}"
        self._floor = self._sqrt.replace("sqrt", "floor")
        self.declarations = [
            f"declare {self.vector} {name}({self.vector})" for name in (self._sqrt, self._floor)
        ]
        self._random_blocks: set[int] = set()

    def _constant(self, kind: str, value: object) -> str:
        return "<" + ", ".join([f"{kind} {value}"] * self._lanes) + ">"

    def operand(self, scalar: Scalar) -> str:
        if isinstance(scalar, Value):
            return f"%v{scalar.number}"
        return self._constant(self._real, "0x" + struct.pack(">d", self._dtype.type(scalar)).hex())

    def lines(self, value: Value) -> Iterator[str]:
        """The instructions that compute any value but a load."""
        name, vector = self.operand(value), self.vector
        if value.operation == "uniform":
            yield from self._uniform(name, *value.arguments)
            return
        first, *rest = operands = list(map(self.operand, value.arguments))
        flags = f"<{self._lanes} x i1>"
        match value.operation:
            case "sqrt":
                yield f"{name} = call {vector} {self._sqrt}({vector} {first})"
            case "floor":
                yield f"{name} = call {vector} {self._floor}({vector} {first})"
            case "inverse_root":
                yield f"{name}.root = call {vector} {self._sqrt}({vector} {first})"
                yield f"{name} = fdiv {vector} {self.operand(1.0)}, {name}.root"
            case "nan_above":
                nan = self.operand(float("nan"))
                yield f"{name}.over = fcmp ogt {vector} {first}, {rest[0]}"
                yield f"{name} = select {flags} {name}.over, {vector} {nan}, {vector} {first}"
            case "if_less":
                yield f"{name}.less = fcmp olt {vector} {first}, {rest[0]}"
                yield f"{name} = select {flags} {name}.less, {vector} {rest[1]}, {vector} {rest[2]}"
            case "exponent" | "mantissa":
                yield from self._float_part(name, value.operation, first)
            case operation:
                yield f"{name} = {operation} contract {vector} {', '.join(operands)}"

    def _float_part(self, name: str, part: str, number: str) -> Iterator[str]:
        """The e or the m of a positive number m 2^e, with m in [1, 2)."""
        facts, kind = np.finfo(self._dtype), f"i{8 * self._dtype.itemsize}"
        integers, bias = f"<{self._lanes} x {kind}>", facts.maxexp - 1
        yield f"{name}.bits = bitcast {self.vector} {number} to {integers}"
        if part == "exponent":
            yield f"{name}.top = lshr {integers} {name}.bits, {self._constant(kind, facts.nmant)}"
            # With these bits set, the float is 2^nmant plus the biased exponent.
            power = (bias + facts.nmant) << facts.nmant
            yield f"{name}.sum = or {integers} {name}.top, {self._constant(kind, power)}"
            yield f"{name}.float = bitcast {integers} {name}.sum to {self.vector}"
            yield f"{name} = fsub {self.vector} {name}.float, {self.operand(2**facts.nmant + bias)}"
        else:
            low, one = (self._constant(kind, n) for n in (2**facts.nmant - 1, bias << facts.nmant))
            yield f"{name}.low = and {integers} {name}.bits, {low}"
            yield f"{name}.one = or {integers} {name}.low, {one}"
            yield f"{name} = bitcast {integers} {name}.one to {self.vector}"

    def _uniform(self, name: str, index: int) -> Iterator[str]:
        block, word = divmod(index, 4)
        if not self._random_blocks:
            yield from self._round_keys()
        if block not in self._random_blocks:
            self._random_blocks.add(block)
            yield from self._philox(block)
        bits, source = random_bits(self._dtype), f"%r{block}.{PHILOX_ROUNDS}.{word}"
        yield f"{name}.top = ashr {self._words} {source}, {self._constant('i32', 32 - bits)}"
        yield f"{name}.whole = sitofp {self._words} {name}.top to {self.vector}"
        yield f"{name}.part = fmul contract {self.vector} {name}.whole, {self.operand(2.0**-bits)}"
        middle = self.operand(0.5 + 2.0 ** -(bits + 1))
        yield f"{name} = fadd contract {self.vector} {name}.part, {middle}"

    def _splat(self, name: str, scalar: str) -> Iterator[str]:
        words = self._words
        yield f"{name}.one = insertelement {words} poison, i32 {scalar}, i32 0"
        yield f"{name} = shufflevector {words} {name}.one, {words} poison, {words} zeroinitializer"

    def _round_keys(self) -> Iterator[str]:
        for word in range(3):
            yield f"%key{word}.at = getelementptr i32, ptr %key, i64 {word}"
            yield f"%key{word}.word = load i32, ptr %key{word}.at"
            yield from self._splat(f"%key{word}", f"%key{word}.word")
        yield from self._splat("%counter", "%entry0")
        for turn in range(PHILOX_ROUNDS):
            for word, step in enumerate(PHILOX_KEY_STEPS):
                offset = self._constant("i32", turn * step % 2**32)
                yield f"%key{word}.{turn} = add {self._words} %key{word}, {offset}"

    def _philox(self, block: int) -> Iterator[str]:
        words, wide = self._words, f"<{self._lanes} x i64>"
        lanes = "<" + ", ".join(f"i32 {lane}" for lane in range(self._lanes)) + ">"
        state = ["%counter", lanes, self._constant("i32", block), "%key2"]
        for turn in range(PHILOX_ROUNDS):
            new = [f"%r{block}.{turn + 1}.{word}" for word in range(4)]
            for half, multiplier in enumerate(PHILOX_MULTIPLIERS):
                # The product of word 0 goes into words 2 and 3, and that of word 2 into 0 and 1.
                to = 2 - 2 * half
                high, low = new[to], new[to + 1]
                yield f"{low}.wide = zext {words} {state[2 * half]} to {wide}"
                yield f"{low}.product = mul {wide} {low}.wide, {self._constant('i64', multiplier)}"
                yield f"{low} = trunc {wide} {low}.product to {words}"
                yield f"{high}.wide = lshr {wide} {low}.product, {self._constant('i64', 32)}"
                yield f"{high}.top = trunc {wide} {high}.wide to {words}"
                yield f"{high}.mixed = xor {words} {high}.top, {state[to + 1]}"
                yield f"{high} = xor {words} {high}.mixed, %key{1 - half}.{turn}"
            state = new
