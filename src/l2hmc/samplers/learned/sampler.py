"""The learned leapfrog as a sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from l2hmc.samplers.composition import Sequence
from l2hmc.samplers.protocol import Context, Sampler, Transition


class Trained(Protocol):
    updates: int  # the optimizer steps that the weights have had


@dataclass(frozen=True)
class LearnedSampler(Sampler):
    """A step is `learned_moves()`, with the weights as they are now, and then `moves(beta)`."""

    trained: Trained
    learned_moves: Callable[[], Transition]
    moves: Callable[[float], Transition]

    def prepare(self, context: Context) -> Transition:
        # With this note, the run sets the stage's rows aside if the weights are trained further.
        context.notes["updates"] = self.trained.updates
        return Sequence(self.learned_moves(), self.moves(context.beta))
