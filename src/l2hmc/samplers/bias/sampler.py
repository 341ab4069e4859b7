"""The learned bias as a sampler. The bias stays as it is while the sampler runs."""

import logging
from dataclasses import dataclass
from typing import Any, Protocol

from l2hmc.samplers.bias.moves import adapted
from l2hmc.samplers.bias.paired import Pairing, Settings
from l2hmc.samplers.bias.potential import LEVELS, Bias
from l2hmc.samplers.pilot import Pilot, Tuning
from l2hmc.samplers.protocol import Context, Sampler, Transition

_log = logging.getLogger(__name__)

_MOST_CYCLES = 10**4
_STEP_SIZE_TRIALS = 30


class Learned(Protocol):
    bias: Bias
    updates: int  # the training steps that it has had


@dataclass(frozen=True)
class BiasSampler(Sampler):
    pairing: Pairing
    learned: Learned
    given: dict[str, Any]  # the fields of `Settings`, with None for the open ones
    tuning: Tuning

    def prepare(self, context: Context) -> Transition:
        pairing, bias, notes = self.pairing, self.learned.bias, context.notes
        # With this note, the run sets the stage's rows aside if the bias is trained further.
        notes["updates"] = self.learned.updates
        notes["attrs"] = {"bias_levels": LEVELS.tolist(), "bias": bias.potential.values.tolist()}
        given = self.given | {"proposals": self.given["proposals"] or pairing.usual_proposals}
        if pairing.sweep:
            del given["step_size"]
        settings = Settings(**context.settings(given, lambda: self._tuned(context, given)))
        _log.info("%s: %d biased moves in each of %d cycles", context.name, *settings[:2])
        if pairing.sweep and pairing.heat_bath:
            notes["sweeps"] = settings.cycles * (settings.proposals + pairing.heat_bath.sweeps)
        return pairing.transition(bias, settings)

    def _tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        pilot = Pilot(self.tuning, context, self.pairing.heat_bath)
        step_size = given.get("step_size") or self.pairing.first_step_size(context.beta)

        def draw(cycles: int) -> Transition:
            settings = Settings(given["proposals"], cycles, step_size)
            return self.pairing.transition(self.learned.bias, settings)

        pilot.restart(draw(1))
        step_size_is_open = step_size and not given["step_size"]
        for tried in range(_STEP_SIZE_TRIALS if step_size_is_open else 0):
            assert step_size
            acceptance = float(self.tuning.ranks.mean(pilot.step(draw(1))["acc"].mean()))
            step_size = adapted(step_size, acceptance, tried)
        cycles = given["cycles"] or pilot.enough_repeats(draw, _MOST_CYCLES)
        return given | {"cycles": cycles} | ({"step_size": step_size} if step_size else {})
