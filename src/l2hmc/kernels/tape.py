"""Records a stencil's arithmetic as straight-line code, and differentiates it in reverse."""

import math
from collections.abc import Callable, Sequence
from itertools import count, takewhile
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial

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
    """The `RandomArithmetic` of `Value`s. Its functions are accurate to `digits` decimal digits."""

    def __init__(self, digits: int) -> None:
        self._smallest_term, self._draws = 10.0**-digits, count()
        self.values: list[Value] = []

    def load(self, slot: int, width: int) -> list[Value]:
        return [Value(self, "load", slot, component) for component in range(width)]

    def reload(self, loaded: Sequence[Value]) -> list[Value]:
        """Reads inputs from memory again. A long stencil then need not keep them in registers."""
        return [Value(self, "reload", *value.arguments) for value in loaded]

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        columns = list(zip(*su3.entries(right), strict=True))
        return su3.from_entries([[su3.dot(row, c) for c in columns] for row in su3.entries(left)])

    def inverse_root(self, a: Scalar) -> Scalar:
        return Value(self, "inverse_root", a)

    def nan_above(self, a: Scalar, limit: float) -> Scalar:
        return Value(self, "nan_above", a, limit)

    def divide(self, a: Scalar, b: Scalar) -> Scalar:
        return Value(self, "fdiv", a, b)

    def sqrt(self, a: Scalar) -> Scalar:
        return Value(self, "sqrt", a)

    def floor(self, a: Scalar) -> Scalar:
        return Value(self, "floor", a)

    def if_less(self, a: Scalar, b: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        return Value(self, "if_less", a, b, then, otherwise)

    def uniform(self) -> Scalar:
        return Value(self, "uniform", next(self._draws))

    def _series(self, coefficient: Callable[[int], float], square: Scalar, most: float) -> Scalar:
        """The sum of coefficient(n) square^n, with the terms that matter up to square = `most`."""
        terms = takewhile(lambda n: abs(coefficient(n)) * most**n > self._smallest_term, count())
        total: Scalar = 0.0
        for n in reversed(list(terms)):
            total = total * square + coefficient(n)
        return total

    def log(self, a: Scalar) -> Scalar:
        """log(m 2^e) = e log 2 + 2 atanh((m - 1) / (m + 1)), with m between 2^-1/2 and 2^1/2."""
        mantissa, exponent = Value(self, "mantissa", a), Value(self, "exponent", a)
        root = math.sqrt(2)
        exponent = self.if_less(mantissa, root, exponent, exponent + 1.0)
        one = self.if_less(mantissa, root, 1.0, 2.0)
        ratio = self.divide(mantissa - one, mantissa + one)
        atanh = self._series(lambda n: 2 / (2 * n + 1), ratio * ratio, (3 - 2 * root) ** 2)
        return exponent * math.log(2) + ratio * atanh

    def cos_sin(self, angle: Scalar) -> tuple[Scalar, Scalar]:
        square, most = angle * angle, (math.pi / 2) ** 2
        cos = self._series(lambda n: (-1) ** n / math.factorial(2 * n), square, most)
        sin = self._series(lambda n: (-1) ** n / math.factorial(2 * n + 1), square, most)
        return cos, angle * sin

    def sin(self, angle: Scalar) -> Scalar:
        """Of an angle between -pi and pi."""
        return angle * self._alternating(1, angle * angle)

    def one_minus_cos(self, angle: Scalar) -> Scalar:
        """Of an angle between -pi and pi."""
        square = angle * angle
        return square * self._alternating(2, square)

    def _alternating(self, first: int, square: Scalar) -> Scalar:
        """The sum of (-square)^n / (2n + first)!. In Chebyshev's basis it needs fewer terms."""
        series = Polynomial([(-1) ** n / math.factorial(2 * n + first) for n in range(20)])
        short = series.convert([0, math.pi**2], Chebyshev).trim(self._smallest_term)
        total: Scalar = 0.0
        for coefficient in reversed(short.convert(kind=Polynomial).coef.tolist()):
            total = total * square + coefficient
        return total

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
                case operation:
                    raise NotImplementedError(f"{operation} has no adjoint")
        return [adjoint.get(value, 0.0) for value in inputs]
