"""What a configuration will take: steps against a budget, and time and memory from a trial."""

import math
import resource
import sys
import time
from collections.abc import Iterator

import numpy as np
import psutil

from l2hmc.configs.schema import Config
from l2hmc.observables.measurer import Measurer
from l2hmc.runs.registry import Samplers
from l2hmc.runs.stages import Sampling, Stage, training_stage
from l2hmc.samplers.chains import Chains

_TRIAL_SECONDS = 3.0
_MIN_JUMPS = 10
# Checkpoints take a share of the time; the closing analysis and the plots take a fixed amount.
_SAVING_FACTOR, _CLOSING_SECONDS, _CLOSING_GB = 1.05, 5.0, 0.1


def budget_lines(config: Config, budget: int | None) -> Iterator[str]:
    steps, taken, batch = config.steps, config.steps.training, config.global_batch
    parts = config.gradient_accumulation_steps
    ranks = f" x {config.ranks} ranks" if config.ranks else ""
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
        ("steps.nepoch", steps.nepoch, budget, taken // steps.nepoch, ""),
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


def _trial(stage: Stage, measurer: Measurer) -> tuple[float, np.ndarray]:
    """The stage's predicted seconds, and the charges [draw, chain] that its trial saw."""
    started = time.perf_counter()
    chains = Chains.at(stage.start(), measurer)
    stage.warm_up(chains)
    ready, done, charges = time.perf_counter(), 0, []
    while done < stage.total and (done < 3 or time.perf_counter() < ready + _TRIAL_SECONDS):
        chains, row = stage.step(chains, done)
        done += 1
        charges += [row["intQ"]] if row and np.isfinite(row["intQ"]).all() else []
    a_step = (time.perf_counter() - ready) / done
    return ready - started + _SAVING_FACTOR * a_step * stage.total, np.array(charges, float)


def _trajectories(charges: np.ndarray, every: int, error: float) -> str:
    """The draws that give Q^2 this error, if 2 tau_int = 4 var / <jump^2> - 1."""
    jumps = np.diff(charges**2, axis=0)
    if np.count_nonzero(jumps) < _MIN_JUMPS:
        return "unknown, for the trial saw Q change too seldom"
    variance = np.var(charges**2)
    spacing = max(4 * variance / np.mean(jumps**2) - 1, 1)
    needed = math.ceil(every * spacing * variance / error**2 / charges.shape[1])
    return f"steps.test of about {float(f'{needed:.2g}'):.0f}"


def prediction_lines(samplers: Samplers, ranks: int, target_error: float) -> Iterator[str]:
    """Compiles and tunes one rank's share as the run would, and times each stage briefly."""
    simulation, config = samplers.simulation, samplers.simulation.config
    pooled_error = target_error * math.sqrt(ranks)  # what one rank must reach
    total = time.time() - psutil.Process().create_time() + _CLOSING_SECONDS
    goal = f"for an error of {target_error:g} on Q^2"

    if config.trains:
        seconds, _ = _trial(training_stage(simulation), simulation.measurer)
        total += seconds
        yield f"train: {seconds:.0f} s" + ", or less if it converges" * (
            config.network.kind == "bias"
        )
    for name in config.measured():
        started, notes = time.perf_counter(), dict[str, int]()
        stage = Sampling(samplers, name, config, notes)
        caveat = "; that is after a few steps of training, and should fall" * bool(
            notes.get("updates")
        )
        stage.first_timed = min(stage.first_timed, stage.settling)
        tuning = time.perf_counter() - started
        seconds, charges = _trial(stage, simulation.measurer)
        total += tuning + seconds
        needed = _trajectories(charges, config.flow.every, pooled_error)
        yield f"{name}: {tuning + seconds:.0f} s; {goal}: {needed}{caveat}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    yield f"predicted: {total:.0f} s and {peak / 1e9 + _CLOSING_GB:.2f} GB"
