"""Markov chains, with the latest values of their observables."""

from typing import NamedTuple

from l2hmc.observables.measurer import Measurer, Values
from l2hmc.samplers.protocol import State


class Chains(NamedTuple):
    state: State
    latest: Values  # those that need the flow are from the last draw that was flowed

    @staticmethod
    def at(state: State, measurer: Measurer) -> "Chains":
        return Chains(state, measurer.measure(state.x))

    def moved_to(self, state: State, measurer: Measurer, flow: bool) -> tuple["Chains", Values]:
        """The chains at their next state, and its measurements as a row of the history."""
        latest, row = measurer.advance(self.latest, state.x, flow)
        return Chains(state, latest), row
