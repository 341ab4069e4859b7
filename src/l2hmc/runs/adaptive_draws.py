"""How many draws a sampler gets with `steps.adaptive`."""

import math

import numpy as np

from l2hmc.distributed.ranks import Ranks
from l2hmc.observables.measurer import Values
from l2hmc.storage.notes import StageNotes

_RANGE = 8
_DRAWS_BETWEEN_DECISIONS = 100
# These give tau_int to about 5%, with chains long enough for the Gamma method.
_SAMPLES_IN_TAU, _DRAWS_IN_TAU = 8000, 30
_FEWEST_DRAWS_IN_TAU = 10


class AdaptiveDraws:
    """Estimates tau_int(Q) from the squared jumps of the charge, whose sums are kept in `notes`.

    The clock has no part in it, so a seed still gives one history.
    """

    def __init__(self, usual: int, nchains: int, ranks: Ranks, notes: StageNotes) -> None:
        self._usual, self._nchains, self._ranks, self._notes = usual, nchains, ranks, notes

    @property
    def wanted(self) -> int:
        return self._notes.get("wanted_draws", self._usual)

    def add(self, row: Values, draws: int) -> None:
        """Takes this rank's row of draw number `draws`, counted from 1."""
        own = [np.sum(row[name].astype(np.float64) ** 2) for name in ("intQ", "dQint")]
        sums = self._ranks.sum(own) + (self._notes.get("charge_sums", 0.0) if draws > 1 else 0.0)
        self._notes["charge_sums"] = sums.tolist()
        if draws % _DRAWS_BETWEEN_DECISIONS == 0:
            self._notes["wanted_draws"] = max(self._needed(*sums), draws)

    def _needed(self, squares: float, squared_jumps: float) -> int:
        tau = 2 * squares / squared_jumps - 0.5 if squared_jumps else math.inf
        if _FEWEST_DRAWS_IN_TAU * tau > _RANGE * self._usual:
            return self._usual  # Q is frozen, and no length in the range would measure it
        needed = tau * max(_SAMPLES_IN_TAU / self._nchains, _DRAWS_IN_TAU)
        needed = min(max(needed, self._usual / _RANGE), _RANGE * self._usual)
        return _DRAWS_BETWEEN_DECISIONS * math.ceil(needed / _DRAWS_BETWEEN_DECISIONS)
