"""What made a run. Only the items listed here are recorded, never the environment as a whole."""

import json
import os
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from l2hmc.storage.folder import RunFolder, write_record

_PACKAGES = (
    *("l2hmc", "torch", "tensorflow", "numpy", "scipy", "xarray", "h5py", "llvmlite"),
    *("hydra-core", "mpi4py", "horovod", "deepspeed"),
)
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "COBALT_JOBID")


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _git_commit() -> str | None:
    """The commit of l2hmc itself: that of its checkout, or of the git URL that pip installed."""
    root = Path(__file__).resolve().parents[3]
    with suppress(OSError, subprocess.SubprocessError, ImportError, KeyError, ValueError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            done = subprocess.run(command, cwd=root, capture_output=True, timeout=10, check=True)
            return done.stdout.decode().strip()
        source = metadata.distribution("l2hmc").read_text("direct_url.json")
        return json.loads(source or "{}")["vcs_info"]["commit_id"]
    return None


def record_start(folder: RunFolder, **facts: Any) -> None:
    """Adds an entry, unless it would repeat the last one."""
    entry = facts | {
        "host": platform.node(),
        "job_id": next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None),
        "git_commit": _git_commit(),
        "versions": _versions(),
    }
    starts = folder.read_starts()
    if not starts or starts[-1] | entry != starts[-1]:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        write_record(folder.provenance, {"starts": [*starts, {"time": now, **entry}]})
