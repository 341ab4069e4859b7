"""The protocols of samplers: a sampler prepares a transition, which then steps a state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.storage.columns import Columns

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
    sweeps: int = 0  # of the whole lattice in one step, if it has only those
    attrs: Mapping[str, Any] = {}  # that its history records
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


def bare_context(name: str, action: Action, beta: float, nchains: int) -> Context:
    """One for tuning within a stage that has begun. It prepares no other sampler."""

    def prepare(other: str) -> Transition:
        raise ValueError(f"{name} cannot prepare {other}")

    return Context(name, action.lattice, action, beta, nchains, {}, prepare, lambda: None)


class Sampler(Protocol):
    def prepare(self, context: Context) -> Transition:
        """Tunes whatever is open, and returns the transition. After that, nothing adapts.

        It is called again when a run is resumed, and must then return the same transition.
        """
