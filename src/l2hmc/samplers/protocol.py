"""The protocols of samplers: a sampler prepares a transition, which then steps a state."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.lattice.action import Action
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array
from l2hmc.samplers.noise import Noise
from l2hmc.storage.columns import Columns

_log = logging.getLogger(__name__)

Statistics = dict[str, np.ndarray]

# This entry of `State.extra` holds links [chain, replica, ...] in the lattice's own layout.
# A checkpoint stores them in the public one.
REPLICA_LINKS = "_replicas"


class State(NamedTuple):
    """All that a checkpoint keeps of the chains."""

    x: Array  # the links, in the lattice's own layout
    extra: dict[str, np.ndarray]  # whatever else a transition carries along, each [chain, ...]


class Transition(Protocol):
    """One update of a Markov chain, which leaves exp(-beta * action) invariant."""

    name: str = ""  # in the output of `l2hmc check`
    statistics: Columns
    force_evals: int = 0  # in one step, on average
    reversible: bool = False  # whether it obeys detailed balance, which `l2hmc check` then tests
    settles: bool = False  # whether it reaches equilibrium from a hot or cold start by itself

    def start(self, state: State, beta: float, noise: Noise) -> State:
        """Adds this transition's `extra` arrays to the state of new chains."""
        return state

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        """The next state, and a NumPy array [*dims, chain] for each of the `statistics`.

        The result must depend on the arguments alone, and `state` must not be changed.
        """

    def parts(self) -> list["Transition"]:
        """The transitions that this one is composed of."""
        return [self]


@dataclass(frozen=True)
class Context:
    """What a sampler is told of the run that it prepares for."""

    name: str  # of the sampler's stage
    lattice: Lattice
    action: Action
    beta: float
    nchains: int  # of all ranks together
    notes: dict[str, Any]  # JSON that the checkpoint keeps, for what tuning has found
    prepare: Callable[[str], Transition]  # prepares the built-in sampler of this name
    check_signals: Callable[[], None]  # raises if the run is to stop; call it during long work

    def settings(self, given: dict[str, Any], tune: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The `given` settings, with those that are None from `tune()`, or from the notes.

        The notes keep them under "settings", and under its "tuned" the names of the open ones.
        """
        stored = self.notes.setdefault("settings", {})
        if not given.keys() <= stored.keys():
            if tuned := [key for key, value in given.items() if value is None]:
                _log.info("%s: tuning %s", self.name, ", ".join(tuned))
            stored |= (tune() if tuned else given) | {"tuned": stored.pop("tuned", []) + tuned}
        for key, value in given.items():
            if value not in (None, stored[key]):
                raise ConfigError(
                    f"cannot resume {self.name} with {key}={value} (it was {stored[key]})"
                )
        return {key: stored[key] for key in given}


class Sampler(Protocol):
    def prepare(self, context: Context) -> Transition:
        """Tunes whatever is open, and returns the transition. After that, nothing adapts.

        It is called again when a run is resumed, and must then return the same transition.
        """
