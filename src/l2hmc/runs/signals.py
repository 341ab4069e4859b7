"""Signals wait for the end of a step, so that the checkpoint is consistent."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import Interrupted

# Schedulers send the last two ahead of a time limit.
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@contextmanager
def deferred_signals(ranks: Ranks) -> Iterator[Callable[[], None]]:
    """Yields a check that raises once any rank has had a signal. A second Ctrl-C does not wait."""
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1 and ranks.size == 1:  # launchers repeat the first
            raise Interrupted(number)

    def check() -> None:
        # By default torchrun dies of SIGUSR1 and SIGUSR2, and tells its ranks nothing.
        if ranks.has_lost_torchrun():
            received.append(signal.SIGTERM)
        if ranks.any(bool(received)):
            counts = ranks.sum([number in received for number in _STOPS])
            raise Interrupted(_STOPS[counts.nonzero()[0][-1]])

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in _STOPS if on_main_thread}
    try:
        yield check
        check()
    except Interrupted as stop:
        # The run is saved, so a handler such as submitit's may now requeue it.
        handler = previous.get(signal.Signals(stop.signal_number))
        if stop.signal_number in _STOPS[2:] and callable(handler):
            handler(stop.signal_number, None)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
