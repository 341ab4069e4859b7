"""`profile=true`: where the time of a stage's steps goes."""

import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from l2hmc.storage.files import explained

_log = logging.getLogger(__name__)

_PROFILED_STEPS = 3
_SHOWN_OPERATIONS = 8

# (folder, work) -> the seconds of each operation. It writes the framework's trace of the work.
Trace = Callable[[Path, Callable[[], None]], dict[str, float]]


def profile(trace: Trace, outdir: Path, rank: int, stage: str, step: Callable[[], None]) -> None:
    """Traces a few calls of `step`, which must change nothing, and logs the slowest operations."""
    folder, times = outdir / "profile" / stage / (f"rank{rank}" if rank else ""), []

    def work() -> None:
        for _ in range(_PROFILED_STEPS):
            started = time.perf_counter()
            step()
            times.append(time.perf_counter() - started)

    with explained("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        seconds = trace(folder, work)
    _log.info("%s: %.3g ms a step, traced in %s", stage, 1e3 * statistics.mean(times), folder)
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:_SHOWN_OPERATIONS]:
        _log.info("  %5.1f%%  %s", 100 * seconds[name] / sum(times), name[:80])
