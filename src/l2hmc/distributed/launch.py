"""Which launcher started this process, as its environment tells."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from l2hmc.errors import ConfigError


class Launch(NamedTuple):
    launcher: str | None = None
    size: int = 1
    rank: int = 0
    local_size: int = 1  # the ranks on this machine
    local_rank: int = 0

    @property
    def one_machine(self) -> bool:
        return self.local_size == self.size


# The variables of `Launch`'s numbers. A launcher that may run inside another comes before it.
_VARIABLES = {
    "torchrun": "WORLD_SIZE RANK LOCAL_WORLD_SIZE LOCAL_RANK",
    "horovodrun": "HOROVOD_SIZE HOROVOD_RANK HOROVOD_LOCAL_SIZE HOROVOD_LOCAL_RANK",
    "Open MPI": "OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_SIZE "
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPICH": "PMI_SIZE PMI_RANK MPI_LOCALNRANKS MPI_LOCALRANKID",
    "submitit": "SUBMITIT_LOCAL_NTASKS SUBMITIT_LOCAL_GLOBALID SUBMITIT_LOCAL_NTASKS "
    "SUBMITIT_LOCAL_LOCALID",
    # Not SLURM_NTASKS: a batch script has that too, and is one process.
    "Slurm": "SLURM_STEP_NUM_TASKS SLURM_PROCID SLURM_STEP_TASKS_PER_NODE SLURM_LOCALID",
}


def detect(environment: Mapping[str, str] = os.environ) -> Launch:
    found = [
        _read(launcher, names.split(), environment)
        for launcher, names in _VARIABLES.items()
        if all(environment.get(name) for name in names.split()[:2])
    ]
    # srun sets MPICH's first two variables too, but only its own say who shares a machine.
    if "MPI_LOCALRANKID" not in environment:
        found.sort(key=lambda launch: launch.launcher == "MPICH")
    return next((launch for launch in found if launch.size > 1), found[0] if found else Launch())


def _read(launcher: str, names: list[str], environment: Mapping[str, str]) -> Launch:
    # Slurm writes the tasks of each node as in 4(x2),3.
    texts = [environment.get(name) or default for name, default in zip(names, "1010", strict=True)]
    found = [re.match(r"\s*([0-9]{1,9})\b", text) for text in texts]
    numbers = [int(match[1]) for match in found if match]
    if len(numbers) < 4 or numbers[1] >= numbers[0]:
        shown = ", ".join(f"{name}={text}" for name, text in zip(names, texts, strict=True))
        raise ConfigError(f"{shown} describe no rank of {launcher}: correct or unset them")
    size, rank, local_size, local_rank = numbers
    return Launch(launcher, size, rank, max(local_size, local_rank + 1), local_rank)
