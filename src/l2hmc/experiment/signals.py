"""Ctrl-C and SIGTERM wait for the end of a step, so that the checkpoint is consistent."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from l2hmc.errors import Interrupted


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yields a check that raises once a signal has come. A second Ctrl-C does not wait."""
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise Interrupted(number)

    def check() -> None:
        if received:
            raise Interrupted(received[0])

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield check
        check()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
