"""Runs the `l2hmc` command in a process of its own, and reads what it cost."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from l2hmc.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint


def run(
    *overrides: str, launcher: Sequence[Any] = (sys.executable,), keep_in: str | None = None
) -> dict[str, Any]:
    """The run's summary, with "progress", "wall_seconds" and "peak_gb" added."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep_in or scratch
        command = [*map(str, launcher), "-m", "l2hmc", *overrides, f"outdir={folder}"]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        cost = {"wall_seconds": time.perf_counter() - started, "peak_gb": usage.ru_maxrss / 1e6}
        cost["progress"] = json.loads(Path(folder, "progress.json").read_text())
        return json.loads(Path(folder, "summary.json").read_text()) | cost


def write_weights(folder: str | Path, target: Path) -> None:
    """Writes a checkpoint that holds only the weights and the config of a run."""
    whole = read_checkpoint(Path(folder, "checkpoint.h5"))
    weights = {key: a for key, a in whole.arrays.items() if key.startswith(("params", "buffers"))}
    write_checkpoint(target, Checkpoint(whole.config | {"outdir": None}, {}, weights))


def ns_per_link(sampler: dict[str, Any], extents: tuple[int, ...]) -> float:
    """Of one force and one link update, with the rest of the trajectory shared out among them."""
    steps = sampler["chains"] * sampler["draws"] * sampler["force_evals"]
    return 1e9 * sampler["seconds"] / (steps * len(extents) * math.prod(extents))


def volume(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))
