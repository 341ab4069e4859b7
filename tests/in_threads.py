"""Ranks that share a lattice, as threads of one process."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from queue import Queue


class Messenger:
    def __init__(self, queues, rank, size):
        self._queues, self.rank, self.size = queues, rank, size

    def exchange(self, sends, receives):
        """A ghost is NaN until it is waited for, so a row that reads it too early shows."""
        for rank, array in sends:
            self._queues[self.rank, rank].put(array.copy())
        for _, array in receives:
            array[...] = float("nan")

        def wait():
            for rank, array in receives:
                array[...] = self._queues[rank, self.rank].get(timeout=120).reshape(array.shape)

        return wait

    def sum(self, values):
        parts = [(rank, values.copy()) for rank in range(self.size)]
        self.exchange([(rank, values) for rank in range(self.size)], parts)()
        return sum(part for _, part in parts)


def on_ranks(size, work):
    """What `work(messenger)` returns on each."""
    queues = {pair: Queue() for pair in product(range(size), repeat=2)}
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, [Messenger(queues, rank, size) for rank in range(size)]))
