"""Horovod, through the bindings of the run's framework."""

import os
from importlib import import_module

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.distributed.protocol import Communicator
from l2hmc.launch import Launch

# The module of each framework, and its function that makes a tensor.
_BINDINGS = {"pytorch": ("torch", "tensor"), "tensorflow": ("tensorflow", "constant")}


class Engine(Communicator):
    def __init__(self, _launch: Launch, config: Config, threads: int) -> None:
        # The first message starts TensorFlow, which fixes its threads.
        for pool in ("INTRAOP", "INTEROP"):
            os.environ.setdefault(f"TF_NUM_{pool}_THREADS", str(threads))
        module, maker = _BINDINGS[config.framework]
        self._tensor = getattr(import_module(module), maker)
        self._horovod = import_module(f"horovod.{module}")
        self._horovod.init()
        self.rank, self.size = self._horovod.rank(), self._horovod.size()

    def sum(self, values: np.ndarray) -> np.ndarray:
        name = f"sum-{values.dtype}-{values.size}"  # a name seen before needs no negotiation
        return self._horovod.allreduce(
            self._tensor(values), name=name, op=self._horovod.Sum
        ).numpy()

    def gather(self, data: np.ndarray) -> np.ndarray | None:
        name = f"gather-{data.size}"
        everyone = self._horovod.allgather(self._tensor(data[None]), name=name)  # it has no gather
        return None if self.rank else everyone.numpy()
