"""Symmetric integration schemes, as the coefficients of kick, drift, kick, ..., kick in one step.

They are from Omelyan, Mryglod and Folk, Comput. Phys. Commun. 151 (2003) 272. The force-gradient
scheme takes its middle force at displaced links, and so needs no second derivative of the action
(Yin and Mawhinney, arXiv:1111.5059).
"""

from functools import cache
from typing import NamedTuple

import numpy as np


class Schedule(NamedTuple):
    """In each row of a trajectory, x moves by `drifts` times v, then v by -`kicks` times the force.

    That force is taken at x moved by `displacements` times the kick itself. All are for a step size
    of 1, and grow in proportion to it.
    """

    drifts: np.ndarray
    kicks: np.ndarray
    displacements: np.ndarray | None


class Scheme(NamedTuple):
    order: int
    kicks: tuple[float, ...]
    drifts: tuple[float, ...]
    displacement: float = 0.0  # of the middle kick

    @property
    def forces_a_step(self) -> int:
        """Neighbouring steps share one."""
        return len(self.drifts) + bool(self.displacement)

    def force_evals(self, steps: int) -> int:
        return steps * self.forces_a_step + 1

    def schedule(self, steps: int) -> Schedule:
        return _schedule(self, steps)


@cache
def _schedule(scheme: Scheme, steps: int) -> Schedule:
    first, *inner, last = scheme.kicks
    kicks = np.array([first, *[*inner, last + first] * steps])
    kicks[-1] = last
    middle = np.arange(len(kicks)) % len(scheme.drifts) == len(scheme.drifts) // 2
    displacements = scheme.displacement * middle if scheme.displacement else None
    return Schedule(np.array([0.0, *scheme.drifts * steps]), kicks, displacements)


def _omf2(outer: float) -> Scheme:
    return Scheme(2, (outer, 1 - 2 * outer, outer), (0.5, 0.5))


def _omf4(kick1: float, drift1: float, kick2: float, drift2: float) -> Scheme:
    kicks = (kick1, kick2, 0.5 - kick1 - kick2)
    return Scheme(
        4, kicks + kicks[::-1], (drift1, drift2, 1 - 2 * (drift1 + drift2), drift2, drift1)
    )


INTEGRATORS = {
    "leapfrog": Scheme(2, (0.5, 0.5), (1.0,)),
    "omf2": _omf2(0.1931833275037836),
    # The links are displaced by eps^2 / 24 times the force, and the kick is 2 eps / 3 times that.
    "force_gradient": Scheme(4, (1 / 6, 2 / 3, 1 / 6), (0.5, 0.5), displacement=1 / 16),
    "omf4": _omf4(
        0.08398315262876693, 0.2539785108410595, 0.6822365335719091, -0.03230286765269967
    ),
}
