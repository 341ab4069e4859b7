"""What the CPU's engine and the GPU's share: both run lists of calls to compiled kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from l2hmc.kernels.recording import Routine, adjoint_of
from l2hmc.kernels.stencil import STRIP, WHOLE, Operand, Pattern, Stencil
from l2hmc.ops import Array, Ops
from l2hmc.ops.protocol import Spec

# An array of a compiled engine: NumPy's on a CPU, and a `DeviceArray` on a GPU.
Field: TypeAlias = Any
Fields: TypeAlias = Sequence[Field]


class Call(NamedTuple):
    """One run of a compiled stencil over a pattern."""

    kernel: Any  # the engine's own
    pattern: Pattern
    fields: Fields  # in the order of `Routine`; a batch of 1 serves all chains


class Kernels(ABC):
    """Its own fields can be changed in place, unlike the arrays of a framework."""

    parallel_rows = False  # whether the rows of a call run in no fixed order
    fuses_drifts = False  # whether its trajectories use `kernels.fusion`

    def __init__(self, ops: Ops, dtype: str) -> None:
        self.ops, self.dtype = ops, dtype

    @abstractmethod
    def array(self, shape: tuple[int, ...], fill: Field | float | None = None) -> Field:
        """A new field."""

    @abstractmethod
    def sums(self, shape: tuple[int, ...]) -> Field:
        """A new field of zeros in float64, for an output at STRIP."""

    @abstractmethod
    def view(self, array: Array) -> Field:
        """An array of the framework as a field, which must only be read."""

    @abstractmethod
    def to_framework(self, field: Field) -> Array:
        """The field as an array of the framework. It must not be changed afterwards."""

    @abstractmethod
    def to_numpy(self, field: Field) -> np.ndarray: ...

    @abstractmethod
    def evaluate(
        self, function: Callable[[Fields], Fields], inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        """As `Ops.call_host`, for a function of this engine's fields."""

    @abstractmethod
    def differentiable(
        self,
        forward: Callable[..., Fields],
        backward: Callable[..., Fields],
        inputs: Sequence[Array],
        specs: Sequence[Spec],
    ) -> Sequence[Array]:
        """As `Ops.on_host`, for functions of this engine's fields."""

    @abstractmethod
    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> Any: ...

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> None:
        """Runs the calls in order on every chain."""

    @abstractmethod
    def total(self, sums: Field, target: Field, over_lanes: bool) -> Call:
        """It adds up the strips of `sums`, and perhaps its lanes too, and then clears it.

        Each lane of the `target`, which has one entry, gets the same bits.
        """

    @abstractmethod
    def repeat(
        self, name: Hashable, listing: Callable[..., list[Call]], fields: Fields, count: int
    ) -> None:
        """As `run_rows`, for `count` runs of all calls on the same fields."""

    def run_rows(
        self,
        name: Hashable,
        listing: Callable[..., list[Call]],
        fields: Fields,
        active: np.ndarray | None = None,
    ) -> None:
        """Runs the calls `listing(*fields)` once, or once for each row of `active` [row, call].

        A field with a fifth, leading axis has a part for each row. The `name` and the shapes must
        decide the calls, because an engine may list them only once.
        """
        calls: list[Call] = []
        for row in range(1 if active is None else len(active)):
            listed = listing(*(a[row] if len(a.shape) == 5 else a for a in fields))
            calls += [call for n, call in enumerate(listed) if active is None or active[row, n]]
        self.run(calls)

    def readable(self, field: Field, cotangent: bool = False) -> Field:
        """The field in the engine's type. The CPU's engine may add lanes to fill its vectors."""
        return field

    def working_copy(self, field: Field, cotangent: bool = False) -> Field:
        """A copy for many calls to work on. The CPU's engine may move lanes to the batch."""
        return field.copy()

    def constant(self, field: Field) -> Field:
        """The field in the layout of a `working_copy`, for calls that only read it."""
        return field

    def restored(self, field: Field, lanes: int) -> Field:
        """Undoes `readable` and `working_copy` of a field that had this many lanes."""
        return field

    def params(self, values: Any, like: Field) -> np.ndarray:
        """Parameters [..., n] for a call on fields like this one: [..., 1, 1, n, lane]."""
        values = np.asarray(values, self.dtype)
        return values[..., None, None, :, None].repeat(like.shape[-1], -1)

    def call(
        self,
        stencil: Stencil,
        pattern: Pattern,
        reads: Fields,
        writes: Fields,
        params: np.ndarray | None = None,
        stores: tuple[int, ...] = (),
        key: np.ndarray | None = None,
    ) -> Call:
        """It adds to the `writes`, but overwrites those numbered in `stores`.

        A row reads all its inputs before it writes, so a field may be both read and written.
        """
        given: Field = self.params((), writes[0]) if params is None else params
        fields: list[Field] = [*reads, given, *writes, *[key] * stencil.random]
        sizes = (pattern.table.shape[1], fields[0].shape[-1])
        routine = Routine(
            stencil, fields[len(reads)].shape[2], self.dtype, stores, pattern.shifted, *sizes
        )
        return Call(self._kernel(routine, pattern, fields), pattern, fields)

    def adjoint(
        self,
        stencil: Stencil,
        pattern: Pattern,
        reads: Fields,
        cotangents: Fields,
        gradients: Sequence[Field | None],
        params: np.ndarray | None = None,
        stores: tuple[int, ...] = (),
    ) -> Call:
        """It adds the gradient in each of the `reads`, and then in the parameters, to `gradients`.

        One that is None is not computed. That of the parameters, or of a WHOLE operand, is `sums`.
        """
        params = self.params((), cotangents[0]) if params is None else params
        wanted = tuple(n for n, gradient in enumerate(gradients) if gradient is not None)
        adjoint, targets = (
            adjoint_of(stencil, params.shape[2], wanted),
            [gradients[n] for n in wanted],
        )
        stored = tuple(map(wanted.index, stores))
        return self.call(adjoint, pattern, [*reads, *cotangents], targets, params, stored)

    def _output(self, entries: int, operand: Operand, like: Field, stored: bool) -> Field:
        shape = (like.shape[0], entries, operand.width, like.shape[-1])
        return (
            self.sums(shape)
            if operand.columns[0] < 0
            else self.array(shape, None if stored else 0.0)
        )

    def _outputs(
        self, stencil: Stencil, pattern: Pattern, reads: Fields, params: Any, key: Any = None
    ) -> Fields:
        like = reads[0] if reads else key
        count = len(reads)
        writes = pattern.outputs(stencil.writes)
        outputs = [self._output(entries, operand, like, once) for operand, entries, once in writes]

        def listing(*fields: Field) -> list[Call]:
            stores = tuple(n for n, (*_, once) in enumerate(writes) if once)
            written, key = fields[count + 1 :][: len(outputs)], fields[-1]
            return [
                self.call(stencil, pattern, fields[:count], written, fields[count], stores, key)
            ]

        fields = [*reads, self.params(params, like), *outputs, *[key] * stencil.random]
        self.run_rows((stencil, pattern), listing, fields)
        return outputs

    def draw(self, stencil: Stencil, pattern: Pattern, key: np.ndarray) -> Array:
        """The output of a random stencil that reads no field. `key` is a `philox.key_field`."""
        (field,) = self._outputs(stencil, pattern, [], (), self.readable(key))
        return self.to_framework(self.restored(field, key.shape[-1]))

    def apply(
        self,
        stencil: Stencil,
        pattern: Pattern,
        fields: Sequence[Array],
        params: Array | None = None,
    ) -> Sequence[Array]:
        """Its gradient is the `apply` of the adjoint stencil, and so has derivatives too."""
        ops, (batch, _, _, lanes), count = self.ops, fields[0].shape, len(fields)
        specs = [
            Spec((batch, entries, a.width, lanes), "float64" if STRIP in a.columns else self.dtype)
            for a, entries, _ in pattern.outputs(stencil.writes)
        ]

        def on_fields(inputs: Fields) -> Fields:
            values = () if params is None else self.to_numpy(inputs[count])
            outputs = self._outputs(stencil, pattern, [*map(self.readable, inputs[:count])], values)
            return [self.restored(output, lanes) for output in outputs]

        def backward(inputs: Fields, _outputs: Fields, cotangents: Fields) -> Fields:
            nparams = 0 if params is None else params.shape[0]
            adjoint = adjoint_of(stencil, nparams, tuple(range(len(inputs))))
            seeds = [ops.astype(a, self.dtype) for a in cotangents]
            found = [*self.apply(adjoint, pattern, [*inputs[:count], *seeds], *inputs[count:])]
            for number, operand in enumerate(stencil.reads):
                if operand.columns == (WHOLE,):
                    found[number] = ops.sum(found[number], 1)[:, None]
            found[count:] = [ops.sum(a, (0, 1, 3)) for a in found[count:]]
            return [ops.astype(a, ops.dtype_name(b)) for a, b in zip(found, inputs, strict=True)]

        return ops.with_gradient(
            lambda inputs: self.evaluate(on_fields, inputs, specs),
            backward,
            [*fields, *[params] * (params is not None)],
        )
