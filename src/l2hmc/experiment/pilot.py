"""Runs the HMC tuner on chains of its own, which are then thrown away."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from l2hmc.dynamics.hmc import HmcSettings
from l2hmc.dynamics.tuning import Trial, tune
from l2hmc.experiment.chains import Metrics
from l2hmc.experiment.stages import settled_start
from l2hmc.experiment.trainer import Trainer

_log = logging.getLogger(__name__)

_PROBE_SAMPLES = 1024  # chains times trajectories: an acceptance to about 0.01
_MAX_PROBE_TRAJECTORIES = 48
_USUAL_PROBES = 30


def choose_hmc(
    trainer: Trainer,
    beta: float,
    nchains: int,
    check_signals: Callable[[], None],
    stage: str = "hmc",
) -> dict[str, Any]:
    """The fields of `HmcSettings`, and under "tuned" those that the user left open."""
    config = trainer.config
    fixed: dict[str, Any] = {
        "integrator": config.hmc.integrator,
        "eps": config.dynamics.eps_hmc,
        "nleapfrog": config.hmc.nleapfrog,
    }
    if not (tuned := [name for name, value in fixed.items() if value is None]):
        return fixed | {"tuned": []}

    _log.info("%s: tuning %s", stage, ", ".join(tuned))
    extra = trainer.moves(stage, beta)
    stepper, ranks, steps = trainer.stepper, trainer.ranks, 0
    noise, own_chains = trainer.share(trainer.noise.at("tune"), nchains)
    chains = stepper.observe(settled_start(trainer, beta, own_chains, noise))
    probes = min(max(math.ceil(_PROBE_SAMPLES / nchains), 2), _MAX_PROBE_TRAJECTORIES)

    # With the step size given there are only three probes, and they need not depend on the clock.
    probe_seconds = math.inf if fixed["eps"] else config.hmc.tune_seconds / _USUAL_PROBES

    seen: list[np.ndarray] = []

    def pilot(settings: HmcSettings, seconds: float) -> Trial:
        """Only a timed trial follows the slow observable, flowing as often as the run will."""
        nonlocal chains, steps
        check_signals()
        propose, accepted = stepper.hmc(settings), []
        block = config.flow.every if seconds else 1
        chains = stepper.observe(chains.x) if seconds else chains
        path, times = [chains.observed], list[float]()
        fewest, most = (2, math.inf) if seconds else (1, probes)
        deadline = time.perf_counter() + (seconds or probe_seconds)
        while len(times) < fewest or (len(times) < most and time.perf_counter() < deadline):
            started = time.perf_counter()
            for left in reversed(range(block)):
                steps, flow = steps + 1, bool(seconds) and not left
                chains, metrics = stepper.step(
                    propose, chains, beta, noise.at(steps), flow, extra if seconds else ()
                )
                accepted.append(metrics["acc"])
            times.append(time.perf_counter() - started)
            path.append(chains.observed)
        movement, moves = _movement(path, seen) if seconds else (0.0, 0)
        # The median, so that a compilation or a busy moment does not count.
        pooled = ranks.sum([np.mean(accepted), movement, np.median(times), moves]).tolist()
        acceptance, movement, pace = (total / ranks.size for total in pooled[:3])
        trial = Trial(acceptance, movement, round(pooled[3]), pace)  # so all ranks choose alike
        _log.debug("hmc: %s gave %s", settings, trial)
        return trial

    first_step = 0.3 * trainer.lattice.stable_step(beta)
    return tune(pilot, first_step, config.hmc.tune_seconds, **fixed)._asdict() | {"tuned": tuned}


def _movement(path: list[Metrics], seen: list[np.ndarray]) -> tuple[float, int]:
    """Effective samples a draw, if the autocorrelations fall exponentially; and their basis.

    This is of the flowed energy where there is one: it is a slow mode that moves even where a
    pilot sees no change of the charge. `seen` pools the trials for its variance.
    """
    name = "E" if "E" in path[0] else "intQ"
    series = np.array([observed[name] for observed in path], np.float64)
    seen.append(series.ravel())
    jumps, variance = np.diff(series, axis=0), np.concatenate(seen).var()
    squared = float(np.mean(jumps**2))
    if not squared:
        return 0.0, 0
    return squared / max(4 * variance - squared, squared), int(np.count_nonzero(jumps))
