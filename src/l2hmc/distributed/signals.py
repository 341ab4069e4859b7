"""Signals wait for the end of a step, so that the checkpoint is consistent.

A step that changes nothing in place is abandoned instead, if it takes long.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import Abandoned, Interrupted

# Schedulers send the last two ahead of a time limit.
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SECONDS_TO_FINISH = 1.0


class _Watch:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.received = ranks, list[int]()
        self.may_abandon = self._reminding = False
        self.timer: threading.Thread | None = None
        self.ended = threading.Event()

    def handle(self, number: int, _frame: object) -> None:
        reminded, self._reminding = self._reminding, False
        self.received += [number] * (not reminded)
        if self.may_abandon and reminded:
            self.may_abandon = False
            raise Abandoned(number)
        twice = self.received.count(signal.SIGINT) > 1 and not reminded
        if twice and self.ranks.is_alone:  # launchers repeat the first
            raise Interrupted(number)
        if not self.timer:
            self.timer = threading.Thread(target=self._remind, args=[number])
            self.timer.start()

    def _remind(self, number: int) -> None:
        """Only a signal's handler can raise an error in the main thread."""
        while not self.ended.wait(_SECONDS_TO_FINISH):
            if self.may_abandon:
                self._reminding = True
                signal.pthread_kill(threading.main_thread().ident or 0, number)

    def common_signal(self) -> int:
        counts = self.ranks.count([number in self.received for number in _STOPS])
        return _STOPS[counts.nonzero()[0][-1]]

    def check(self) -> None:
        # By default torchrun dies of SIGUSR1 and SIGUSR2, and tells its ranks nothing.
        if self.ranks.has_lost_torchrun():
            self.received.append(signal.SIGTERM)
        if self.ranks.any(bool(self.received)):
            raise Interrupted(self.common_signal())


_watch = ContextVar[_Watch | None]("watch", default=None)


@contextmanager
def deferred_signals(ranks: Ranks) -> Iterator[Callable[[], None]]:
    """Yields a check that raises once any rank has had a signal. A second Ctrl-C does not wait."""
    watch, on_main_thread = _Watch(ranks), threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, watch.handle) for number in _STOPS if on_main_thread}
    outer = _watch.set(watch)
    try:
        try:
            yield watch.check
            watch.check()
        finally:
            watch.ended.set()
            if watch.timer:
                watch.timer.join()
    except Interrupted as stop:
        # The run is saved, so a handler such as submitit's may now requeue it.
        handler = previous.get(signal.Signals(stop.signal_number))
        if stop.signal_number in _STOPS[2:] and callable(handler):
            handler(stop.signal_number, None)
        raise
    finally:
        _watch.reset(outer)
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def abandonable() -> Iterator[None]:
    """Work that all ranks do without messages, and that changes nothing in place.

    If it goes on for a second after a signal, all ranks raise `Abandoned`. Ranks that share a
    lattice send messages in all their work, and so finish it.
    """
    watch = _watch.get()
    if watch is None or watch.may_abandon or watch.ranks.split > 1:
        yield
        return
    abandoned = False
    try:
        watch.may_abandon = True
        yield
        watch.may_abandon = False
    except Abandoned:
        abandoned = True
    finally:
        watch.may_abandon = False
    if watch.ranks.any(abandoned):
        raise Abandoned(watch.common_signal())
