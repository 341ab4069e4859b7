"""Chains that a sampler is tuned on, and that are then thrown away."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from l2hmc.countdown import Countdown
from l2hmc.distributed.ranks import Ranks
from l2hmc.distributed.signals import abandonable
from l2hmc.lattice.noise import Noise
from l2hmc.observables.measurer import Measurer, Values
from l2hmc.ops import Array
from l2hmc.samplers.protocol import Context, State, Statistics, Transition
from l2hmc.samplers.starts import SETTLING_STEPS, Starts, thermalised

# Updating takes this many times as long as measuring, which leaves that a margin below a fifth.
UPDATING_OVER_MEASURING = 5
_PLANNED_OVER_GIVEN = 2  # the given seconds are those of the main trials


class Tuning(NamedTuple):
    """What tuning needs of a run."""

    seconds: float
    starts: Starts
    measurer: Measurer
    flow_every: int
    flow_time: float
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
        self._ranks, self._flow_every = tuning.ranks, tuning.flow_every
        self._planned = _PLANNED_OVER_GIVEN * tuning.seconds
        self.noise, self.own_chains = tuning.noise.shared(tuning.ranks.share(context.nchains))
        start = tuning.starts.links if settling else tuning.starts.settled
        x = start(context.beta, self.own_chains, self.noise)
        if settling:
            steps = SETTLING_STEPS if tuning.starts.need_settling else 1
            x = thermalised(x, settling, steps, context.beta, self.noise.at("settle"))
        self._state, self._steps = State(x, {}), 0
        self._countdown = Countdown(f"{context.name}: tuning")
        self.measure()  # compiles it before any trial is timed

    @property
    def links(self) -> Array:
        return self._state.x

    def restart(self, transition: Transition) -> None:
        """Gives the chains the `extra` state of a transition, in place of what they had."""
        noise = self.noise.at("start", self._steps)
        with abandonable():
            self._state = transition.start(State(self.links, {}), self._context.beta, noise)

    def step(self, transition: Transition) -> Statistics:
        self._context.check_signals()
        self._steps += 1
        noise = self.noise.at(self._steps)
        with abandonable():
            self._state, statistics = transition.step(self._state, self._context.beta, noise)
        self._countdown.spend(self._planned)
        return statistics

    def timed(self, transition: Transition) -> float:
        """Makes a step, and returns its seconds."""
        started = time.perf_counter()
        self.step(transition)
        return time.perf_counter() - started

    def measure(self, flow: bool = True) -> Values:
        with abandonable():
            return self._measurer.measure(self._state.x, flow)

    def cost_of_measuring(self) -> float:
        """The seconds of a draw's measurements, on average over the draws between two flows."""
        flowed, unflowed = (self.measuring_seconds(flow) for flow in (True, False))
        seconds = (flowed + (self._flow_every - 1) * unflowed) / self._flow_every
        for observable in self._measurer.occasional:
            with abandonable():
                observable.measure(self.links, self.noise)  # compiles it
                started = time.perf_counter()
                observable.measure(self.links, self.noise)
            seconds += (time.perf_counter() - started) / observable.every
        return seconds

    def measuring_seconds(self, flow: bool) -> float:
        """The median time of a measurement, over a quarter of a second."""
        times: list[float] = []
        while len(times) < 20 and not self._ranks.any(sum(times) >= 0.25):
            started = time.perf_counter()
            self.measure(flow)
            times.append(time.perf_counter() - started)
        return float(np.median(times))

    def enough_repeats(self, draw: Callable[[int], Transition], most: int) -> int:
        """The fewest repeats with which measuring takes under a fifth of the time.

        `draw(n)` is a transition that repeats its work n times.
        """
        ranks, wanted, repeats = self._ranks, UPDATING_OVER_MEASURING * self.cost_of_measuring(), 1
        # A draw has a fixed cost too, so the estimate is repeated with a draw of that length.
        for _ in range(2):
            transition = draw(repeats)
            pace = min(self.timed(transition) for _ in range(3 if repeats == 1 else 1)) / repeats
            repeats = min(math.ceil(ranks.mean(wanted / pace)), most)
            if repeats == 1 or ranks.any(pace > 1):
                break
        return repeats


def slow_series(path: list[Values]) -> np.ndarray:
    """The observable that samplers are tuned on, as [measurement, chain].

    It is the flowed energy where there is one: a slow mode that moves even if the charge does not.
    """
    name = "E" if "E" in path[0] else "intQ"
    return np.array([values[name] for values in path], np.float64)
