"""Lines in the log on how far a long piece of work has come."""

import logging
import time
from collections.abc import Iterator

_log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10.0


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Countdown:
    """It is silent on work that ends quickly. `done` parts were finished earlier."""

    def __init__(self, label: str, done: int = 0) -> None:
        self._label, self._first = label, done
        self._started = self._said = time.monotonic()

    def is_due(self) -> bool:
        """Whether it is time for another line, which is then taken as written."""
        if due := (now := time.monotonic()) >= self._said + SECONDS_BETWEEN_LINES:
            self._said = now
        return due

    def time_left(self, done: int, total: int) -> str:
        pace = (time.monotonic() - self._started) / max(done - self._first, 1)
        return f"{duration(pace * (total - done))} left"

    def reach(self, done: int, total: int) -> None:
        if self.is_due():
            _log.info("%s %d/%d, %s", self._label, done, total, self.time_left(done, total))

    def spend(self, planned: float) -> None:
        """For work that is planned in seconds."""
        if self.is_due():
            spent = time.monotonic() - self._started
            left = f"about {duration(planned - spent)} left" if spent < planned else "over its plan"
            _log.info("%s for %s, %s", self._label, duration(spent), left)


def counted_down(label: str, total: int) -> Iterator[int]:
    """`range(total)`, with its progress in the log."""
    countdown = Countdown(label)
    for index in range(total):
        yield index
        countdown.reach(index + 1, total)
