"""Kernel calls that are listed once, and then run on any arrays of the same shapes.

They are for light stencils, whose calls would take longer to list than to run.
"""

from collections.abc import Sequence

import numpy as np

from l2hmc.kernels.cpu.codegen import CALL_WORDS, HEADER_WORDS
from l2hmc.kernels.cpu.runner import call_words, execute
from l2hmc.kernels.stencil import Call

_ROWS_WORTH_A_THREAD = 50_000


def _addresses(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([a.ctypes.data for a in arrays] + [0])


class Program:
    """Runs the calls on each of the `blocks` of chains. Their fields are views of the `arrays`."""

    def __init__(
        self, calls: Sequence[Call], arrays: Sequence[np.ndarray], blocks: int, threads: int
    ) -> None:
        words, strides = call_words(calls)
        starts = _addresses(arrays)
        self._owners = np.full(words.shape, len(arrays))
        for number, a in enumerate(arrays):
            offsets = words[:, HEADER_WORDS:] - starts[number]
            self._owners[:, HEADER_WORDS:][(offsets >= 0) & (offsets < a.nbytes)] = number
        self._words = words - starts[self._owners] + np.arange(blocks)[:, None, None] * strides
        rows = blocks * sum(len(call.pattern.table) for call in calls)
        count = max(1, min(threads, blocks, rows // _ROWS_WORTH_A_THREAD))
        self._shares = [slice(n * blocks // count, (n + 1) * blocks // count) for n in range(count)]

    def run(self, arrays: Sequence[np.ndarray]) -> None:
        words = self._words + _addresses(arrays)[self._owners]
        execute([words[share].reshape(-1, CALL_WORDS) for share in self._shares])
