"""A whole trajectory of drifts and kicks as one call into the fused kernels."""

from typing import NamedTuple

import numpy as np

from l2hmc.kernels.fused import Fields, FusedEngine
from l2hmc.kernels.stencil import Pattern, Stencil
from l2hmc.lattice.su3_stencils import DRIFT
from l2hmc.ops import Array


class Kick(NamedTuple):
    """One term of the force, which is added to the momenta."""

    stencil: Stencil
    pattern: Pattern
    params: Array  # [row, n] for a trajectory


def fused_trajectory(
    engine: FusedEngine, pattern: Pattern, x: Array, v: Array, drift: Array, kicks: list[Kick]
) -> tuple[Array, Array]:
    """The gradient retraces the trajectory backwards, so its memory does not grow with the rows."""
    chains, patterns = x.shape[0], [pattern, *(kick.pattern for kick in kicks)]

    def as_fields(params: Fields, sign: int = 1, chains: int = 1) -> list[np.ndarray]:
        return [
            engine.as_field(sign * p, at, chains) for p, at in zip(params, patterns, strict=True)
        ]

    def copies(arrays: Fields) -> list[np.ndarray]:
        return [engine.array(a.shape, a) for a in arrays]

    def forward(inputs: Fields) -> Fields:
        (x, v), params = copies(inputs[:2]), inputs[2:]
        steps, *strengths = as_fields(params)
        drifts, *kicked = (np.count_nonzero(p, axis=1) for p in params)
        calls = []
        for row in range(len(steps)):
            if drifts[row]:
                calls.append(engine.call(DRIFT, pattern, [x, v, steps[row], x], overwrites=(3,)))
            for kick, strength, active in zip(kicks, strengths, kicked, strict=True):
                if active[row]:
                    calls.append(engine.call(kick.stencil, kick.pattern, [x, strength[row], v]))
        if calls:
            engine.run(calls, chains)
        return x, v

    def backward(inputs: Fields, outputs: Fields, cotangents: Fields) -> Fields:
        (x, v), (x_bar, v_bar), params = copies(outputs), copies(cotangents), inputs[2:]
        ahead, back, bars = as_fields(params), as_fields(params, -1), as_fields(params, 0, chains)
        calls = []
        for row in reversed(range(len(params[0]))):
            for n, kick in enumerate(kicks, 1):
                adjoint = [x, ahead[n][row], v_bar, x_bar, bars[n][row]]
                calls.append(engine.call(kick.stencil, kick.pattern, [x, back[n][row], v]))
                calls.append(engine.call(kick.stencil, kick.pattern, adjoint))
            adjoint = [x, v, ahead[0][row], x_bar, x_bar, v_bar, bars[0][row]]
            calls.append(engine.call(DRIFT, pattern, [x, v, back[0][row], x], overwrites=(3,)))
            calls.append(engine.call(DRIFT, pattern, adjoint, overwrites=(4,)))
        engine.run(calls, chains)
        return [x_bar, v_bar, *(bar.sum((1, 2, 4)) for bar in bars)]

    inputs = [x, v, drift[:, None], *(kick.params for kick in kicks)]
    x, v = engine.ops.on_host(forward, backward, inputs, [x.shape, v.shape])
    return x, v
