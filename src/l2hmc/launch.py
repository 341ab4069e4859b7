"""Which launcher started this process, as its environment tells."""

import os
import re
from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple

from l2hmc.errors import ConfigError


class Launch(NamedTuple):
    launcher: str | None = None
    size: int = 1
    rank: int = 0
    local_size: int = 1  # the ranks on this machine
    local_rank: int = 0
    sharing: int | None = None  # the ranks that run on this one's very cores, once they have met

    @property
    def one_machine(self) -> bool:
        return self.local_size == self.size


# The variables of `Launch`'s numbers. A launcher that may run inside another comes before it.
_VARIABLES = {
    "torchrun": "WORLD_SIZE RANK LOCAL_WORLD_SIZE LOCAL_RANK",
    "horovodrun": "HOROVOD_SIZE HOROVOD_RANK HOROVOD_LOCAL_SIZE HOROVOD_LOCAL_RANK",
    "Open MPI": "OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_SIZE "
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "PALS": "PMI_SIZE PALS_RANKID PALS_LOCAL_SIZE PALS_LOCAL_RANKID",
    "MPICH": "PMI_SIZE PMI_RANK MPI_LOCALNRANKS MPI_LOCALRANKID",
    "submitit": "SUBMITIT_LOCAL_NTASKS SUBMITIT_LOCAL_GLOBALID SUBMITIT_LOCAL_NTASKS "
    "SUBMITIT_LOCAL_LOCALID",
    # Not SLURM_NTASKS: a batch script has that too, and is one process.
    "Slurm": "SLURM_STEP_NUM_TASKS SLURM_PROCID SLURM_STEP_TASKS_PER_NODE SLURM_LOCALID",
}


MPI_LAUNCHERS = ("Open MPI", "PALS", "MPICH")

# Cray's PMI has names of its own for these.
_OTHER_NAMES = {
    "PALS_LOCAL_SIZE": "PMI_LOCAL_SIZE",
    "PALS_LOCAL_RANKID": "PMI_LOCAL_RANK",
    "MPI_LOCALNRANKS": "PMI_LOCAL_SIZE",
    "MPI_LOCALRANKID": "PMI_LOCAL_RANK",
}


def _is_typed_in_sruns_shell(environment: Mapping[str, str]) -> bool:
    """`srun --pty bash` gives one task a shell, which starts each command as a process group."""
    in_terminal = "SLURM_PTY_PORT" in environment and environment.get("SLURM_PROCID") == "0"
    return in_terminal and os.getpgrp() != os.getsid(0)


def _completed(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables under the names of `_VARIABLES`, and without those that describe no launch."""
    found = {
        name: environment[other] for name, other in _OTHER_NAMES.items() if other in environment
    }
    found |= environment
    if _is_typed_in_sruns_shell(environment):
        found.pop("SLURM_STEP_NUM_TASKS", None)
        if "MPI_LOCALRANKID" not in environment:
            found.pop("PMI_SIZE", None)
    if found.get("PALS_RANKID") and not (found.get("PMI_SIZE") or found.get("WORLD_SIZE")):
        try:  # with PMIx, PALS tells the number of ranks to MPI alone
            found["PMI_SIZE"] = str(import_module("mpi4py.MPI").COMM_WORLD.size)
        except (ImportError, RuntimeError):
            raise ConfigError(
                "PALS does not say how many ranks it started: install mpi4py, or set PMI_SIZE"
            ) from None
    return found


def detect(environment: Mapping[str, str] = os.environ) -> Launch:
    is_hydra, environment = "MPI_LOCALRANKID" in environment, _completed(environment)
    found = [
        _read(launcher, names.split(), environment)
        for launcher, names in _VARIABLES.items()
        if all(environment.get(name) for name in names.split()[:2])
    ]
    # srun sets MPICH's first two variables too, but only its own say who shares a machine.
    if not is_hydra:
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
