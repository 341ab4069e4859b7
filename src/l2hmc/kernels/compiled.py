"""What the CPU's engine and the GPU's share: both run lists of calls to compiled kernels."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import Call, Engine, Field, Fields, Pattern, Stencil, Term
from l2hmc.kernels.trajectory import Trajectory
from l2hmc.ops import Array, Ops


class CompiledEngine(Engine):
    """Its own fields can be changed in place, unlike the arrays of a framework."""

    parallel_rows = False  # whether the rows of a call run in no fixed order

    def __init__(self, ops: Ops, dtype: str, lanes: int) -> None:
        self.ops, self.dtype, self.lanes = ops, dtype, lanes
        self._waiting: list[Call] | None = None

    @abstractmethod
    def array(self, shape: tuple[int, ...], fill: Field | float | None = None) -> Field:
        """A new field."""

    @abstractmethod
    def view(self, array: Array) -> Field:
        """An array of the framework as a field, which must only be read."""

    @abstractmethod
    def to_framework(self, field: Field) -> Array:
        """A copy of the field."""

    @abstractmethod
    def to_numpy(self, field: Field) -> np.ndarray: ...

    @abstractmethod
    def differentiable(
        self,
        forward: Callable[..., Fields],
        backward: Callable[..., Fields],
        inputs: Sequence[Array],
        shapes: Sequence[Any],
    ) -> Sequence[Array]:
        """As `Ops.on_host`, for functions of this engine's fields."""

    @abstractmethod
    def _kernel(self, routine: Routine, pattern: Pattern, fields: Fields) -> Any: ...

    @abstractmethod
    def _execute(self, calls: Sequence[Call], chains: int) -> None: ...

    def _may_wait(self, field: Array) -> bool:
        """Whether calls on this kind of array may be queued."""
        return True

    def _host_array(self, shape: tuple[int, ...], fill: np.ndarray) -> np.ndarray:
        return np.broadcast_to(fill, shape).astype(self.dtype, order="C")

    def as_field(self, params: np.ndarray, pattern: Pattern, chains: int = 1) -> np.ndarray:
        """Repeats parameters [..., n] for each time slice and lane, as a kernel reads them.

        They stay in NumPy. A gradient that a kernel adds to such an array may be left out.
        """
        shape = (*params.shape[:-1], chains, pattern.slices, params.shape[-1], self.lanes)
        return self._host_array(shape, params[..., None, None, :, None])

    def call(
        self, stencil: Stencil, pattern: Pattern, fields: Fields, overwrites: tuple[int, ...] = ()
    ) -> Call:
        """One kernel call on `fields`, in the order of `Routine`. An adjoint has more of them."""
        nparams = fields[len(stencil.widths)].shape[2]
        adjoint = len(fields) > len(stencil.widths) + 2 + stencil.random
        routine = Routine(
            stencil, nparams, pattern.shifted, self.dtype, self.lanes, adjoint, overwrites
        )
        return Call(self._kernel(routine, pattern, fields), pattern, fields)

    def run(self, calls: Sequence[Call], chains: int) -> None:
        if self._waiting is None:
            self._execute(calls, chains)
        else:
            self._waiting += calls

    @contextmanager
    def batch(self, field: Array) -> Iterator[None]:
        waiting: list[Call] = []
        self._waiting = waiting if self._may_wait(field) else None
        try:
            yield
        finally:
            self._waiting = None
        if waiting:
            self.run(waiting, len(waiting[0].fields[0]))

    def trajectory(
        self, x: Array, v: Array, drift: Term, kicks: Sequence[Term]
    ) -> tuple[Array, Array]:
        program, params = Trajectory(self, drift, kicks), [t.params for t in (drift, *kicks)]
        x, v = self.differentiable(
            program.forward, program.backward, [x, v, *params], [x.shape, v.shape]
        )
        return x, v

    def apply(
        self, stencil: Stencil, pattern: Pattern, fields: Sequence[Array], params: Array | None
    ) -> Array:
        chains, count = fields[0].shape[0], len(fields)
        shape = (chains, pattern.out_entries, stencil.out_width, self.lanes)

        def prepared(inputs: Fields) -> list[Field]:
            values = np.zeros(0) if params is None else self.to_numpy(inputs[count])
            return [*map(self._contiguous, inputs[:count]), self.as_field(values, pattern)]

        def forward(inputs: Fields) -> Fields:
            output = self.array(shape, 0.0 if pattern.overlapping else None)
            stored = () if pattern.overlapping else (count + 1,)
            self.run([self.call(stencil, pattern, [*prepared(inputs), output], stored)], chains)
            return [output]

        def backward(inputs: Fields, _outputs: Fields, cotangents: Fields) -> Fields:
            given = prepared(inputs)
            gradients = [self.array((chains, *field.shape[1:]), 0.0) for field in given]
            cotangent = self._contiguous(cotangents[0])
            self.run([self.call(stencil, pattern, [*given, cotangent, *gradients])], chains)
            return [*gradients[:-1], gradients[-1].sum((0, 1, 3))][: len(inputs)]

        inputs = [*fields] if params is None else [*fields, params]
        return self.differentiable(forward, backward, inputs, [shape])[0]

    def _contiguous(self, field: Field) -> Field:
        return field
