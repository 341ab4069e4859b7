"""Stencils as array operations, on any device and with the framework's own gradients."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from l2hmc.kernels.stencil import (
    MASK_BITS,
    STRIP,
    Engine,
    Iteration,
    Operand,
    Pattern,
    Stencil,
    Step,
    Update,
)
from l2hmc.kernels.tape import split
from l2hmc.ops import Array, Arrays, Carry, Ops
from l2hmc.ops.protocol import Body
from l2hmc.ops.scalars import ArrayArithmetic, Scalars

_UNROLL = 4


def _contributions(targets: np.ndarray, entries: int) -> np.ndarray:
    """The outputs that go to each entry, flattened from [entry, contribution].

    Gathering them gives each sum a fixed order, which scattering would not. An entry with fewer
    contributions than the others is filled up with the index `len(targets)`, which stands for 0.
    """
    counts = np.bincount(targets, minlength=entries)
    order = np.full((entries, counts.max()), len(targets))
    order[np.arange(counts.max()) < counts[:, None]] = np.argsort(targets, kind="stable")
    return order.ravel()


def _unless_identity(indices: np.ndarray, size: int) -> np.ndarray | None:
    return None if np.array_equal(indices, np.arange(size)) else indices


class _Iteration(Iteration):
    def __init__(
        self,
        engine: Engine,
        ops: Ops,
        dtype: str,
        steps: Sequence[Step],
        fields: Mapping[str, Array],
    ) -> None:
        self._engine, self._ops, self._dtype = engine, ops, dtype
        self._steps, self._fields = steps, dict(fields)

    def run(self, count: int) -> None:
        ops, fields = self._ops, self._fields
        for stencil, pattern, reads, writes, params in [*self._steps] * count:
            values = ops.asarray(params, self._dtype) if params else None
            outputs = self._engine.apply(stencil, pattern, [fields[name] for name in reads], values)
            for name, operand, output in zip(writes, stencil.writes, outputs, strict=True):
                is_sum = STRIP in operand.columns
                fields[name] = (
                    ops.astype(ops.sum(output, 1)[:, None], self._dtype) if is_sum else output
                )

    def field(self, name: str) -> Array:
        return self._fields[name]


class PortableEngine(Engine):
    """The scalars of a stencil are arrays [row, chain]. No pattern may exchange lanes.

    Here a parameter may also have a value for each chain.
    """

    def __init__(self, ops: Ops, dtype: str) -> None:
        self._ops, self._dtype, self._arithmetic = ops, dtype, ArrayArithmetic(ops)
        self._indices: dict[tuple, tuple[list, list]] = {}
        self._loops: dict[tuple, Body] = {}

    def _prepared(self, stencil: Stencil, pattern: Pattern) -> tuple[list, list]:
        """What to gather for each column of each read, and for each write."""
        key = (stencil.reads, stencil.writes, pattern)
        if key not in self._indices:
            # The columns WHOLE and STRIP count from the end.
            cells = np.c_[pattern.table[:, :-1], 0 * pattern.table[:, 0], pattern.table[:, -1]]
            named, rows = cells.T >> MASK_BITS, len(cells)
            reads = [
                [_unless_identity(named[c], pattern.size(a)) for c in a.columns]
                for a in stencil.reads
            ]
            writes = [
                _unless_identity(
                    _contributions(named[list(a.columns)].ravel(), pattern.size(a)),
                    rows * len(a.columns),
                )
                for a in stencil.writes
            ]
            self._indices[key] = reads, writes
        return self._indices[key]

    def _taken(self, planes: Array, indices: np.ndarray | None) -> Array:
        return planes if indices is None else self._ops.take(planes, indices, 1)

    def apply(
        self,
        stencil: Stencil,
        pattern: Pattern,
        fields: Sequence[Array],
        params: Array | None = None,
    ) -> Sequence[Array]:
        ops, (batch, _, _, lanes) = self._ops, fields[0].shape
        reads, writes = self._prepared(stencil, pattern)
        inputs: list[Scalars] = []
        for field, columns in zip(fields, reads, strict=True):
            planes = ops.permute_dims(field, (2, 1, 0, 3))
            planes = ops.reshape(planes, (*planes.shape[:2], batch * lanes))
            inputs += [ops.unstack(self._taken(planes, indices)) for indices in columns]
        values = [] if params is None else ops.unstack(params)
        outputs = stencil.function(self._arithmetic, inputs, values)
        by_field = split(outputs, [len(operand.columns) for operand in stencil.writes])
        summed = map(partial(self._summed, pattern), stencil.writes, by_field, writes)
        return [
            ops.permute_dims(ops.reshape(a, (*a.shape[:2], batch, lanes)), (2, 1, 0, 3))
            for a in summed
        ]

    def _summed(
        self,
        pattern: Pattern,
        operand: Operand,
        outputs: Sequence[Scalars],
        order: np.ndarray | None,
    ) -> Array:
        """The field of one of the writes, as [component, entry, chain]."""
        ops, entries = self._ops, pattern.size(operand)
        joined = ops.concat([ops.stack(scalars) for scalars in outputs], 1)
        if order is not None and len(order) > joined.shape[1]:
            joined = ops.concat([joined, ops.zeros_like(joined[:, :1])], 1)
        parts = self._taken(joined, order)
        parts = ops.astype(parts, "float64") if STRIP in operand.columns else parts
        if parts.shape[1] == entries:
            return parts
        return ops.sum(ops.reshape(parts, (operand.width, entries, -1, parts.shape[2])), 2)

    def iteration(
        self, steps: Sequence[Step], fields: Mapping[str, Array], chains_in_lanes: bool
    ) -> Iteration:
        return _Iteration(self, self._ops, self._dtype, steps, fields)

    def trajectory(
        self,
        x: Array,
        v: Array,
        drift: Update,
        kicks: Sequence[Update],
        displacements: np.ndarray | None = None,
    ) -> tuple[Array, Array]:
        updates = (drift, *kicks)
        key = tuple((u.stencil, u.pattern, u.params.shape[1], len(u.constants)) for u in updates)
        if key not in self._loops:
            for update in updates:  # a framework's compiler cannot follow NumPy
                self._prepared(update.stencil, update.pattern)
            self._loops[key] = self._ops.scan(partial(self._row, key), _UNROLL)
        rows = {str(number): update.params for number, update in enumerate(updates)}
        constants = {
            f"{n} {k}": a for n, u in enumerate(updates) for k, a in enumerate(u.constants)
        }
        if displacements is None:
            (x, v), _ = self._loops[key]((x, v), rows, constants)
            return x, v
        for index, displacement in enumerate(displacements.tolist()):
            row = {name: params[index] for name, params in rows.items()}
            (x, v), _ = self._row(key, (x, v), row, constants, displacement)
        return x, v

    def _row(
        self,
        updates: tuple,
        carry: Carry,
        row: Arrays,
        constants: Arrays,
        displacement: float = 0.0,
    ) -> tuple[Carry, Arrays]:
        (x, v), (drift, *kicks) = carry, updates
        one = self._ops.zeros_like(row["0"]) + 1

        def impulse(x: Array) -> Array:
            first, *rest = (
                self.apply(
                    stencil,
                    pattern,
                    [x, *(constants[f"{n} {k}"] for k in range(count))],
                    row[str(n)],
                )[0]
                for n, (stencil, pattern, _, count) in enumerate(kicks, 1)
            )
            return sum(rest, first)

        (x,) = (at,) = self.apply(drift[0], drift[1], [x, row["0"] * v], one)
        if displacement:
            (at,) = self.apply(drift[0], drift[1], [x, displacement * impulse(x)], one)
        return (x, v + impulse(at)), {}
