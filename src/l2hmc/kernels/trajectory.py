"""A whole trajectory of drifts and kicks as one list of kernel calls, and its gradient."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from l2hmc.kernels.stencil import Call, Fields, Term

if TYPE_CHECKING:
    from l2hmc.kernels.compiled import CompiledEngine


class Trajectory:
    """The inputs of both passes are x, v, and the parameters of the drift and of each kick."""

    def __init__(self, engine: "CompiledEngine", drift: Term, kicks: Sequence[Term]) -> None:
        self._engine, self._terms = engine, [drift, *kicks]

    def _as_fields(self, params: Fields, sign: int = 1) -> Fields:
        return [
            self._engine.as_field(sign * values, term.pattern)
            for values, term in zip(params, self._terms, strict=True)
        ]

    def _copies(self, arrays: Fields) -> Fields:
        return [self._engine.array(a.shape, a) for a in arrays]

    def _call(self, term: int, fields: Fields, overwrites: tuple[int, ...] = ()) -> Call:
        stencil, pattern, _ = self._terms[term]
        return self._engine.call(stencil, pattern, fields, overwrites)

    def forward(self, inputs: Fields) -> Fields:
        """The final x and v. A drift or kick whose parameters are all 0 is left out."""
        (x, v), params = self._copies(inputs[:2]), [*map(self._engine.to_numpy, inputs[2:])]
        ahead, active = self._as_fields(params), [np.count_nonzero(p, axis=1) for p in params]
        calls = []
        for row in range(len(params[0])):
            if active[0][row]:
                calls.append(self._call(0, [x, v, ahead[0][row], x], overwrites=(3,)))
            for kick in range(1, len(params)):
                if active[kick][row]:
                    calls.append(self._call(kick, [x, ahead[kick][row], v]))
        if calls:
            self._engine.run(calls, len(x))
        return x, v

    def backward(self, inputs: Fields, outputs: Fields, cotangents: Fields) -> Fields:
        """The gradient in each input. It undoes the rows one by one, and so stores none."""
        (x, v), (x_bar, v_bar) = self._copies(outputs), self._copies(cotangents)
        params = [*map(self._engine.to_numpy, inputs[2:])]
        ahead, back = self._as_fields(params), self._as_fields(params, -1)
        bars = [self._engine.array((len(a), len(x), *a.shape[2:]), 0.0) for a in ahead]
        calls = []
        for row in reversed(range(len(params[0]))):
            for kick in range(1, len(params)):
                calls.append(self._call(kick, [x, back[kick][row], v]))
                calls.append(self._call(kick, [x, ahead[kick][row], v_bar, x_bar, bars[kick][row]]))
            adjoint = [x, v, ahead[0][row], x_bar, x_bar, v_bar, bars[0][row]]
            calls.append(self._call(0, [x, v, back[0][row], x], overwrites=(3,)))
            calls.append(self._call(0, adjoint, overwrites=(4,)))
        self._engine.run(calls, len(x))
        return [x_bar, v_bar, *(bar.sum((1, 2, 4)) for bar in bars)]
