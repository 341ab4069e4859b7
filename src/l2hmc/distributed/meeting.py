"""A time limit on waiting for the other ranks. The engines would wait for hours, or for ever."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from l2hmc.launch import Launch

_PATIENCE_SECONDS = 20


@contextmanager
def time_limited(launch: Launch, seconds: float) -> Iterator[None]:
    """Says what this rank waits for, and at the limit ends the process, which no error could."""
    met = threading.Event()
    waiting = f"rank {launch.rank} of the {launch.size} that {launch.launcher} announces"
    mend = (
        "Each of them must run this command. In the shell of an interactive job, start it with "
        "srun or mpiexec, or unset the launcher's variables to run alone"
    )

    def watch() -> None:
        if seconds > _PATIENCE_SECONDS and not met.wait(_PATIENCE_SECONDS):
            print(f"l2hmc: {waiting} is waiting for the others. {mend}.", file=sys.stderr)
        if not met.wait(seconds - _PATIENCE_SECONDS * (seconds > _PATIENCE_SECONDS)):
            gave_up = f"gave up waiting for the others after rank_timeout={seconds:g} seconds"
            print(f"l2hmc: {waiting} {gave_up}. {mend}.", file=sys.stderr, flush=True)
            os._exit(1)

    if launch.size > 1:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        met.set()
