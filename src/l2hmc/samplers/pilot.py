"""Chains that a sampler is tuned on, and that are then thrown away."""

import time
from typing import NamedTuple

import numpy as np

from l2hmc.distributed.ranks import Ranks
from l2hmc.observables.measurer import Measurer, Values
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import Context, State, Statistics, Transition
from l2hmc.samplers.starts import SETTLING_STEPS, Starts


class Tuning(NamedTuple):
    """What tuning needs of a run."""

    seconds: float
    starts: Starts
    measurer: Measurer
    flow_every: int
    noise: Noise
    ranks: Ranks


class Pilot:
    """This rank's chains, which go on from trial to trial.

    They start close to equilibrium. If that needs work, `settling` does it, or else trajectories.
    """

    def __init__(
        self, tuning: Tuning, context: Context, settling: Transition | None = None
    ) -> None:
        self._measurer, self._context, self.nchains = tuning.measurer, context, context.nchains
        self._noise, own = tuning.noise.shared(tuning.ranks.share(context.nchains))
        start = tuning.starts.links if settling else tuning.starts.settled
        self._state, self._steps = State(start(context.beta, own, self._noise), {}), 0
        for _ in range(SETTLING_STEPS if tuning.starts.need_settling else 1):
            if settling:
                self.step(settling)
        self.measure()  # compiles it before any trial is timed

    def step(self, transition: Transition) -> Statistics:
        self._context.check_signals()
        self._steps += 1
        noise = self._noise.at(self._steps)
        self._state, statistics = transition.step(self._state, self._context.beta, noise)
        return statistics

    def timed(self, transition: Transition) -> float:
        """Makes a step, and returns its seconds."""
        started = time.perf_counter()
        self.step(transition)
        return time.perf_counter() - started

    def measure(self, flow: bool = True) -> Values:
        return self._measurer.measure(self._state.x, flow)

    def measuring_seconds(self, flow: bool) -> float:
        """The median time of a measurement, over a quarter of a second."""
        times: list[float] = []
        while sum(times) < 0.25 and len(times) < 20:
            started = time.perf_counter()
            self.measure(flow)
            times.append(time.perf_counter() - started)
        return float(np.median(times))


def slow_series(path: list[Values]) -> np.ndarray:
    """The observable that samplers are tuned on, as [measurement, chain].

    It is the flowed energy where there is one: a slow mode that moves even if the charge does not.
    """
    name = "E" if "E" in path[0] else "intQ"
    return np.array([values[name] for values in path], np.float64)
