"""What an engine must do, on NumPy arrays. `exchange` and `group` serve only `split`."""

import os
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.split import Message

_NO_SPLIT = "split needs backend=mpi or DDP"


class Communicator(Protocol):
    rank: int
    size: int

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Over the ranks, on every rank, in the floating-point type of `values`."""

    def gather(self, data: np.ndarray) -> np.ndarray | None:
        """Bytes of one length from each rank, as [rank, byte] on rank 0."""

    def exchange(self, sends: Sequence[Message], receives: Sequence[Message]) -> Callable[[], None]:
        """As `Messenger.exchange`."""
        raise ConfigError(_NO_SPLIT)

    def group(self, size: int) -> "Communicator":
        """This rank's own, when all are parted into groups of this many neighbours."""
        raise ConfigError(_NO_SPLIT)

    def abort(self, status: int) -> NoReturn:
        """Ends this rank without waiting for the others, which its launcher then ends."""
        os._exit(status)


class Alone(Communicator):
    rank, size = 0, 1

    def sum(self, values: np.ndarray) -> np.ndarray:
        return values

    def gather(self, data: np.ndarray) -> np.ndarray:
        return data[None]
