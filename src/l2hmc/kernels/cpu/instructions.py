"""LLVM IR for the steps of one function, on vectors of one type and length."""

import struct
from collections.abc import Iterator, Mapping

import numpy as np

from l2hmc.kernels import philox
from l2hmc.kernels.schedule import Code, Invoke, Load, Pointer, Signature, Store
from l2hmc.kernels.tape import DRAWS_A_BLOCK, Value
from l2hmc.ops.scalars import Scalar


class Instructions:
    """`stride` is the number of lanes of a field, which is a multiple of the vector's `lanes`.

    A function that draws must define %key, %row_number and %first_block.
    """

    def __init__(self, dtype: str, lanes: int, stride: int) -> None:
        self._dtype, self.lanes, self.stride = np.dtype(dtype), lanes, stride
        self.real = {"float32": "float", "float64": "double"}[dtype]
        self.vector, self._words = f"<{lanes} x {self.real}>", f"<{lanes} x i32>"
        self.align, self._suffix = f"align {self._dtype.itemsize}", f"v{lanes}f{dtype[-2:]}"
        self._random_blocks: set[int] = set()

    def declarations(self) -> list[str]:
        names = (f"@llvm.{name}.{self._suffix}" for name in ("sqrt", "floor"))
        return [f"declare {self.vector} {name}({self.vector})" for name in names]

    def constant(self, kind: str, value: object) -> str:
        return f"splat ({kind} {value})"

    def operand(self, scalar: Scalar) -> str:
        if isinstance(scalar, Value):
            return f"%v{scalar.number}"
        return self.constant(self.real, "0x" + struct.pack(">d", self._dtype.type(scalar)).hex())

    def address(self, name: str, base: str, numbers: int) -> str:
        return f"{name} = getelementptr {self.real}, ptr {base}, i64 {numbers}"

    def load(self, name: str, base: str, numbers: int, volatile: bool = False) -> Iterator[str]:
        """The compiler never merges a `volatile` load with another."""
        yield self.address(f"{name}.at", base, numbers)
        yield f"{name} = load {'volatile ' * volatile}{self.vector}, ptr {name}.at, {self.align}"

    def store(self, value: str, name: str, base: str, numbers: int) -> Iterator[str]:
        yield self.address(f"{name}.to", base, numbers)
        yield f"store {self.vector} {value}, ptr {name}.to, {self.align}"

    def scratch(self, lengths: Mapping[str, int]) -> list[str]:
        return [f"%{name} = alloca [{n} x {self.vector}], align 64" for name, n in lengths.items()]

    def body(
        self,
        code: Code,
        subroutines: list[Signature],
        strided: Mapping[str, str] = {},
        preloaded: Mapping[Pointer, str] = {},
    ) -> Iterator[str]:
        """An array is the pointer of its name, unless it is among the `strided` fields."""
        self._random_blocks = set()

        def place(pointer: Pointer) -> tuple[str, int]:
            array, offset = pointer
            if array in strided:
                return strided[array], offset * self.stride
            return f"%{array}", offset * self.lanes

        for number, step in enumerate(code.steps):
            if isinstance(step, Load) and step.source in preloaded:
                same = f"{self.vector} {preloaded[step.source]} to {self.vector}"
                yield f"{self.operand(step.value)} = bitcast {same}"
            elif isinstance(step, Load):
                again = step.value.operation == "reload"
                yield from self.load(self.operand(step.value), *place(step.source), again)
            elif isinstance(step, Store):
                yield from self.store(self.operand(step.scalar), f"%s{number}", *place(step.target))
            elif isinstance(step, Invoke):
                names = [f"%s{number}.{n}" for n in range(len(step.pointers))]
                yield from (
                    self.address(n, *place(p)) for n, p in zip(names, step.pointers, strict=True)
                )
                yield f"%s{number}.block = add i32 %first_block, {step.first_block}"
                yield (
                    f"call void @part{subroutines.index(step.signature)}("
                    f"{''.join(f'ptr {name}, ' for name in names)}"
                    f"ptr %key, i32 %row_number, i32 %s{number}.block)"
                )
            else:
                yield from self._operation(step)

    def _operation(self, value: Value) -> Iterator[str]:
        name, vector = self.operand(value), self.vector
        if value.operation == "uniform":
            yield from self._uniform(name, *value.arguments)
            return
        first, *rest = operands = list(map(self.operand, value.arguments))
        match value.operation:
            case "sqrt" | "floor":
                function = f"@llvm.{value.operation}.{self._suffix}"
                yield f"{name} = call {vector} {function}({vector} {first})"
            case "if_less":
                flags = f"<{self.lanes} x i1>"
                yield f"{name}.less = fcmp olt {vector} {first}, {rest[0]}"
                yield f"{name} = select {flags} {name}.less, {vector} {rest[1]}, {vector} {rest[2]}"
            case "exponent" | "mantissa":
                yield from self._float_part(name, value.operation, first)
            case operation:
                yield f"{name} = {operation} contract {vector} {', '.join(operands)}"

    def _float_part(self, name: str, part: str, number: str) -> Iterator[str]:
        """The e or the m of a positive number m 2^e, with m in [1, 2)."""
        facts, kind = np.finfo(self._dtype), f"i{8 * self._dtype.itemsize}"
        integers, bias = f"<{self.lanes} x {kind}>", facts.maxexp - 1
        yield f"{name}.bits = bitcast {self.vector} {number} to {integers}"
        if part == "exponent":
            yield f"{name}.top = lshr {integers} {name}.bits, {self.constant(kind, facts.nmant)}"
            # With these bits set, the float is 2^nmant plus the biased exponent.
            power = (bias + facts.nmant) << facts.nmant
            yield f"{name}.sum = or {integers} {name}.top, {self.constant(kind, power)}"
            yield f"{name}.float = bitcast {integers} {name}.sum to {self.vector}"
            yield f"{name} = fsub {self.vector} {name}.float, {self.operand(2**facts.nmant + bias)}"
        else:
            low, one = (self.constant(kind, n) for n in (2**facts.nmant - 1, bias << facts.nmant))
            yield f"{name}.low = and {integers} {name}.bits, {low}"
            yield f"{name}.one = or {integers} {name}.low, {one}"
            yield f"{name} = bitcast {integers} {name}.one to {self.vector}"

    def _uniform(self, name: str, index: int) -> Iterator[str]:
        block, word = divmod(index, DRAWS_A_BLOCK)
        if not self._random_blocks:
            yield from self._round_keys()
        if block not in self._random_blocks:
            self._random_blocks.add(block)
            yield from self._philox(block)
        bits, source = philox.random_bits(self._dtype), f"%r{block}.{philox.ROUNDS}.{word}"
        yield f"{name}.top = ashr {self._words} {source}, {self.constant('i32', 32 - bits)}"
        yield f"{name}.whole = sitofp {self._words} {name}.top to {self.vector}"
        yield f"{name}.part = fmul contract {self.vector} {name}.whole, {self.operand(2.0**-bits)}"
        middle = self.operand(0.5 + 2.0 ** -(bits + 1))
        yield f"{name} = fadd contract {self.vector} {name}.part, {middle}"

    def _splat(self, name: str, scalar: str) -> Iterator[str]:
        words = self._words
        yield f"{name}.one = insertelement {words} poison, i32 {scalar}, i32 0"
        yield f"{name} = shufflevector {words} {name}.one, {words} poison, {words} zeroinitializer"

    def _round_keys(self) -> Iterator[str]:
        stored = f"<{self.lanes} x i{8 * self._dtype.itemsize}>"
        narrowed = "bitcast" if stored == self._words else "trunc"
        for word in range(philox.KEY_WIDTH):
            yield self.address(f"%key{word}.at", "%key", word * self.stride)
            yield f"%key{word}.stored = load {stored}, ptr %key{word}.at, {self.align}"
            yield f"%key{word} = {narrowed} {stored} %key{word}.stored to {self._words}"
        yield from self._splat("%rows", "%row_number")
        yield from self._splat("%blocks", "%first_block")
        yield f"%counter = add {self._words} %rows, %key{philox.OFFSET}"
        for turn in range(philox.ROUNDS):
            for word, step in enumerate(philox.KEY_STEPS):
                offset = self.constant("i32", turn * step % 2**32)
                yield f"%key{word}.{turn} = add {self._words} %key{word}, {offset}"

    def _philox(self, block: int) -> Iterator[str]:
        words, wide = self._words, f"<{self.lanes} x i64>"
        yield f"%block{block} = add {words} %blocks, {self.constant('i32', block)}"
        state = ["%counter", f"%key{philox.CHAIN}", f"%block{block}", f"%key{philox.CALL}"]
        for turn in range(philox.ROUNDS):
            new = [f"%r{block}.{turn + 1}.{word}" for word in range(4)]
            for half, multiplier in enumerate(philox.MULTIPLIERS):
                # The product of word 0 goes into words 2 and 3, and that of word 2 into 0 and 1.
                to = 2 - 2 * half
                high, low = new[to], new[to + 1]
                yield f"{low}.wide = zext {words} {state[2 * half]} to {wide}"
                yield f"{low}.product = mul {wide} {low}.wide, {self.constant('i64', multiplier)}"
                yield f"{low} = trunc {wide} {low}.product to {words}"
                yield f"{high}.wide = lshr {wide} {low}.product, {self.constant('i64', 32)}"
                yield f"{high}.top = trunc {wide} {high}.wide to {words}"
                yield f"{high}.mixed = xor {words} {high}.top, {state[to + 1]}"
                yield f"{high} = xor {words} {high}.mixed, %key{1 - half}.{turn}"
            state = new
