"""What an engine must do. Arrays are flat NumPy ones: next to a trajectory, they are small."""

import os
from typing import NoReturn, Protocol

import numpy as np


class Communicator(Protocol):
    rank: int
    size: int

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Over the ranks, on every rank, in the floating-point type of `values`."""

    def gather(self, data: np.ndarray) -> np.ndarray | None:
        """Bytes of one length from each rank, as [rank, byte] on rank 0."""

    def abort(self, status: int) -> NoReturn:
        """Ends this rank without waiting for the others, which its launcher then ends."""
        os._exit(status)


class Alone(Communicator):
    rank, size = 0, 1

    def sum(self, values: np.ndarray) -> np.ndarray:
        return values

    def gather(self, data: np.ndarray) -> np.ndarray:
        return data[None]
