"""Symmetric integrators, as the coefficients of kick, drift, kick, ..., kick in one step.

The minimum-norm schemes are from Omelyan, Mryglod and Folk, Comput. Phys. Commun. 151 (2003) 272.
"""

from typing import NamedTuple

import numpy as np


class Integrator(NamedTuple):
    order: int
    kicks: tuple[float, ...]
    drifts: tuple[float, ...]

    def force_evals(self, steps: int) -> int:
        """The force evaluations of a trajectory. Neighbouring steps share one."""
        return steps * len(self.drifts) + 1

    def schedule(self, steps: int) -> dict[str, np.ndarray]:
        """The rows of `Splitting` for a step size of 1."""
        first, *inner, last = self.kicks
        kicks = np.array([first, *[*inner, last + first] * steps])
        kicks[-1] = last
        return {"drift": np.array([0.0, *self.drifts * steps]), "kick": kicks}


def _omf2(outer: float) -> Integrator:
    return Integrator(2, (outer, 1 - 2 * outer, outer), (0.5, 0.5))


def _omf4(kick1: float, drift1: float, kick2: float, drift2: float) -> Integrator:
    kicks = (kick1, kick2, 0.5 - kick1 - kick2)
    return Integrator(
        4, kicks + kicks[::-1], (drift1, drift2, 1 - 2 * (drift1 + drift2), drift2, drift1)
    )


INTEGRATORS = {
    "leapfrog": Integrator(2, (0.5, 0.5), (1.0,)),
    "omf2": _omf2(0.1931833275037836),
    "omf4": _omf4(
        0.08398315262876693, 0.2539785108410595, 0.6822365335719091, -0.03230286765269967
    ),
}
