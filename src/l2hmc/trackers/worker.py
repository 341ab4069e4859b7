"""A tracker's process: `worker MODULE FOLDER GRACE`, with one JSON call on each line of input."""

import json
import os
import select
import signal
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

from l2hmc.trackers.protocol import Tracker


def _outlive_the_run_by(seconds: float) -> None:
    """A run that was killed cannot stop a tracker that hangs, so the tracker stops itself."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    time.sleep(seconds)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(module: str, folder: str, grace: str) -> None:
    os.nice(10)
    threading.Thread(target=_outlive_the_run_by, args=(float(grace),), daemon=True).start()
    tracker: Tracker = import_module(module).Client(Path(folder), json.loads(sys.stdin.readline()))
    try:
        for line in sys.stdin:
            if line.endswith("\n"):  # a kill may cut the last one
                method, *arguments = json.loads(line)
                getattr(tracker, method)(*arguments)
    finally:
        tracker.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
