"""Times short blocks of each sampler in alternation, so that a drift of speed affects all alike."""

import logging
import time
from collections.abc import Callable, Collection
from copy import deepcopy

from l2hmc.build.samplers import Samplers
from l2hmc.runs.progress import RunProgress
from l2hmc.runs.sampling import Sampling
from l2hmc.samplers.chains import Chains

_log = logging.getLogger(__name__)

Measured = dict[str, tuple[int, float]]  # each sampler's draws, and their seconds

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 20
_SHARE_OF_THE_RUN = 0.1
_LONGEST_BLOCK_SECONDS = 0.1


def _rounds(draws: Collection[int], every: int) -> int:
    rounds = min(int(_SHARE_OF_THE_RUN * min(draws, default=0) / every), _MOST_ROUNDS)
    return rounds if len(draws) > 1 and rounds >= _FEWEST_ROUNDS else 0


def _lengths(measured: Measured, rounds: int, every: int) -> dict[str, int]:
    """The draws of each sampler's block."""
    whole = sum(seconds for _, seconds in measured.values())
    block = min(_SHARE_OF_THE_RUN * whole / (rounds * len(measured)), _LONGEST_BLOCK_SECONDS)
    return {
        name: every * max(int(block * draws / seconds / every), 1)
        for name, (draws, seconds) in measured.items()
    }


def expected_seconds(measured: Measured, every: int) -> float:
    """How long the timing will take."""
    if not (rounds := _rounds([draws for draws, _ in measured.values()], every)):
        return 0.0
    lengths = _lengths(measured, rounds, every)
    return sum((1 + rounds * lengths[n]) * time / draws for n, (draws, time) in measured.items())


def time_interleaved(
    samplers: Samplers, run: RunProgress, names: Collection[str], check_signals: Callable[[], None]
) -> None:
    """Notes each finished sampler's seconds for a draw, in each round, as its "turns".

    The draws go on from its last chains, and are thrown away. Runs of under 50 draws get none.
    """
    simulation, config = samplers.simulation, samplers.simulation.config
    finished = {n: s for n, s in run.stages.items() if n in names and s.rows and s.step >= s.total}
    rows, every = {name: stage.rows for name, stage in finished.items()}, config.measuring_period
    rounds = _rounds(rows.values(), every)
    timed = [stage.notes.get("turns_after", {}) for stage in finished.values()]
    if not rounds or all(rows.items() <= t.items() for t in timed):
        return
    _log.info("timing %s in alternation, %d short blocks each", ", ".join(rows), rounds)
    lengths = _lengths({n: (s.rows, s.seconds) for n, s in finished.items()}, rounds, every)
    lengths = run.ranks.broadcast(lengths)

    stages, chains = {}, {}
    for name, progress in finished.items():
        stages[name] = Sampling(samplers, name, config, deepcopy(progress.notes), check_signals)
        chains[name] = Chains.restored(run.chains[name], simulation.lattice, simulation.measurer)
        stages[name].warm_up(chains[name])
    turns: dict[str, list[float]] = {name: [] for name in stages}
    for turn in range(rounds):
        for name, stage in stages.items():
            check_signals()
            first, started = finished[name].step + turn * lengths[name], time.perf_counter()
            for index in range(first, first + lengths[name]):
                chains[name], _ = stage.step(chains[name], index)
            turns[name].append((time.perf_counter() - started) / lengths[name])
    for name, progress in run.stages.items():
        progress.notes.pop("turns", None)
        progress.notes.pop("turns_after", None)
        if name in turns:
            progress.notes["turns"], progress.notes["turns_after"] = turns[name], rows
