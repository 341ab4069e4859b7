"""One iteration of each Krylov method, as steps that an engine repeats.

They start from x = 0 and the residue r. Each chain has its own numbers in the field `state`. Once
its residue meets its goal, or its iterations are used up, its coefficients are 0 and x stays. So no
result depends on the other chains, or on how often the caller looks.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.stencil import WHOLE, Operand, Stencil, Step, listed_pattern, strip_sums
from l2hmc.lattice.stencils import Inputs
from l2hmc.ops.matrices import Complex, dot, numbers, parts
from l2hmc.ops.scalars import Arithmetic, Scalar, Scalars
from l2hmc.quarks.hopping import inner_product, squared_norm
from l2hmc.quarks.layout import EVEN
from l2hmc.quarks.operator import Preconditioned
from l2hmc.quarks.spin import spinor_width

_ONE_ROW = listed_pattern(np.zeros((1, 1), int), 1)
_TINY = 1e-36  # it turns 0 / 0 into 0


class Progress(NamedTuple):
    """The components of `state`."""

    square: Scalar  # |r|^2
    goal: Scalar  # for that
    left: Scalar  # iterations
    rho_re: Scalar = 1.0  # BiCGStab's product of the first residue and the present one
    rho_im: Scalar = 0.0

    def is_active(self, arithmetic: Arithmetic) -> Scalar:
        """1 or 0."""
        has_time = arithmetic.if_less(0.5, self.left, 1.0, 0.0)
        return arithmetic.if_less(self.goal, self.square, has_time, 0.0)


_STATE, _SUMS, _COMPLEX = len(Progress._fields), 3, 2


def _ratio(arithmetic: Arithmetic, top: Complex, bottom: Complex, factor: Scalar) -> Complex:
    square = bottom.re * bottom.re + bottom.im * bottom.im
    return top.times(bottom.conj()).scaled(arithmetic.divide(factor, square + _TINY))


def _plus_times(a: Scalars, factor: Complex, b: Scalars) -> Scalars:
    return parts([dot([factor], [z], w) for w, z in zip(numbers(a), numbers(b), strict=True)])


@cache
def _stencil(
    function: Callable[..., list[Scalars]], reads: tuple[Operand, ...], writes: tuple[Operand, ...]
) -> Stencil:
    def outputs(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        return function(arithmetic, *inputs)

    return Stencil(outputs, reads, writes)


def _on_numbers(
    function: Callable[..., list[Scalars]], reads: dict[str, int], writes: dict[str, int]
) -> Step:
    """A step on the numbers of each chain, whose fields are given with their widths."""
    operands = (tuple(map(Operand, widths.values())) for widths in (reads, writes))
    return Step(_stencil(function, *operands), _ONE_ROW, tuple(reads), tuple(writes))


class _OnSpinors:
    """Makes steps that read some spinors and then some numbers, and write spinors and a sum."""

    def __init__(self, matrix: Preconditioned, sources: int) -> None:
        layout = matrix.dirac.layout
        self._pattern = layout.on_sites(EVEN, sources)
        self._spinor = Operand(spinor_width(layout.group))

    def __call__(
        self,
        function: Callable[..., list[Scalars]],
        spinors: str,
        read: dict[str, int],
        written: str,
        sums: int = 0,
    ) -> Step:
        """Each letter of `spinors` and `written` names a field. The sum goes to `r sums`."""
        reads = (*[self._spinor] * len(spinors), *(Operand(n, (WHOLE,)) for n in read.values()))
        writes = (*[self._spinor] * len(written), *[strip_sums(sums)] * bool(sums))
        names = (*written, *["r sums"] * bool(sums))
        return Step(_stencil(function, reads, writes), self._pattern, (*spinors, *read), names)


def _cg_alpha(arithmetic: Arithmetic, state: Scalars, sums: Scalars) -> list[Scalars]:
    now = Progress(*state)
    return [[arithmetic.divide(now.is_active(arithmetic) * now.square, sums[2] + _TINY)]]


def _cg_residue(_arithmetic: Arithmetic, r: Scalars, t: Scalars, alpha: Scalars) -> list[Scalars]:
    r = [a - alpha[0] * b for a, b in zip(r, t, strict=True)]
    return [r, [squared_norm(r)]]


def _cg_beta(arithmetic: Arithmetic, state: Scalars, square: Scalars) -> list[Scalars]:
    now = Progress(*state)
    active = now.is_active(arithmetic)
    beta = arithmetic.divide(active * square[0], now.square + _TINY)
    return [now._replace(square=square[0], left=now.left - active), [beta]]


def _cg_direction(
    _arithmetic: Arithmetic, x: Scalars, p: Scalars, r: Scalars, alpha: Scalars, beta: Scalars
) -> list[Scalars]:
    return [
        [a + alpha[0] * b for a, b in zip(x, p, strict=True)],
        [a + beta[0] * b for a, b in zip(r, p, strict=True)],
    ]


def conjugate_gradient(matrix: Preconditioned, sources: int) -> list[Step]:
    """For M M^+ x = r (Hestenes and Stiefel, 1952)."""
    on_spinors, state = _OnSpinors(matrix, sources), {"state": _STATE}
    return [
        *matrix.adjoint.steps("p", "v", "p", sources),
        *matrix.steps("v", "t", "v", sources),
        _on_numbers(_cg_alpha, state | {"v sums": _SUMS}, {"alpha": 1}),
        on_spinors(_cg_residue, "rt", {"alpha": 1}, "r", sums=1),
        _on_numbers(_cg_beta, state | {"r sums": 1}, state | {"beta": 1}),
        on_spinors(_cg_direction, "xpr", {"alpha": 1, "beta": 1}, "xp"),
    ]


def _bicg_alpha(arithmetic: Arithmetic, state: Scalars, sums: Scalars) -> list[Scalars]:
    now = Progress(*state)
    rho = Complex(now.rho_re, now.rho_im)
    return [_ratio(arithmetic, rho, Complex(*sums[:2]), now.is_active(arithmetic))]


def _bicg_half_step(
    _arithmetic: Arithmetic, r: Scalars, v: Scalars, alpha: Scalars
) -> list[Scalars]:
    return [_plus_times(r, Complex(*alpha).negated(), v)]


def _bicg_omega(arithmetic: Arithmetic, state: Scalars, sums: Scalars) -> list[Scalars]:
    factor = arithmetic.divide(Progress(*state).is_active(arithmetic), sums[2] + _TINY)
    return [Complex(*sums[:2]).conj().scaled(factor)]


def _bicg_step(_arithmetic: Arithmetic, *fields: Scalars) -> list[Scalars]:
    x, r, p, t, first, alpha, omega = fields
    x = _plus_times(_plus_times(x, Complex(*alpha), p), Complex(*omega), r)
    r = _plus_times(r, Complex(*omega).negated(), t)
    return [x, r, [*inner_product(first, r), squared_norm(r)]]


def _bicg_beta(arithmetic: Arithmetic, *fields: Scalars) -> list[Scalars]:
    state, (*rho, square), v_sums, omega = fields
    now = Progress(*state)
    active = now.is_active(arithmetic)
    beta = _ratio(arithmetic, Complex(*rho), Complex(*v_sums[:2]).times(Complex(*omega)), active)
    return [Progress(square, now.goal, now.left - active, *rho), beta]


def _bicg_direction(_arithmetic: Arithmetic, *fields: Scalars) -> list[Scalars]:
    p, r, v, omega, beta = fields
    return [_plus_times(r, Complex(*beta), _plus_times(p, Complex(*omega).negated(), v))]


def bicgstab(matrix: Preconditioned, sources: int) -> list[Step]:
    """For M x = r (van der Vorst, 1992). The field b holds the first residue."""
    on_spinors, state = _OnSpinors(matrix, sources), {"state": _STATE}
    alpha, omega, beta = ({name: _COMPLEX} for name in ("alpha", "omega", "beta"))
    return [
        *matrix.steps("p", "v", "b", sources),
        _on_numbers(_bicg_alpha, state | {"v sums": _SUMS}, alpha),
        on_spinors(_bicg_half_step, "rv", alpha, "r"),
        *matrix.steps("r", "t", "r", sources),
        _on_numbers(_bicg_omega, state | {"t sums": _SUMS}, omega),
        on_spinors(_bicg_step, "xrptb", alpha | omega, "xr", sums=_SUMS),
        _on_numbers(_bicg_beta, state | {"r sums": _SUMS, "v sums": _SUMS} | omega, state | beta),
        on_spinors(_bicg_direction, "prv", omega | beta, "p"),
    ]
