"""The public functions, on NumPy links [chain, direction, *latvolume, ...].

A spinor field is complex [chain, *latvolume, spin, colour].
"""

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.errors import ConfigError, SolverError
from l2hmc.lattice.functions import lattice_of
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.mesons import point_correlator
from l2hmc.quarks.operator import Couplings, Dirac
from l2hmc.quarks.solvers import MOST_ITERATIONS, TIGHT_TOLERANCE, BiCGStab


def _operator(x: ArrayLike, couplings: Couplings) -> Dirac:
    lattice = lattice_of(links := np.asarray(x))
    if not np.isfinite(links).all():
        raise ConfigError("the links are not all finite")
    return Dirac(Layout(lattice), lattice.links_from_numpy(links), couplings.checked())


def _checked(operator: Dirac, psi: ArrayLike) -> np.ndarray:
    field, layout = np.asarray(psi), operator.layout
    shape = (operator.nchains, *layout.lattice.shape, *layout.spinor_shape)
    if field.shape != shape or field.dtype.kind not in "cfiu":
        raise ConfigError(
            f"psi is {field.dtype} {list(field.shape)}, and these links need complex "
            f"{list(shape)}, which is [chain, *latvolume, spin, colour]"
        )
    if not np.isfinite(field).all():
        raise ConfigError("psi is not finite")
    return field


def _converged(found: np.ndarray, kappa: float) -> np.ndarray:
    if not np.isfinite(found).all():
        raise SolverError(
            f"the solver did not converge at kappa={kappa:g}: the Dirac operator or a block of its "
            "clover term is singular, or nearly so. Is kappa beyond the critical one?"
        )
    return found


def dirac(
    x: ArrayLike, psi: ArrayLike, kappa: float, csw: float = 0.0, *, boundary: str = "antiperiodic"
) -> np.ndarray:
    """D psi, in float64. The `boundary` is that in time."""
    operator = _operator(x, Couplings(kappa, csw, boundary))
    layout = operator.layout
    return layout.to_numpy(operator(layout.from_numpy(_checked(operator, psi)[:, None])))[:, 0]


def solve(
    x: ArrayLike,
    psi: ArrayLike,
    kappa: float,
    csw: float = 0.0,
    *,
    boundary: str = "antiperiodic",
    tolerance: float = TIGHT_TOLERANCE,
    max_iterations: int = MOST_ITERATIONS,
) -> np.ndarray:
    """D^-1 psi, with a true relative residue of about the `tolerance` in each chain."""
    if not (0 < tolerance < 1 and max_iterations >= 1):
        raise ConfigError("use a tolerance between 0 and 1, and max_iterations of at least 1")
    operator = _operator(x, Couplings(kappa, csw, boundary))
    layout, source = operator.layout, _checked(operator, psi)[:, None].astype(complex)
    # The squares of a tiny or a huge source would leave the range of float64.
    largest = abs(source).max(tuple(range(1, source.ndim)), keepdims=True)
    scale = np.maximum(largest, np.finfo(float).tiny)
    found = BiCGStab(tolerance, max_iterations).propagate(
        operator, layout.from_numpy(source / scale)
    )
    return (scale * _converged(layout.to_numpy(found), kappa))[:, 0]


def pion(
    x: ArrayLike, kappa: float, csw: float = 0.0, *, boundary: str = "antiperiodic"
) -> np.ndarray:
    """The pion's correlator [chain, t], from a point source at the origin."""
    operator = _operator(x, Couplings(kappa, csw, boundary))
    return _converged(point_correlator(operator, BiCGStab()).T, kappa)
