"""Turns a tape into steps on memory, which each compiled engine prints in its own language.

Memory comes in named arrays of vectors: "in0", "in1", ... are inputs, "tmp0", ... are scratch,
and the caller names the outputs. A subroutine takes pointers to its arguments.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from l2hmc.kernels.tape import Invocation, Tape, Value, flat
from l2hmc.ops.scalars import Scalar, Scalars, Subroutine

_IN_MEMORY = ("load", "reload", "result")
_OPERATIONS_A_DRAW = 35


class Pointer(NamedTuple):
    array: str
    offset: int


class Signature(NamedTuple):
    """A subroutine, with the offset and the sign in memory of each scalar of each argument."""

    function: Subroutine
    layouts: tuple[tuple[tuple[int, int], ...], ...]
    digits: int


class Load(NamedTuple):
    value: Value
    source: Pointer


class Store(NamedTuple):
    scalar: Scalar
    target: Pointer


class Invoke(NamedTuple):
    signature: Signature
    pointers: tuple[Pointer, ...]  # to its results, and then to each argument
    first_block: int  # of its random numbers


Step: TypeAlias = Load | Store | Invoke | Value


class Code(NamedTuple):
    steps: list[Step]
    scratch: dict[str, int]  # the length of each array

    def subroutines(self) -> list[Signature]:
        """All that it needs, each after those that it calls."""
        called = dict.fromkeys(step.signature for step in self.steps if isinstance(step, Invoke))
        return list(dict.fromkeys(flat([[*subroutine(s).subroutines(), s] for s in called])))

    def operations(self) -> int:
        """A measure of its work: the arithmetic, the loads and the stores."""
        values = [step.operation for step in self.steps if isinstance(step, Value)]
        called = [subroutine(s.signature) for s in self.steps if isinstance(s, Invoke)]
        own = len(self.steps) - values.count("fneg") + _OPERATIONS_A_DRAW * values.count("uniform")
        return own + sum(code.operations() for code in called)


@cache
def subroutine(signature: Signature) -> Code:
    """Its code writes the results to the array "out"."""
    tape = Tape(signature.digits)
    arguments = [
        [
            Value(tape, "load", n, at) if sign > 0 else -Value(tape, "load", n, at)
            for at, sign in way
        ]
        for n, way in enumerate(signature.layouts)
    ]
    return schedule(tape, {"out": flat(signature.function(tape, *arguments))})


def schedule(
    tape: Tape, outputs: Mapping[str, Scalars], held: Scalars = (), compact_inputs: bool = True
) -> Code:
    """The steps that fill the `outputs` and compute the `held` values, with nothing to spare.

    Loads come late and stores early. A subroutine may read only `compact_inputs` in place: those
    whose components are adjacent vectors.
    """
    return _Scheduler(tape, compact_inputs).code(outputs, held)


class _Scheduler:
    def __init__(self, tape: Tape, compact_inputs: bool) -> None:
        self._tape, self._compact_inputs = tape, compact_inputs
        self._homes: dict[Value, Pointer] = {}  # of each subroutine's results
        self._stores: dict[Value, list[Store]] = defaultdict(list)  # made as soon as can be
        self._lengths: dict[str, int] = {}
        self._done: set[Value] = set()

    def code(self, outputs: Mapping[str, Scalars], held: Scalars) -> Code:
        needed = {a for a in flat([*outputs.values(), held]) if isinstance(a, Value)}
        for value in reversed(self._tape.values):
            if value in needed:
                needed.update(a for a in value.arguments if isinstance(a, Value))
        last = flat([self._filling(name, scalars) for name, scalars in outputs.items()])
        wanted = [value for value in self._tape.values if value in needed]
        calls = {call: self._calling(call) for call in wanted if isinstance(call, Invocation)}

        steps: list[Step] = []
        for value in wanted:
            if isinstance(value, Invocation):
                steps += self._after_their_values(calls[value])
            elif value in self._stores or value.operation not in (*_IN_MEMORY, "fneg"):
                steps += [*self._computing(value), *self._stores.get(value, ())]
        steps += self._after_their_values(last)
        steps += flat([list(self._computing(scalar)) for scalar in held])
        return _with_shared_scratch(steps, self._lengths)

    def _computing(self, scalar: Scalar) -> Iterator[Step]:
        if not isinstance(scalar, Value) or scalar in self._done:
            return
        self._done.add(scalar)
        if scalar.operation in _IN_MEMORY:
            yield Load(scalar, self._address(scalar))
            return
        for argument in scalar.arguments:
            yield from self._computing(argument)
        yield scalar

    def _after_their_values(self, steps: list[Step]) -> Iterator[Step]:
        for step in steps:
            yield from self._computing(step.scalar) if isinstance(step, Store) else ()
            yield step

    def _address(self, value: Value) -> Pointer:
        source, *place = value.arguments
        if value.operation == "reload":
            return self._address(source)
        if value.operation == "load":
            return Pointer(f"in{source}", *place)
        return Pointer(self._homes[source].array, self._homes[source].offset + place[0])

    def _scratch(self, length: int) -> str:
        self._lengths[name := f"part{len(self._lengths)}"] = length
        return name

    def _filling(self, array: str, scalars: Scalars) -> list[Step]:
        """Arranges that the array is filled, and returns the stores that are left to do."""
        left: list[Step] = []
        index = 0
        while index < len(scalars):
            scalar, target = scalars[index], Pointer(array, index)
            operation = scalar.operation if isinstance(scalar, Value) else None
            results = scalar.arguments[0].results if operation == "result" else None
            is_whole = results and list(scalars[index : index + len(results)]) == results
            if results and is_whole and scalar.arguments[0] not in self._homes:
                self._homes[scalar.arguments[0]] = target  # the subroutine writes there itself
                index += len(results)
                continue
            early = operation and _unsigned(scalar)[0].operation not in _IN_MEMORY
            (self._stores[scalar] if early else left).append(Store(scalar, target))
            index += 1
        return left

    def _calling(self, call: Invocation) -> list[Step]:
        if call not in self._homes:
            self._homes[call] = Pointer(self._scratch(len(call.results)), 0)
        steps: list[Step] = []
        placed: dict[int, tuple[Pointer, tuple]] = {}  # runs may share an argument
        for number, arguments in enumerate(call.runs):
            for scalars in (a for a in arguments if id(a) not in placed):
                if not (found := self._in_place(scalars)):
                    copy = self._scratch(len(scalars))
                    steps += self._filling(copy, scalars)
                    found = Pointer(copy, 0), tuple((n, 1) for n in range(len(scalars)))
                placed[id(scalars)] = found
            pointers, layouts = zip(*(placed[id(a)] for a in arguments), strict=True)
            array, offset = self._homes[call]
            results = Pointer(array, offset + number * sum(call.widths))
            signature = Signature(call.function, layouts, self._tape.digits)
            steps.append(Invoke(signature, (results, *pointers), call.first_block))
        return steps

    def _in_place(self, scalars: Scalars) -> tuple[Pointer, tuple] | None:
        """A pointer and a layout, if the scalars lie in one array but for their signs."""
        if not all(isinstance(a, Value) for a in scalars):
            return None
        values, signs = zip(*map(_unsigned, scalars), strict=True)
        usable = _IN_MEMORY if self._compact_inputs else ("result",)
        if any(value.operation not in usable for value in values):
            return None
        arrays, offsets = zip(*map(self._address, values), strict=True)
        if len(set(arrays)) > 1:
            return None
        first = min(offsets)
        return Pointer(arrays[0], first), tuple(
            zip((n - first for n in offsets), signs, strict=True)
        )


def _unsigned(value: Value) -> tuple[Value, int]:
    return (value.arguments[0], -1) if value.operation == "fneg" else (value, 1)


def _pointers(step: Step) -> tuple[Pointer, ...]:
    if isinstance(step, Value):
        return ()
    return step.pointers if isinstance(step, Invoke) else (step[1],)


def _with_shared_scratch(steps: list[Step], lengths: dict[str, int]) -> Code:
    """Scratch that is no longer needed is used again, so that it stays in the cache."""
    if not lengths:
        return Code(steps, {})
    last_use = {pointer.array: n for n, step in enumerate(steps) for pointer in _pointers(step)}
    names, scratch, free = dict[str, str](), dict[str, int](), defaultdict[int, list[str]](list)
    renamed: list[Step] = []
    for number, step in enumerate(steps):
        used = dict.fromkeys(p.array for p in _pointers(step) if p.array in lengths)
        for array in (array for array in used if array not in names):
            spare = free[lengths[array]]
            names[array] = spare.pop() if spare else f"tmp{len(scratch)}"
            scratch[names[array]] = lengths[array]
        moved = tuple(Pointer(names.get(array, array), at) for array, at in _pointers(step))
        if isinstance(step, Invoke):
            step = step._replace(pointers=moved)
        elif not isinstance(step, Value):
            step = type(step)(step[0], *moved)
        renamed.append(step)
        for array in (array for array in used if last_use[array] == number):
            free[lengths[array]].append(names[array])
    return Code(renamed, scratch)
