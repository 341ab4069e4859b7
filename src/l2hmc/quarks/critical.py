"""Whether kappa lies beyond the critical one, at which the PCAC mass passes through 0."""

import math
from collections.abc import Callable

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.quarks.mesons import stochastic_correlators
from l2hmc.quarks.operator import Dirac
from l2hmc.quarks.solvers import BiCGStab
from l2hmc.quarks.terms import Sea

_MASS_STEP, _SOURCES, _TOLERANCE = 0.1, 8, 1e-4
# A PCAC mass is negative if it lies so many errors below 0. That of one field varies this much.
_SIGMAS, _SPREAD_OF_A_FIELD = 4, 0.03


def refuse_beyond_critical(
    sea: Sea, x: Array, noise: Noise, most_iterations: int, total: Callable[[list], np.ndarray]
) -> None:
    """It lowers the bare mass from 0 in steps, because far beyond the PCAC mass is positive again.

    `total` adds up numbers over all ranks. A lattice with under 4 time slices has no PCAC mass.
    """
    shape, couplings = sea.layout.lattice.shape, sea.couplings
    bare, times = couplings.mass(len(shape)), np.arange(max(2, shape[0] // 4), shape[0] // 2 + 1)
    if bare >= 0 or not len(times):
        return
    generators, count = (
        noise.per_chain("critical", sea.layout.gauge.nchains(x)),
        math.ceil(-bare / _MASS_STEP),
    )
    for mass in bare * np.arange(1, count + 1) / count:
        kappa = 1 / (2 * mass + 2 * len(shape))
        dirac = Dirac(sea.layout, x, couplings._replace(kappa=kappa))
        pion, axial, _ = stochastic_correlators(
            dirac, BiCGStab(_TOLERANCE, most_iterations), generators, _SOURCES
        )
        both = np.r_[times, shape[0] - times]
        masses = (axial[:, both - 1] - axial[:, both + 1]).sum(1) / (4 * pion[:, both].sum(1))
        masses = masses[np.isfinite(masses)]
        samples, first, second = total([masses.size, masses.sum(), np.sum(masses**2)])
        if samples < _SOURCES:
            return  # the trajectories count the solves that fail
        mean = first / samples
        variance = max(second / samples - mean**2, 0) + _SOURCES * _SPREAD_OF_A_FIELD**2
        if mean < -_SIGMAS * math.sqrt(variance / (samples - 1)):
            raise ConfigError(
                f"kappa={couplings.kappa:g} is beyond the critical one at this beta: the PCAC mass "
                f"is {mean:.2f} at kappa={kappa:.4g}. Use a smaller kappa, or a larger mass"
            )
