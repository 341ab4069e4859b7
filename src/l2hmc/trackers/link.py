"""The run's end of a tracker. No call here blocks for long, and none raises."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

_log = logging.getLogger(__name__)

_MAX_BACKLOG = 10_000  # messages


class Link:
    def __init__(self, module: str, folder: Path, config: Mapping[str, Any]) -> None:
        self._name, self._log_file = folder.name, folder.with_suffix(".log")
        self._grace, self._given_up = config["tracker_timeout"], False
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._process: subprocess.Popen[bytes] | None = None
        worker = ["-P", "-m", "l2hmc.trackers.worker", module, str(folder), str(2 * self._grace)]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with self._log_file.open("ab") as log:
                self._process = subprocess.Popen(
                    [sys.executable, *worker],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for the run, which then closes this
                )
        except OSError as error:
            self._give_up(f"could not start ({error})")
            return
        self._queue.put(config)
        threading.Thread(target=self._feed, args=(self._process.stdin,), daemon=True).start()

    def _feed(self, pipe: Any) -> None:
        with suppress(OSError), pipe:
            while (message := self._queue.get()) is not None:
                pipe.write(json.dumps(message).encode() + b"\n")
                pipe.flush()

    def _give_up(self, reason: str) -> None:
        if not self._given_up:
            _log.warning(
                "%s %s. The run is not affected; see %s", self._name, reason, self._log_file
            )
        self._given_up = True

    def _check(self) -> None:
        if self._process and self._process.poll() and not self._given_up:
            said = [""]
            with suppress(OSError):
                said += self._log_file.read_text(errors="replace").strip().splitlines()
            self._give_up(f"failed ({said[-1][:200]})")

    def send(self, method: str, *arguments: Any) -> None:
        self._check()
        if self._queue.qsize() > _MAX_BACKLOG:
            self._give_up("has stalled")
        if not self._given_up:
            self._queue.put([method, *arguments])

    def end_input(self) -> None:
        self._queue.put(None)
        self._deadline = time.monotonic() + self._grace

    def wait(self) -> None:
        if not self._process:
            return
        try:
            self._process.wait(0 if self._given_up else max(self._deadline - time.monotonic(), 0))
            self._check()
        except subprocess.TimeoutExpired:
            self._give_up(f"did not finish within tracker_timeout={self._grace:g} s")
        finally:
            if self._process.poll() is None:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
