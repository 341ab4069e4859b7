"""Checkpoints: named arrays and a JSON header in one HDF5 file, for either framework."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from l2hmc.errors import StorageError
from l2hmc.storage.files import hdf5_target, replacing

FORMAT = 1


@dataclass
class Checkpoint:
    config: dict[str, Any]
    progress: dict[str, Any]
    arrays: dict[str, np.ndarray]  # by path, such as "params/log_xeps" or "chains/train"

    def group(self, name: str) -> dict[str, np.ndarray]:
        prefix = name + "/"
        return {
            key.removeprefix(prefix): a for key, a in self.arrays.items() if key.startswith(prefix)
        }


def _digest(datasets: dict[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, a in sorted(datasets.items()):
        digest.update(f"{name}:{a.dtype.str}:{a.shape}:".encode())
        digest.update(np.ascontiguousarray(a).data)
    return digest.hexdigest().encode()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = json.dumps({"config": checkpoint.config, "progress": checkpoint.progress})
    datasets = checkpoint.arrays | {"header": np.array(header.encode())}
    # From 1.10 on, HDF5 checksums its own structures; the digest covers the data.
    with (
        replacing(path) as scratch,
        hdf5_target(scratch) as target,
        h5py.File(target, "w", libver=("v110", "v110")) as file,
    ):
        file.attrs["format"] = FORMAT
        file.attrs["sha256"] = np.bytes_(_digest(datasets))
        for name, a in datasets.items():
            file[name] = a


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as source, h5py.File(source, "r") as file:
            if (version := int(file.attrs["format"])) != FORMAT:
                raise StorageError(
                    f"{path} has checkpoint format {version}, and this release reads format "
                    f"{FORMAT}: upgrade l2hmc"
                )
            datasets = _read_datasets(file, path.stat().st_size)
            if _digest(datasets) != file.attrs["sha256"]:
                raise ValueError("its checksum does not match")
        header = json.loads(datasets.pop("header").item())
        return Checkpoint(header["config"], header["progress"], datasets)
    except PermissionError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise StorageError(
            f"{path} is damaged, or is no checkpoint ({error}): restore a copy of it, "
            "or start again in another outdir"
        ) from error


def _read_datasets(file: h5py.File, budget: int) -> dict[str, np.ndarray]:
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
    if sum(item.nbytes for item in datasets.values()) > budget:
        raise ValueError("it claims more data than it holds")
    if any(d.dtype.kind not in "fciuS" or d.external or d.is_virtual for d in datasets.values()):
        raise ValueError("it holds something other than plain arrays")
    return {name: np.asarray(item[()]) for name, item in datasets.items()}
