"""MPI, through mpi4py."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from l2hmc.distributed.protocol import Communicator
from l2hmc.kernels.cpu.split import Message


def _add_halves(incoming: Any, total: Any, _type: Any) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        np.frombuffer(total, np.float16)[:] += np.frombuffer(incoming, np.float16)


class Engine(Communicator):
    def __init__(self, *_settings: Any, world: MPI.Comm = MPI.COMM_WORLD) -> None:
        self._world = world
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

    def exchange(self, sends: Sequence[Message], receives: Sequence[Message]) -> Callable[[], None]:
        requests = [self._world.Irecv(array, rank) for rank, array in receives]
        requests += [self._world.Isend(array, rank) for rank, array in sends]
        return partial(MPI.Request.Waitall, requests)  # type: ignore[return-value]

    def group(self, size: int) -> "Engine":
        return Engine(world=self._world.Split(self.rank // size))

    def abort(self, status: int) -> NoReturn:
        self._world.Abort(status)
