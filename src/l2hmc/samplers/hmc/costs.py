"""The usual seconds of the parts of an HMC draw, from the operations that they take.

The tuner uses these in place of the clock, so a seed gives one choice. Only their ratios matter.
"""

from typing import NamedTuple

from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.terms import GaugeTerm

# Of one core of a Xeon with AVX-512, for each lane.
_SECONDS_AN_OPERATION = {"float32": 1.5e-11, "float64": 2.6e-11}
_PORTABLE_FACTOR = 20
_SECONDS_A_NUMPY_OPERATION = 1.5e-10
# In steps of leapfrog with Wilson's action.
_REST_OF_A_DRAW, _FLOW_STEP = 10, 5
# Python's share.
_SECONDS_A_CYCLE = 2e-3  # of a solver
_SECONDS_A_DRAW, _SECONDS_A_HOP, _SECONDS_A_CHAINS_HOP = 5e-4, 4e-6, 4e-8


class Costs(NamedTuple):
    """Usual seconds for all of a rank's chains."""

    force: float  # with its update of the links
    draw: float  # the rest of a draw, with its measurements
    hop: float = 0.0

    def of(self, forces: float, hops: int = 0) -> float:
        return self.draw + self.force * forces + self.hop * hops


def usual_costs(action: Action, chains: int, flow_steps: float, closed_hops: bool) -> Costs:
    """`flow_steps` is their mean number in a draw. Hops in closed form need no action."""
    lattice = action.lattice
    unit = _SECONDS_AN_OPERATION[lattice.dtype] * chains
    unit *= 1 if lattice.engine is lattice.compiled else _PORTABLE_FACTOR
    step, wilson = (
        unit * (GaugeTerm(a, 1.0).work() + lattice.drift_work)
        for a in (action, plaquette_action(lattice))
    )
    draw = _SECONDS_A_DRAW + wilson * (_REST_OF_A_DRAW + _FLOW_STEP * flow_steps) + step - wilson
    hop = _SECONDS_A_HOP + _SECONDS_A_CHAINS_HOP * chains if closed_hops else 2 * step + draw / 3
    return Costs(step, draw, hop)


def quark_seconds(
    lattice: Lattice, chains: int, work: float, gauge_work: float, cycles: int
) -> float:
    """For the operations of one chain's quarks and gauge action, in these cycles of a solver."""
    unit = chains * (1 if lattice.engine is lattice.compiled else _PORTABLE_FACTOR)
    seconds = (
        work * _SECONDS_AN_OPERATION["float32"] + gauge_work * _SECONDS_AN_OPERATION[lattice.dtype]
    )
    return unit * seconds + _SECONDS_A_CYCLE * cycles


def determinant_seconds(work: float) -> float:
    """For these operations of exact determinants, which NumPy computes."""
    return work * _SECONDS_A_NUMPY_OPERATION
