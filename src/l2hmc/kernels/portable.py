"""Stencils as array operations, on any device and with the framework's own gradients."""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.group.su3 import Scalar, Scalars
from l2hmc.kernels.stencil import MASK_BITS, Engine, Pattern, Stencil
from l2hmc.ops import Array, Ops


class PortableEngine(Engine):
    """Also the `Arithmetic` of its scalars, which are arrays [row * chain]."""

    lanes = 1

    def __init__(self, ops: Ops) -> None:
        self._ops = ops
        self._indices: dict[Pattern, tuple[np.ndarray, np.ndarray]] = {}

    def apply(
        self, stencil: Stencil, pattern: Pattern, fields: Sequence[Array], params: Array | None
    ) -> Array:
        ops, chains, width = self._ops, fields[0].shape[0], stencil.out_width
        if pattern not in self._indices:
            columns = (pattern.table[:, :-1] >> MASK_BITS).T
            # Gathering each entry's contributions, unlike scattering them, has a fixed order.
            order = np.argsort(columns[len(stencil.fields) :].ravel(), kind="stable")
            self._indices[pattern] = columns, order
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
