"""The public functions. A spinor field is complex [chain, *latvolume, spin, colour].

Each returns arrays of the kind that it gets, with first derivatives in the links and the spinors.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from l2hmc.errors import ConfigError, SolverError
from l2hmc.lattice.arguments import Links, plain_number
from l2hmc.ops import Array
from l2hmc.ops.numpy import NumpyOps
from l2hmc.ops.protocol import Spec
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.mesons import point_correlator
from l2hmc.quarks.operator import Couplings, Dirac
from l2hmc.quarks.solvers import MOST_ITERATIONS, TIGHT_TOLERANCE, BiCGStab

_layout = lru_cache(2)(Layout)
_NUMPY = NumpyOps()


def _converged(found: np.ndarray, kappa: float) -> np.ndarray:
    if not np.isfinite(found).all():
        raise SolverError(
            f"the solver did not converge at kappa={kappa:g}: the Dirac operator or a block of its "
            "clover term is singular, or nearly so. Is kappa beyond the critical one?"
        )
    return found


def _times(operator: Dirac, psi: np.ndarray) -> np.ndarray:
    layout = operator.layout
    return layout.to_numpy(operator(layout.from_numpy(psi[:, None])))[:, 0]


def _solved(solver: BiCGStab, operator: Dirac, psi: np.ndarray) -> np.ndarray:
    layout, source = operator.layout, psi[:, None].astype(complex)
    # The squares of a tiny or a huge source would leave the range of float64.
    largest = abs(source).max(tuple(range(1, source.ndim)), keepdims=True)
    scale = np.maximum(largest, np.finfo(float).tiny)
    found = solver.propagate(operator, layout.from_numpy(source / scale))
    return (scale * _converged(layout.to_numpy(found), operator.kappa))[:, 0]


def _gamma_5(psi: np.ndarray) -> np.ndarray:
    return psi * np.repeat([[1], [-1]], psi.shape[-2] // 2, 0)


class _Quarks:
    """The Dirac operator of a user's links."""

    def __init__(self, x: Array, kappa: float, csw: float, boundary: str) -> None:
        self.links = Links(x)
        self.lattice, self.layout = self.links.lattice, _layout(self.links.lattice.host)
        numbers = plain_number("kappa", kappa), plain_number("csw", csw)
        self._couplings, self.field = Couplings(*numbers, boundary).checked(), self.links.field()

    def spinors(self, psi: Any) -> Array:
        axes = {"*latvolume": self.lattice.shape, "spin, colour": self.layout.spinor_shape}
        return self.links.beside("psi", psi, axes, is_complex=True)

    def operator(self, x: np.ndarray) -> Dirac:
        if not np.isfinite(x).all():
            raise ConfigError("the links are not all finite")
        return Dirac(self.layout, self.layout.ops.asarray(x, self.lattice.dtype), self._couplings)

    def applied(self, psi: Array, solver: BiCGStab | None = None) -> Array:
        """D psi, or with a solver D^-1 psi. Its gradient uses D^+ = gamma_5 D gamma_5."""
        lattice, layout, ops = self.lattice, self.layout, self.lattice.ops

        def act(operator: Dirac, psi: np.ndarray) -> np.ndarray:
            return _solved(solver, operator, psi) if solver else _times(operator, psi)

        def forward(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            operator, psi = self.operator(inputs[0]), _NUMPY.as_complex(inputs[1])
            if not np.isfinite(psi).all():
                raise ConfigError("psi is not finite")
            return [_NUMPY.as_real(act(operator, psi)).astype(lattice.dtype)]

        def backward(inputs: Sequence[np.ndarray], *results: Sequence[np.ndarray]) -> list[Array]:
            psi, found, given = map(_NUMPY.as_complex, (inputs[1], results[0][0], results[1][0]))
            back = _gamma_5(act(operator := self.operator(inputs[0]), _gamma_5(given)))
            # The change of D^-1 is -D^-1 dD D^-1.
            pair, sign = ((back, found), -1.0) if solver else ((given, psi), 1.0)
            left, right = (layout.from_numpy(a[:, None]) for a in pair)
            force = operator.whole_gradient(left, right, sign)
            of_psi = _NUMPY.as_real(back).astype(lattice.dtype)
            return [0 * inputs[0], of_psi, np.ascontiguousarray(layout.ops.to_numpy(force))]

        # This displacement is 0. It carries the force back to the links.
        fixed, parts = ops.stop_gradient(self.field), ops.as_real(psi)
        inputs = [fixed, parts, lattice.displacement(fixed, self.field)]
        (found,) = ops.on_host(forward, backward, inputs, [Spec(tuple(parts.shape), lattice.dtype)])
        return ops.as_complex(found)


def dirac(
    x: Array, psi: Array, kappa: float, csw: float = 0.0, *, boundary: str = "antiperiodic"
) -> Array:
    """D psi. The `boundary` is that in time."""
    quarks = _Quarks(x, kappa, csw, boundary)
    return quarks.applied(quarks.spinors(psi))


def solve(
    x: Array,
    psi: Array,
    kappa: float,
    csw: float = 0.0,
    *,
    boundary: str = "antiperiodic",
    tolerance: float = TIGHT_TOLERANCE,
    max_iterations: int = MOST_ITERATIONS,
) -> Array:
    """D^-1 psi, with a true relative residue of about the `tolerance` in each chain."""
    if not (0 < tolerance < 1 and max_iterations >= 1):
        raise ConfigError("use a tolerance between 0 and 1, and max_iterations of at least 1")
    quarks = _Quarks(x, kappa, csw, boundary)
    return quarks.applied(quarks.spinors(psi), BiCGStab(tolerance, max_iterations))


def pion(x: Array, kappa: float, csw: float = 0.0, *, boundary: str = "antiperiodic") -> Array:
    """The pion's correlator [chain, t], from a point source at the origin."""
    quarks = _Quarks(x, kappa, csw, boundary)
    lattice, ops, spinor = quarks.lattice, quarks.lattice.ops, quarks.layout.spinor_shape
    if isinstance(ops, NumpyOps):  # with no gradient to keep, the sources are solved together
        return _converged(point_correlator(quarks.operator(quarks.field), BiCGStab()).T, kappa)
    total = 0.0
    for component in np.ndindex(spinor):
        source = np.zeros((quarks.links.chains, *lattice.shape, *spinor, 2))
        source.reshape(len(source), -1, *spinor, 2)[:, 0, component[0], component[1], 0] = 1
        point = ops.as_complex(ops.asarray(source, lattice.dtype))
        parts = ops.as_real(quarks.applied(point, BiCGStab()))
        total += ops.sum(ops.reshape(parts * parts, (*source.shape[:2], -1)), 2)
    return total
