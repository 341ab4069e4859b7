"""Records a stencil's arithmetic as straight-line code, and differentiates it in reverse."""

from collections.abc import Sequence
from typing import Any

from l2hmc.group import su3
from l2hmc.group.su3 import Scalar, Scalars


class Value:
    """One instruction, and the vector that it gives."""

    def __init__(self, tape: "Tape", operation: str, *arguments: Any) -> None:
        self.tape, self.operation, self.arguments = tape, operation, arguments
        self.number = len(tape.values)
        tape.values.append(self)

    def __add__(self, other: Scalar) -> Scalar:
        return self if _is(other, 0) else Value(self.tape, "fadd", self, other)

    def __mul__(self, other: Scalar) -> Scalar:
        if _is(other, 0):
            return 0.0
        return self if _is(other, 1) else Value(self.tape, "fmul", self, other)

    def __sub__(self, other: Scalar) -> Scalar:
        return self if _is(other, 0) else Value(self.tape, "fsub", self, other)

    def __rsub__(self, other: Scalar) -> Scalar:
        return -self if _is(other, 0) else Value(self.tape, "fsub", other, self)

    def __neg__(self) -> Scalar:
        return Value(self.tape, "fneg", self)

    __radd__, __rmul__ = __add__, __mul__


def _is(scalar: Scalar, constant: float) -> bool:
    return not isinstance(scalar, Value) and scalar == constant


class Tape:
    """The `Arithmetic` of `Value`s."""

    def __init__(self) -> None:
        self.values: list[Value] = []

    def load(self, slot: int, width: int) -> list[Value]:
        return [Value(self, "load", slot, component) for component in range(width)]

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        columns = list(zip(*su3.entries(right), strict=True))
        return su3.from_entries([[su3.dot(row, c) for c in columns] for row in su3.entries(left)])

    def inverse_root(self, a: Scalar) -> Scalar:
        return Value(self, "inverse_root", a)

    def nan_above(self, a: Scalar, limit: float) -> Scalar:
        return Value(self, "nan_above", a, limit)

    def pull_back(self, outputs: Scalars, cotangents: Scalars, inputs: Sequence[Value]) -> Scalars:
        """The gradient of sum(outputs * cotangents) in each input."""
        recorded = list(self.values)
        adjoint: dict[Value, Scalar] = {}

        def give(target: Scalar, amount: Scalar, sign: int = 1) -> None:
            if isinstance(target, Value):
                held = adjoint.get(target, 0.0)
                adjoint[target] = held + amount if sign > 0 else held - amount

        for output, cotangent in zip(outputs, cotangents, strict=True):
            give(output, cotangent)
        for value in reversed(recorded):
            if value not in adjoint or value.operation == "load":
                continue
            bar, (first, *rest) = adjoint[value], value.arguments
            match value.operation:
                case "fadd" | "fsub":
                    give(first, bar)
                    give(rest[0], bar, 1 if value.operation == "fadd" else -1)
                case "fmul":
                    give(first, bar * rest[0])
                    give(rest[0], bar * first)
                case "fneg":
                    give(first, bar, -1)
                case "inverse_root":
                    give(first, 0.5 * bar * value * value * value, -1)
                case "nan_above":
                    give(first, bar)
        return [adjoint.get(value, 0.0) for value in inputs]
