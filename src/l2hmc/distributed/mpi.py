"""MPI, through mpi4py."""

from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from l2hmc.distributed.protocol import Communicator


def _add_halves(incoming: Any, total: Any, _type: Any) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        np.frombuffer(total, np.float16)[:] += np.frombuffer(incoming, np.float16)


class Engine(Communicator):
    def __init__(self, *_settings: Any) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        self._add_halves = MPI.Op.Create(_add_halves, commute=True)  # MPI has no float16

    def sum(self, values: np.ndarray) -> np.ndarray:
        total = values.copy()
        if values.dtype == np.float16:
            self._world.Allreduce(MPI.IN_PLACE, total.view(np.uint16), self._add_halves)
        else:
            self._world.Allreduce(MPI.IN_PLACE, total)
        return total

    def gather(self, data: np.ndarray) -> np.ndarray | None:
        everyone = None if self.rank else np.empty((self.size, len(data)), np.uint8)
        self._world.Gather(data, everyone)
        return everyone

    def abort(self, status: int) -> NoReturn:
        self._world.Abort(status)
