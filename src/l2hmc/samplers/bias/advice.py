"""Tells a run of the bias whether the heat bath alone would serve it better."""

import logging
import time

from l2hmc.samplers.heatbath.relaxation import expected_charge, relaxation
from l2hmc.samplers.pilot import Pilot, Tuning
from l2hmc.samplers.protocol import Context, Transition

_log = logging.getLogger(__name__)

_UPDATES_BETWEEN, _FEWEST_MEASUREMENTS, _FEWEST_JUMPS = 10, 15, 6
# The bias wins only where the charge of the heat bath needs more updates than this.
_FROZEN_UPDATES = 100
_SURE, _LIKELY = 0.99, 0.8
_MEND = "The heat bath is the better choice, and needs no training: use samplers=[heatbath]"


def advise(heat_bath: Transition, tuning: Tuning, context: Context) -> None:
    """Runs the heat bath for about the time of a tuning, and warns if its charge is not frozen."""
    pilot = Pilot(tuning, context, heat_bath)
    path, deadline = [pilot.measure()], time.monotonic() + tuning.seconds
    if (square := expected_charge(path[0], tuning, context.lattice)) is None:
        _log.warning("this lattice is too small, or its flow too short, for Q to vary. %s", _MEND)
        return
    _log.info("trying the heat bath first, to see whether its charge is frozen")
    chance = 0.0
    while len(path) < _FEWEST_MEASUREMENTS or not tuning.ranks.any(time.monotonic() > deadline):
        for _ in range(_UPDATES_BETWEEN):
            pilot.step(heat_bath)
        path.append(pilot.measure())
        found = relaxation(path, _UPDATES_BETWEEN, tuning, square)
        chance = found.chance_below(_FROZEN_UPDATES) * (found.jumps >= _FEWEST_JUMPS)
        if chance > _SURE:
            break
    if chance > _LIKELY:
        _log.warning(
            "the charge of the heat bath is not frozen here: it relaxes within %d updates. %s",
            *(_FROZEN_UPDATES, _MEND),
        )
