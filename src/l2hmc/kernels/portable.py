"""Stencils as array operations, on any device and with the framework's own gradients."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from l2hmc.group.su3 import Scalar, Scalars
from l2hmc.kernels.stencil import MASK_BITS, Engine, Pattern, Stencil, Term
from l2hmc.ops import Array, Arrays, Carry, Ops
from l2hmc.ops.protocol import Body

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


class PortableEngine(Engine):
    """The scalars of a stencil are arrays [row * chain], and this is also their `Arithmetic`."""

    lanes = 1

    def __init__(self, ops: Ops) -> None:
        self._ops = ops
        self._indices: dict[Pattern, tuple[np.ndarray, np.ndarray]] = {}
        self._loops: dict[tuple, Body] = {}

    def detach(self, field: Array) -> Array:
        return self._ops.stop_gradient(field)

    def ops_for(self, field: Array) -> Ops:
        return self._ops

    def trajectory(
        self, x: Array, v: Array, drift: Term, kicks: Sequence[Term]
    ) -> tuple[Array, Array]:
        terms = (drift, *kicks)
        key = tuple((term.stencil, term.pattern, term.params.shape[1]) for term in terms)
        if key not in self._loops:
            self._loops[key] = self._ops.scan(partial(self._row, key), _UNROLL)
        rows = {str(number): term.params for number, term in enumerate(terms)}
        (x, v), _ = self._loops[key]((x, v), rows, {})
        return x, v

    def _row(self, terms: tuple, carry: Carry, row: Arrays, _: Arrays) -> tuple[Carry, Arrays]:
        (x, v), (drift, *kicks) = carry, terms
        one = self._ops.zeros_like(row["0"]) + 1
        x = self.apply(drift[0], drift[1], [x, row["0"] * v], one)
        first, *rest = (self.apply(k[0], k[1], [x], row[str(n)]) for n, k in enumerate(kicks, 1))
        return (x, v + sum(rest, first)), {}

    def apply(
        self, stencil: Stencil, pattern: Pattern, fields: Sequence[Array], params: Array | None
    ) -> Array:
        ops, chains, width = self._ops, fields[0].shape[0], stencil.out_width
        if pattern not in self._indices:
            columns = (pattern.table[:, :-1] >> MASK_BITS).T
            targets = columns[len(stencil.fields) :].ravel()
            self._indices[pattern] = columns, _contributions(targets, pattern.out_entries)
        columns, order = self._indices[pattern]

        planes = [ops.permute_dims(field[..., 0], (2, 1, 0)) for field in fields]
        inputs = [
            ops.unstack(ops.reshape(ops.take(planes[f], column, 1), (stencil.widths[f], -1)))
            for f, column in zip(stencil.fields, columns, strict=False)
        ]
        outputs = stencil.function(self, inputs, [] if params is None else ops.unstack(params))
        joined = ops.reshape(
            ops.concat([ops.stack(out) for out in outputs], 1), (width, -1, chains)
        )
        if len(order) > joined.shape[1]:
            joined = ops.concat([joined, ops.zeros_like(joined[:, :1])], 1)
        parts = ops.reshape(ops.take(joined, order, 1), (width, pattern.out_entries, -1, chains))
        return ops.permute_dims(ops.sum(parts, 2), (2, 1, 0))[..., None]

    def product(self, left: Scalars, right: Scalars) -> Scalars:
        ops = self._ops
        a_re, a_im = (ops.reshape(ops.stack(left[part::2]), (3, 3, 1, -1)) for part in (0, 1))
        b_re, b_im = (ops.reshape(ops.stack(right[part::2]), (1, 3, 3, -1)) for part in (0, 1))
        parts = [ops.sum(a_re * b_re - a_im * b_im, 1), ops.sum(a_re * b_im + a_im * b_re, 1)]
        return ops.unstack(ops.reshape(ops.stack(parts, 2), (18, -1)))

    def inverse_root(self, a: Scalar) -> Scalar:
        return 1 / self._ops.sqrt(a)

    def nan_above(self, a: Scalar, limit: float) -> Scalar:
        return self._ops.where(a > limit, self._ops.zeros_like(a) + math.nan, a)
