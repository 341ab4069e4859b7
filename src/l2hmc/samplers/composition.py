"""Transitions made of others. A composition of exact transitions is exact."""

from collections import Counter

from l2hmc.errors import ConfigError
from l2hmc.lattice.noise import Noise
from l2hmc.samplers.protocol import State, Statistics, Transition


class Sequence(Transition):
    """Applies the transitions in order, each with random numbers of its own."""

    def __init__(self, *transitions: Transition) -> None:
        self._steps: list[Transition] = []
        for transition in transitions:
            self._steps += transition._steps if isinstance(transition, Sequence) else [transition]
        self._reports = Counter(name for part in self._steps for name in part.statistics)
        self.statistics = {n: c for part in self._steps for n, c in part.statistics.items()}
        self.force_evals = sum(part.force_evals for part in self._steps)
        self.settles = any(part.settles for part in self._steps)

    def start(self, state: State, beta: float, noise: Noise) -> State:
        for index, transition in enumerate(self._steps):
            state = transition.start(state, beta, noise.at("part", index))
        return state

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        row: Statistics = {}
        for index, transition in enumerate(self._steps):
            state, statistics = transition.step(state, beta, noise.at("part", index))
            for name, value in statistics.items():
                if self._reports[name] > 1 and self.statistics[name].averaged:
                    value = row.get(name, 0.0) + value / self._reports[name]
                row[name] = value
        return state, row

    def parts(self) -> list[Transition]:
        return list(dict.fromkeys(part for step in self._steps for part in step.parts()))


class Repeat(Sequence):
    """Applies one transition a number of times."""

    def __init__(self, transition: Transition, times: int) -> None:
        if times < 0:
            raise ConfigError(f"Repeat needs a count that is not negative, and got {times}")
        super().__init__(*[transition] * times)
