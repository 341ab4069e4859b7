"""The cores and the memory that this process may use, which a scheduler's cgroup may limit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups and of all above them, in version 1 and version 2."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = _HIERARCHY / (controllers and controller), Path(path.lstrip("/"))
                yield from (root / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files. There are none if a file is missing or says "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    return []


def memory_limit() -> int:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [n for folder in _cgroups("memory") for name in names for n in _numbers(folder, name)]
    return min([psutil.virtual_memory().total, *limits])


def affinity() -> list[int]:
    """The cores on which this process may run."""
    known = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if known else range(os.cpu_count() or 1))


def core_quota() -> float:
    """How many cores' worth of time the processes of this cgroup may take together."""
    files = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    pairs = [_numbers(folder, *names) for folder in _cgroups("cpu") for names in files]
    return min((p[0] / p[1] for p in pairs if len(p) == 2 and min(p) > 0), default=math.inf)


def available_cores() -> int:
    return max(1, int(min(len(affinity()), core_quota())))
