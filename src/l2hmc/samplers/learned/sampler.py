"""The learned leapfrog as a sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from l2hmc.ops import Arrays
from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.learned.leapfrog import LearnedLeapfrog, LearnedMap
from l2hmc.samplers.protocol import Context, Sampler, Transition


class Trained(Protocol):
    map: LearnedMap
    updates: int  # the optimizer steps that the weights have had

    def weights(self) -> Arrays: ...


@dataclass(frozen=True)
class LearnedSampler(Sampler):
    """One learned trajectory a step, with the weights as they are now, and then `moves(beta)`."""

    trained: Trained
    moves: Callable[[float], Transition]

    def prepare(self, context: Context) -> Transition:
        # With this note, the run sets the stage's rows aside if the weights are trained further.
        context.notes["updates"] = self.trained.updates
        leapfrog = LearnedLeapfrog(self.trained.map, self.trained.weights())
        return Sequence(leapfrog, self.moves(context.beta))
