"""Checkpoints, which either framework can take up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from l2hmc.errors import StorageError
from l2hmc.storage import migrate
from l2hmc.storage.container import read_container, write_container

FORMAT = 1


@dataclass
class Checkpoint:
    config: dict[str, Any]
    progress: dict[str, Any]
    arrays: dict[str, np.ndarray]  # by path, such as "params/log_xeps" or "chains/train"

    @property
    def has_weights(self) -> bool:
        """A run that never used the learned sampler stores none."""
        return any(key.startswith(("params/", "buffers/")) for key in self.arrays)

    def numbers(self, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
        """An array in float64. It must be finite, and have one of these shapes."""
        found = self.arrays.get(name)
        if found is None or found.shape not in shapes or not np.isfinite(found).all():
            kind = self.config["network"]["kind"]
            raise StorageError(f"the checkpoint's {name} does not fit network={kind}")
        return found.astype(np.float64)

    def chains(self) -> dict[str, dict[str, np.ndarray]]:
        """For each stage, its arrays [chain, ...] by kind: "chains", "charges", "extra.<name>"."""
        found: dict[str, dict[str, np.ndarray]] = {}
        for key, a in self.arrays.items():
            kind, _, stage = key.partition("/")
            if kind in ("chains", "charges") or kind.startswith("extra."):
                found.setdefault(stage, {})[kind] = a
        return found

    def group(self, name: str) -> dict[str, np.ndarray]:
        """The arrays under this path, by the rest of their names."""
        prefix = name + "/"
        return {
            key.removeprefix(prefix): a for key, a in self.arrays.items() if key.startswith(prefix)
        }


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = {"config": checkpoint.config, "progress": checkpoint.progress}
    write_container(path, "checkpoint", FORMAT, header, checkpoint.arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    mend = "restore a copy of it, or start again in another outdir"
    header, arrays = read_container(path, "checkpoint", FORMAT, mend, mapped=True)
    return Checkpoint(*migrate.checkpoint(header), arrays)
