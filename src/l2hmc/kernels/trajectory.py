"""A whole trajectory of drifts and kicks as one list of kernel calls, and its gradient."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from l2hmc.kernels.compiled import Call, Field, Fields, Kernels
from l2hmc.kernels.fusion import fused
from l2hmc.kernels.iteration import CompiledIteration
from l2hmc.kernels.stencil import Engine, Iteration, Step, Update, zeros
from l2hmc.kernels.tape import flat, split
from l2hmc.ops import Array
from l2hmc.ops.protocol import Spec


class CompiledEngine(Kernels, Engine):
    def iteration(
        self, steps: Sequence[Step], fields: Mapping[str, Array], chains_in_lanes: bool
    ) -> Iteration:
        return CompiledIteration(self, steps, fields, chains_in_lanes)

    def trajectory(
        self,
        x: Array,
        v: Array,
        drift: Update,
        kicks: Sequence[Update],
        displacements: np.ndarray | None = None,
    ) -> tuple[Array, Array]:
        passes = _Trajectory(self, drift, kicks, displacements)
        inputs = [x, v, *(update.params for update in (drift, *kicks))]
        specs = [Spec(tuple(field.shape), self.dtype) for field in (x, v)]
        x, v = self.differentiable(passes.forward, passes.backward, inputs, specs)
        return x, v


class _Trajectory:
    """The inputs of both passes are x, v, and the parameters of the drift and of each kick."""

    def __init__(
        self,
        engine: Kernels,
        drift: Update,
        kicks: Sequence[Update],
        displacements: np.ndarray | None,
    ) -> None:
        self._engine, self._displacements = engine, displacements
        self._drift, self._kicks = drift[:2], [kick[:2] for kick in kicks]
        self._constants = [kick.constants for kick in kicks]
        self._fusion = fused(drift.stencil, *self._kicks[0]) if engine.fuses_drifts else None

    def _run(
        self, listing: Callable[..., list[Call]], groups: list[Fields], active: np.ndarray
    ) -> None:
        """`listing` takes the groups of fields, and then the constants of each kick."""
        engine = self._engine
        groups = groups + [
            [engine.working_copy(engine.view(a)) for a in own] for own in self._constants
        ]
        sizes = tuple(map(len, groups))
        name = (listing.__name__, self._drift, *self._kicks, sizes)
        engine.run_rows(name, lambda *fields: listing(*split(fields, sizes)), flat(groups), active)

    def _drifting(self, x: Field, v: Field, step: Field, target: Field) -> Call:
        return self._engine.call(*self._drift, [x, v], [target], step, stores=(0,))

    def _kicking(
        self, x: Field, v: Field, params: Fields, constants: Sequence[Fields]
    ) -> list[Call]:
        return [
            self._engine.call(*kick, [x, *own], [v], values)
            for kick, values, own in zip(self._kicks, params, constants, strict=True)
        ]

    def _row(self, state: Fields, params: Fields, spare: Fields, *constants: Fields) -> list[Call]:
        (x, v), (step, *strengths, joined) = state, params
        calls = [self._drifting(x, v, step, x), *self._kicking(x, v, strengths, constants)]
        if self._fusion:
            (first, stencil, both, last), call = self._fusion, self._engine.call
            calls[:0] = [
                call(self._drift[0], first, [x, v], [x], step, (0,)),
                call(stencil, both, [x, v, *constants[0]], [x, v], joined, (0,)),
                call(self._kicks[0][0], last, [x, *constants[0]], [v], strengths[0]),
            ]
        if not spare:
            return calls
        displaced, impulse, displacement = spare
        return [
            *calls,
            self._engine.call(zeros(v.shape[2]), self._drift[1], [], [impulse], stores=(0,)),
            *self._kicking(x, impulse, strengths, constants),
            self._drifting(x, impulse, displacement, displaced),
            *self._kicking(displaced, v, strengths, constants),
        ]

    def forward(self, inputs: Fields) -> Fields:
        """The final x and v. A drift or a kick whose parameters are all 0 is left out."""
        engine, lanes = self._engine, inputs[0].shape[-1]
        (x, v), values = map(engine.working_copy, inputs[:2]), [*map(engine.to_numpy, inputs[2:])]
        active, spare = np.array([a.any(1) for a in values]).T, []
        if (displacements := self._displacements) is not None:
            spare = [engine.array(x.shape), engine.array(v.shape)]
            spare.append(engine.params(displacements[:, None], x))
            displaced = displacements[:, None] != 0
            kicks = active[:, 1:] & displaced
            active = np.c_[
                active[:, :1], active[:, 1:] & ~displaced, displaced, kicks, displaced, kicks
            ]
        if self._fusion:
            both = active[:, :1] & active[:, 1:2]
            active = np.concatenate([both, both, both, active[:, :2] & ~both, active[:, 2:]], 1)
        params = [engine.params(a, x) for a in (*values, np.concatenate(values[:2], 1))]
        self._run(self._row, [[x, v], params, spare], active)
        return engine.restored(x, lanes), engine.restored(v, lanes)

    def _row_back(
        self, state: Fields, ahead: Fields, back: Fields, bars: Fields, *constants: Fields
    ) -> list[Call]:
        """Undoes one row, and takes the gradients x_bar and v_bar back through it."""
        (x, v, x_bar, v_bar), adjoint = state, self._engine.adjoint
        calls = self._kicking(x, v, back[1:], constants)
        for kick, params, bar, own in zip(self._kicks, ahead[1:], bars[1:], constants, strict=True):
            calls.append(
                adjoint(*kick, [x, *own], [v_bar], [x_bar, *[None] * len(own), bar], params)
            )
        gradients = [x_bar, v_bar, bars[0]]
        return [
            *calls,
            self._drifting(x, v, back[0], x),
            adjoint(*self._drift, [x, v], [x_bar], gradients, ahead[0], stores=(0,)),
        ]

    def backward(self, inputs: Fields, outputs: Fields, cotangents: Fields) -> Fields:
        """The gradient in each input. It retraces the trajectory, and so stores no row."""
        assert self._displacements is None
        engine, lanes = self._engine, inputs[0].shape[-1]
        x, v = map(engine.working_copy, outputs)
        x_bar, v_bar = (engine.working_copy(a, cotangent=True) for a in cotangents)
        values = [engine.to_numpy(a)[::-1] for a in inputs[2:]]
        ahead, back = ([engine.params(sign * a, x) for a in values] for sign in (1, -1))
        strips = self._drift[1].strips
        bars = [engine.sums((len(a), len(x), strips, a.shape[1], x.shape[-1])) for a in values]
        active = np.ones((len(values[0]), 2 * len(values)), bool)
        self._run(self._row_back, [[x, v, x_bar, v_bar], ahead, back, bars], active)
        of_params = [bar.sum((1, 2, 4))[::-1].astype(engine.dtype) for bar in bars]
        return [engine.restored(x_bar, lanes), engine.restored(v_bar, lanes), *of_params]
