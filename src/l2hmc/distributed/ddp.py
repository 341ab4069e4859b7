"""`torch.distributed`. DeepSpeed runs on the same process group."""

import atexit
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from l2hmc.configs.schema.config import Config
from l2hmc.configs.scripts.environment import EnvConfig
from l2hmc.distributed.protocol import Communicator
from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.split import Message
from l2hmc.launch import Launch

_DEFAULT_PORT = 29500
_LONGEST_WAIT = timedelta(hours=6)  # such as for rank 0's analysis of a long run
_CLEAN_UP_SECONDS = 0.2


def _master(launch: Launch) -> str:
    if address := os.environ.get("MASTER_ADDR"):
        return address
    if launch.one_machine:
        return "127.0.0.1"
    if nodes := os.environ.get("SLURM_STEP_NODELIST"):
        hosts = subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True)
        return hosts.split()[0]
    if (nodes := EnvConfig().nodefile) and (listed := Path(nodes).read_text().split()):
        return listed[0]
    raise ConfigError("on several machines, set MASTER_ADDR to rank 0's host, or use backend=mpi")


def _store(launch: Launch, chosen: int | None, patience: timedelta) -> distributed.Store:
    announced = int(os.environ.get("MASTER_PORT") or _DEFAULT_PORT)
    host, port = _master(launch), chosen or (announced if launch.launcher else 0)
    served = port == announced and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    serving, listener = not (served or launch.rank), None
    if serving and launch.one_machine:  # left alone, the store would listen on every interface
        try:
            server = socket.create_server((host, port))
        except OSError as error:
            raise ConfigError(f"port={port}: {error.strerror}; choose another") from None
        port, listener = server.getsockname()[1], server.detach()
    store = distributed.TCPStore(
        host, port, launch.size, serving, patience, False, master_listen_fd=listener
    )
    return distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)


def _leave() -> None:
    distributed.destroy_process_group()
    # Gloo's threads live on while anything, such as DeepSpeed, holds the group. They need the
    # interpreter to free their last tensors, and abort the process if it is already closing.
    time.sleep(_CLEAN_UP_SECONDS)


class Engine(Communicator):
    _group: distributed.ProcessGroup | None = None  # None: all ranks

    def __init__(self, launch: Launch, config: Config, _threads: int) -> None:
        if not distributed.is_initialized():
            if launch.one_machine and sys.platform == "linux":
                os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
                store=_store(launch, config.port, timedelta(seconds=2 * config.rank_timeout)),
                rank=launch.rank,
                world_size=launch.size,
                timeout=_LONGEST_WAIT,
            )
            atexit.register(_leave)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def sum(self, values: np.ndarray) -> np.ndarray:
        total = torch.tensor(values)
        distributed.all_reduce(total, group=self._group)
        return total.numpy()

    def gather(self, data: np.ndarray) -> np.ndarray | None:
        if self.rank:
            distributed.gather(torch.tensor(data))
            return None
        everyone = torch.empty((self.size, len(data)), dtype=torch.uint8)
        distributed.gather(torch.tensor(data), list(everyone))
        return everyone.numpy()

    def exchange(self, sends: Sequence[Message], receives: Sequence[Message]) -> Callable[[], None]:
        """Gloo matches messages by their tags, so those count the messages between two ranks."""
        requests: list[Any] = []
        for start, messages in ((distributed.irecv, receives), (distributed.isend, sends)):
            tags, peer = Counter[int](), "group_src" if start is distributed.irecv else "group_dst"
            for rank, array in messages:
                tags[rank] += 1
                options: dict[str, Any] = {"group": self._group, "tag": tags[rank], peer: rank}
                requests.append(start(torch.from_numpy(array.view(np.uint8)), **options))

        def wait() -> None:
            for request in requests:
                request.wait()

        return wait

    def group(self, size: int) -> "Engine":
        own = copy(self)
        own._group = distributed.new_subgroups(size, timeout=_LONGEST_WAIT, backend="gloo")[0]
        own.rank, own.size = self.rank % size, size
        return own
