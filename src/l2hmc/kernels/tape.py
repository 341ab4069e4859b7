"""Records a stencil's arithmetic as a list of operations, and differentiates that in reverse."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, count, islice, takewhile
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial

from l2hmc.ops import matrices
from l2hmc.ops.scalars import RandomArithmetic, Scalar, Scalars, Subroutine, wrap

DRAWS_A_BLOCK = 4  # Philox makes this many random numbers at once
_LARGEST_INLINE_MATRIX = 3


class Value:
    """One operation, and the vector that it gives."""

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
        return self.arguments[0] if self.operation == "fneg" else Value(self.tape, "fneg", self)

    __radd__, __rmul__ = __add__, __mul__


def _is(scalar: Scalar, constant: float) -> bool:
    return not isinstance(scalar, Value) and scalar == constant


def flat(groups: Sequence[Scalars]) -> list[Scalar]:
    return list(chain.from_iterable(groups))


def split(scalars: Scalars, widths: Sequence[int]) -> list[Scalars]:
    rest = iter(scalars)
    return [list(islice(rest, width)) for width in widths]


class Invocation(Value):
    """A subroutine that runs once for each list of arguments. Its results lie side by side."""

    def __init__(self, tape: "Tape", function: Subroutine, runs: list[list[Scalars]]) -> None:
        super().__init__(tape, "call", *flat(flat(runs)))
        self.function, self.runs = function, runs
        self.widths, draws = _shape_of(function, tuple(map(len, runs[0])))
        self.first_block = tape.reserve_draws(draws)
        self.results = [Value(tape, "result", self, n) for n in range(len(runs) * sum(self.widths))]


@cache
def _shape_of(function: Subroutine, widths: tuple[int, ...]) -> tuple[list[int], int]:
    """The width of each of its results, and the random numbers that it draws."""
    tape = Tape(digits=1)
    results = function(tape, *(tape.load(n, width) for n, width in enumerate(widths)))
    return list(map(len, results)), tape.draws


@cache
def _adjoint(function: Subroutine) -> Subroutine:
    def gradients(tape: Tape, *arguments: Scalars) -> list[Scalars]:
        *inputs, cotangents = arguments
        found = tape.pull_back(flat(function(tape, *inputs)), cotangents, flat(inputs))
        return split(found, list(map(len, inputs)))

    return gradients


def _row_product(_tape: "Tape", row: Scalars, matrix: Scalars) -> list[Scalars]:
    """All sums advance together, so that they stay in registers and hide each other's latency."""
    sums = [matrices.Complex(0.0, 0.0)] * (len(row) // 2)
    for a, others in zip(matrices.numbers(row), matrices.entries(matrix), strict=True):
        sums = [
            matrices.Complex(s.re + a.re * b.re - a.im * b.im, s.im + a.re * b.im + a.im * b.re)
            for s, b in zip(sums, others, strict=True)
        ]
    return [matrices.parts(sums)]


class Tape(RandomArithmetic):
    """The arithmetic of `Value`s. Its functions are accurate to `digits` decimal digits."""

    def __init__(self, digits: int) -> None:
        self.digits, self.draws = digits, 0
        self.values: list[Value] = []

    def load(self, slot: int, width: int) -> list[Value]:
        return [Value(self, "load", slot, component) for component in range(width)]

    def reload(self, inputs: Scalars) -> Scalars:
        return [Value(self, "reload", value) for value in inputs]

    def call(self, function: Subroutine, *arguments: Scalars) -> list[Scalars]:
        invocation = Invocation(self, function, [list(arguments)])
        return split(invocation.results, invocation.widths)

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        size = matrices.size_of(right)
        if size > _LARGEST_INLINE_MATRIX:
            runs = [[row, right] for row in matrices.rows(left, size)]
            return Invocation(self, _row_product, runs).results
        columns = list(zip(*matrices.entries(right), strict=True))
        rows = matrices.entries(left, size)
        return matrices.from_entries([[matrices.dot(row, c) for c in columns] for row in rows])

    def divide(self, a: Scalar, b: Scalar) -> Scalar:
        return Value(self, "fdiv", a, b)

    def sqrt(self, a: Scalar) -> Scalar:
        return Value(self, "sqrt", a)

    def floor(self, a: Scalar) -> Scalar:
        return Value(self, "floor", a)

    def if_less(self, a: Scalar, b: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        return Value(self, "if_less", a, b, then, otherwise)

    def uniform(self) -> Scalar:
        self.draws += 1
        return Value(self, "uniform", self.draws - 1)

    def reserve_draws(self, draws: int) -> int:
        """Sets whole blocks of random numbers aside for a subroutine, and returns the first."""
        first = math.ceil(self.draws / DRAWS_A_BLOCK)
        self.draws = first * DRAWS_A_BLOCK + draws if draws else self.draws
        self.draws += -self.draws % DRAWS_A_BLOCK if draws else 0
        return first

    def _series(self, coefficient: Callable[[int], float], square: Scalar, most: float) -> Scalar:
        """The sum of coefficient(n) square^n, with the terms that matter up to square = `most`."""
        terms = takewhile(lambda n: abs(coefficient(n)) * most**n > 10.0**-self.digits, count())
        return _polynomial([coefficient(n) for n in terms], square)

    def log(self, a: Scalar) -> Scalar:
        """log(m 2^e) = e log 2 + 2 atanh((m - 1) / (m + 1)), with m between 2^-1/2 and 2^1/2."""
        mantissa, exponent = Value(self, "mantissa", a), Value(self, "exponent", a)
        root = math.sqrt(2)
        exponent = self.if_less(mantissa, root, exponent, exponent + 1.0)
        one = self.if_less(mantissa, root, 1.0, 2.0)
        ratio = self.divide(mantissa - one, mantissa + one)
        atanh = self._series(lambda n: 2 / (2 * n + 1), ratio * ratio, (3 - 2 * root) ** 2)
        return exponent * math.log(2) + ratio * atanh

    def direction(self) -> tuple[Scalar, Scalar]:
        angle = math.pi * self.uniform() - math.pi / 2
        square, most = angle * angle, (math.pi / 2) ** 2
        cos = self._series(lambda n: (-1) ** n / math.factorial(2 * n), square, most)
        sin = self._series(lambda n: (-1) ** n / math.factorial(2 * n + 1), square, most)
        return cos, angle * sin

    def sin(self, angle: Scalar) -> Scalar:
        angle = wrap(self, angle)
        return angle * _polynomial(_alternating(1, self.digits), angle * angle)

    def cos(self, angle: Scalar) -> Scalar:
        angle = wrap(self, angle)
        square = angle * angle
        return 1.0 - square * _polynomial(_alternating(2, self.digits), square)

    def atan2(self, y: Scalar, x: Scalar) -> Scalar:
        """Reflections bring the angle into [0, pi/4], and a turn by pi/4 halves that range."""
        across, up = self.if_less(x, 0.0, -x, x), self.if_less(y, 0.0, -y, y)
        low, high = self.if_less(up, across, up, across), self.if_less(up, across, across, up)
        edge = math.tan(math.pi / 8) * high
        below = self.if_less(edge, low, high + low, self.if_less(0.0, high, high, 1.0))
        tangent = self.divide(self.if_less(edge, low, low - high, low), below)
        most = math.tan(math.pi / 8) ** 2
        series = self._series(lambda n: (-1) ** n / (2 * n + 1), tangent * tangent, most)
        angle = tangent * series + self.if_less(edge, low, math.pi / 4, 0.0)
        angle = self.if_less(up, across, angle, math.pi / 2 - angle)
        angle = self.if_less(x, 0.0, math.pi - angle, angle)
        return self.if_less(y, 0.0, -angle, angle)

    def pull_back(self, outputs: Scalars, cotangents: Scalars, inputs: Scalars) -> Scalars:
        """The gradient of sum(outputs * cotangents) in each input, which is a load or minus one."""
        recorded, bars = list(self.values), dict[Value, Scalar]()

        def give(target: Scalar, amount: Scalar, sign: int = 1) -> None:
            if isinstance(target, Value):
                held = bars.get(target, 0.0)
                bars[target] = held + amount if sign > 0 else held - amount

        for output, cotangent in zip(outputs, cotangents, strict=True):
            give(output, cotangent)
        for value in reversed(recorded):
            if isinstance(value, Invocation) and any(a in bars for a in value.results):
                given = [bars.get(result, 0.0) for result in value.results]
                for argument, gradient in self._through(value, given):
                    for target, amount in zip(argument, gradient, strict=True):
                        give(target, amount)
            elif value in bars:
                self._pass_on(value, bars[value], give)
        return [
            -bars.get(a.arguments[0], 0.0) if a.operation == "fneg" else bars.get(a, 0.0)
            for a in inputs
        ]

    def _through(self, call: Invocation, bar: Scalars) -> list[tuple[Scalars, Scalars]]:
        """Each argument of a subroutine, with its gradient."""
        if call.function is not _row_product:
            (arguments,) = call.runs
            gradients = self.call(_adjoint(call.function), *arguments, bar)
            return list(zip(arguments, gradients, strict=True))
        left, right = flat([run[0] for run in call.runs]), call.runs[0][1]
        return [
            (left, self.product(bar, matrices.dagger(right))),
            (right, self.product(matrices.dagger(left), bar)),
        ]

    def _pass_on(self, value: Value, bar: Scalar, give: Callable[..., None]) -> None:
        """The chain rule for one operation. Those not named here are constant, or are inputs."""
        first, *rest = value.arguments
        match value.operation:
            case "fadd" | "fsub":
                give(first, bar)
                give(rest[0], bar, 1 if value.operation == "fadd" else -1)
            case "fmul":
                give(first, bar * rest[0])
                give(rest[0], bar * first)
            case "fdiv":
                share = self.divide(bar, rest[0])
                give(first, share)
                give(rest[0], share * value, -1)
            case "fneg":
                give(first, bar, -1)
            case "reload":
                give(first, bar)
            case "sqrt":
                give(first, self.divide(0.5 * bar, value))
            case "mantissa":
                give(first, self.divide(bar * value, first))
            case "if_less":
                give(rest[1], self.if_less(first, rest[0], bar, 0.0))
                give(rest[2], self.if_less(first, rest[0], 0.0, bar))


def _polynomial(coefficients: Sequence[float], x: Scalar) -> Scalar:
    total: Scalar = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


@cache
def _alternating(first: int, digits: int) -> list[Any]:
    """The sum of (-x)^n / (2n + first)! up to x = pi^2. Chebyshev's basis needs fewer terms."""
    series = Polynomial([(-1) ** n / math.factorial(2 * n + first) for n in range(20)])
    short = series.convert([0, math.pi**2], Chebyshev).trim(10.0**-digits)
    return short.convert(kind=Polynomial).coef.tolist()
