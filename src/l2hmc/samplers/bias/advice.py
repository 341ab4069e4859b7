"""Tells a run of the bias whether the heat bath alone would serve it better."""

import logging

from l2hmc.countdown import counted_down
from l2hmc.samplers.heatbath.relaxation import expected_charge, relaxation
from l2hmc.samplers.pilot import Pilot, Tuning
from l2hmc.samplers.protocol import Context, Transition

_log = logging.getLogger(__name__)

_UPDATES_BETWEEN, _MEASUREMENTS = 10, 40
# The bias wins only where the charge of the heat bath needs more updates than this.
_FROZEN_UPDATES = 80
_SURE, _LIKELY = 0.99, 0.7


def advise(heat_bath: Transition, tuning: Tuning, context: Context) -> None:
    """Runs a short chain of the heat bath, and warns if its charge moves freely."""
    pilot = Pilot(tuning, context, heat_bath)
    path, chance = [pilot.measure()], 0.0
    if (square := expected_charge(path[0], tuning, context.lattice.shape)) is None:
        return
    for _ in counted_down("trying the heat bath", _MEASUREMENTS):
        for _ in range(_UPDATES_BETWEEN):
            pilot.step(heat_bath)
        path.append(pilot.measure())
        chance = relaxation(path, _UPDATES_BETWEEN, tuning, square).chance_below(_FROZEN_UPDATES)
        if not 1 - _SURE < chance < _SURE:
            break
    if chance > _LIKELY:
        _log.warning(
            "the heat bath is not frozen here: its charge relaxes within %d updates. It is the "
            "better choice, and needs no training: use samplers=[heatbath]",
            _FROZEN_UPDATES,
        )
