"""What a configuration will take: steps against a budget, and time and memory from a trial."""

import math
import resource
import sys
import time
from collections.abc import Iterator

import numpy as np

from l2hmc.build.registry import built_in
from l2hmc.build.samplers import Samplers
from l2hmc.configs.schema.config import Config
from l2hmc.observables.measurer import Measurer
from l2hmc.runs.interleaved_timing import Measured, expected_seconds
from l2hmc.runs.sampling import Sampling
from l2hmc.runs.stage import Stage
from l2hmc.runs.training import TrainingStage
from l2hmc.samplers.chains import Chains
from l2hmc.storage.notes import StageNotes

_TRIAL_SECONDS = 3.0
_MIN_JUMPS = 10
# Checkpoints take a share of the time; the closing analysis and the plots take a fixed amount.
_SAVING_FACTOR, _CLOSING_SECONDS, _CLOSING_GB = 1.05, 5.0, 0.1


def budget_lines(config: Config, budget: int | None) -> Iterator[str]:
    steps, taken, batch = config.steps, config.steps.training, config.global_batch
    parts = config.gradient_accumulation_steps
    ranks = (
        f" x {config.rank_groups} {'groups of ' * (config.split > 1)}ranks" if config.ranks else ""
    )
    yield f"global batch: {batch} chains ({config.dynamics.nchains} x {parts} micro-batches{ranks})"
    yield f"optimizer steps: {taken}"
    if budget is None:
        return
    if taken == budget:
        yield f"That meets the budget of {budget}."
        return
    verb = "falls short of" if taken < budget else "overruns"
    yield f"That {verb} the budget of {budget} by {abs(taken - budget)}. To balance it, one of:"
    extra = steps.extend_last_era - 1
    # Chains and accumulation change no step count: they balance the trajectories trained on.
    same_work = f" (in {taken} steps, the {budget * batch} trajectories of the budget)"
    for key, now, top, bottom, note in [
        ("steps.nera", steps.nera, budget - extra * steps.nepoch, steps.nepoch, ""),
        ("steps.nepoch", steps.nepoch, budget, taken // max(steps.nepoch, 1), ""),
        (
            "dynamics.nchains",
            config.dynamics.nchains,
            budget * config.dynamics.nchains,
            taken,
            same_work,
        ),
        ("gradient_accumulation_steps", parts, budget * parts, taken, same_work),
    ]:
        if bottom and top > 0 and top % bottom == 0:
            yield f"  {key}={top // bottom} ({top // bottom - now:+d}){note}"
        else:
            yield f"  {key}: no whole number does"


class _Trial:
    """Runs the first steps of each part of a stage, and extrapolates their time."""

    def __init__(self, stage: Stage, measurer: Measurer) -> None:
        self._stage, self._chains = stage, Chains.at(stage.start(), measurer)
        stage.warm_up(self._chains)
        self.charges: list[np.ndarray] = []  # of each recorded draw
        self.spent = 0.0  # on steps

    def pace(self, first: int, stop: int, share: float = 1.0, period: int = 1) -> float:
        """The seconds for a step from `first` on. The cost repeats after `period` steps."""
        started, index = time.perf_counter(), first
        while index < min(stop, self._stage.total):
            self._chains, row = self._stage.step(self._chains, index)
            self.charges += [row["intQ"]] if row and np.isfinite(row["intQ"]).all() else []
            index += 1
            timed_out = time.perf_counter() > started + share * _TRIAL_SECONDS
            if timed_out and (index - first) % period == 0:
                break
        self.spent += (elapsed := time.perf_counter() - started)
        return _SAVING_FACTOR * elapsed / max(index - first, 1)


def _doubts(config: Config) -> Iterator[str]:
    """Why the time of this run cannot be known to 30% beforehand."""
    if config.steps.adaptive and config.group.abelian and config.measured():
        yield "each sampler draws until its tau_int is known (give steps.test to fix the number)"
    for sampler in built_in(config).values():
        yield from sampler.doubts(config)


def _tuned_on_the_clock(config: Config) -> list[str]:
    """The open keys that set the length of a draw from a short timing of the measurements."""
    measured = [sampler for name, sampler in built_in(config).items() if name in config.measured()]
    keys = [sampler.keys[sampler.draw_length] for sampler in measured if sampler.draw_length]
    return [key for key in keys if not config[key]]


def _trajectories(charges: np.ndarray, every: int, error: float) -> str:
    """The draws that give Q^2 this error, if 2 tau_int = 4 var / <jump^2> - 1."""
    jumps = np.diff(charges**2, axis=0)
    if np.count_nonzero(jumps) < _MIN_JUMPS:
        return "unknown, for the trial saw Q change too seldom"
    variance = np.var(charges**2)
    spacing = max(4 * variance / np.mean(jumps**2) - 1, 1)
    needed = math.ceil(every * spacing * variance / error**2 / charges.shape[1])
    return f"steps.test of about {float(f'{needed:.2g}'):.0f}"


def prediction_lines(
    samplers: Samplers, ranks: int, target_error: float, set_up: float
) -> Iterator[str]:
    """Compiles and tunes one rank's share as the run would, and times each stage briefly.

    `set_up` is the time that it took to build the experiment.
    """
    simulation, config = samplers.simulation, samplers.simulation.config
    pooled_error = target_error * math.sqrt(ranks)  # what one rank must reach
    total, measured, every = set_up + _CLOSING_SECONDS, Measured(), config.flow.every
    goal = f"for an error of {target_error:g} on Q^2"

    if config.trains:
        started, training = time.perf_counter(), TrainingStage(simulation)
        trial = _Trial(training, simulation.measurer)
        seconds = time.perf_counter() - started
        trial.pace(0, 1)  # the first step may set the optimizer up, or do other work once
        seconds += trial.spent + trial.pace(1, training.total) * (training.total - 1)
        total += seconds
        converges = ", or less if it converges" * simulation.learned_class.ends_early
        yield f"train: {seconds:.0f} s{converges}"
    for name in config.measured():
        started, notes = time.perf_counter(), StageNotes()
        stage = Sampling(samplers, name, config, notes)
        trial = _Trial(stage, simulation.measurer)
        settling = stage.settling
        first = stage.first_timed
        seconds = time.perf_counter() - started + trial.pace(0, settling) * settling
        seconds += trial.pace(settling, first, share=0.2) * (first - settling)
        pace = trial.pace(first, sys.maxsize, period=config.measuring_period)
        measured[name] = (stage.total - first, pace * (stage.total - first))
        seconds += measured[name][1]
        total += seconds
        needed = _trajectories(np.array(trial.charges, float), every, pooled_error)
        caveat = "; that is after a few steps of training, and should fall"
        yield f"{name}: {seconds:.0f} s; {goal}: {needed}{caveat * bool(notes.get('updates'))}"
    total += expected_seconds(measured, config.measuring_period)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    yield f"predicted: {total:.0f} s and {peak / 1e9 + _CLOSING_GB:.2f} GB"
    if doubts := "; and ".join(_doubts(config)):
        yield f"The time is rough, and may be off by a factor of 2 or more, because {doubts}."
    elif open_keys := _tuned_on_the_clock(config):
        yield (
            f"The time may be off by 50%, because {' and '.join(open_keys)} will be tuned on the "
            "clock. With a value given, it is usually right within 30%."
        )
    else:
        yield "The time is usually right within 30%, if the machine stays as busy as it is now."
