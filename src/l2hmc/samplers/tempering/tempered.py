"""Parallel tempering as a composition: replicas under a family of actions, which swap."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import COLUMNS, Replicas, replicated, to_batch

# It changes the replicas in place, and keeps the product of their distributions invariant.
Move = Callable[[Replicas, float, Noise], object]


class Tempered(Transition):
    """Makes the `moves` in turn on `size` replicas of each chain. The links are those of rung 0.

    The moves must offer a swap to every pair. New replicas first get the move `opening`.
    """

    name = "tempering"
    statistics = COLUMNS

    def __init__(
        self, lattice: Lattice, size: int, moves: Sequence[Move], opening: Move | None = None
    ) -> None:
        self._lattice, self._size, self._moves, self._opening = lattice, size, moves, opening

    @classmethod
    def of(
        cls, lattice: Lattice, actions: Sequence[Action], transitions: Sequence[Transition]
    ) -> Self:
        """Each rung has an action, and a transition for it that carries no `extra` state.

        A step makes each transition once, and offers each swap once.
        """
        if not 2 <= len(actions) == len(transitions):
            raise ConfigError("Tempered.of needs at least 2 actions, and a transition for each")
        rungs = Rungs(lattice, actions, transitions)
        tempered = cls(lattice, len(actions), [rungs.update, rungs.swap])
        tempered.force_evals = sum(transition.force_evals for transition in transitions)
        tempered.settles = all(transition.settles for transition in transitions)
        return tempered

    def start(self, state: State, beta: float, noise: Noise) -> State:
        replicas = Replicas(self._lattice, replicated(self._lattice, state, self._size))
        if self._opening:
            self._opening(replicas, beta, noise)
        return replicas.state()

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        replicas = Replicas(self._lattice, state)
        for index, move in enumerate(self._moves):
            move(replicas, beta, noise.at("tempered", index))
        return replicas.state(), replicas.statistics()


class Rungs:
    """The two moves of a ladder that has an action and a transition for each rung."""

    def __init__(
        self, lattice: Lattice, actions: Sequence[Action], transitions: Sequence[Transition]
    ) -> None:
        self._lattice, self._actions, self._transitions = lattice, actions, transitions

    def update(self, replicas: Replicas, beta: float, noise: Noise) -> list[Statistics]:
        return [
            replicas.update([rung], transition, beta, noise.at(rung))
            for rung, transition in enumerate(self._transitions)
        ]

    def swap(self, replicas: Replicas, beta: float, noise: Noise) -> None:
        def actions(rungs: np.ndarray) -> np.ndarray:
            values = np.empty(rungs.shape)
            for rung, action in enumerate(self._actions):
                x = to_batch(self._lattice, replicas.fields[rungs == rung][:, None])
                values[rungs == rung] = self._lattice.ops.to_numpy(action.value(x))
            return beta * values

        rngs = noise.per_chain("swap", len(replicas.rungs))
        for _parity in range(2):
            replicas.swap(actions, rngs)
