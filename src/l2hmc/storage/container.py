"""The project's own HDF5 files: named arrays and a JSON header, versioned and checksummed."""

import hashlib
import json
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from l2hmc.errors import StorageError
from l2hmc.storage.files import hdf5_target, replacing

Datasets = dict[str, np.ndarray]
_FEWEST_MAPPED_BYTES = 2**24


def _digest(datasets: Datasets) -> bytes:
    digest = hashlib.sha256()
    for name, a in sorted(datasets.items()):
        digest.update(f"{name}:{a.dtype.str}:{a.shape}:".encode())
        digest.update(np.ascontiguousarray(a).data)
    return digest.hexdigest().encode()


def write_container(path: Path, kind: str, version: int, header: Any, arrays: Datasets) -> None:
    datasets = arrays | {"header": np.array(json.dumps(header).encode())}
    # From 1.10 on, HDF5 checksums its own structures; the digest covers the data.
    with (
        replacing(path) as scratch,
        hdf5_target(scratch) as target,
        h5py.File(target, "w", libver=("v110", "v110")) as file,
    ):
        file.attrs.update(kind=np.bytes_(kind), format=version, sha256=np.bytes_(_digest(datasets)))
        for name, a in datasets.items():
            file[name] = a


def read_container(
    path: Path, kind: str, version: int, mend: str, mapped: bool = False
) -> tuple[Any, Datasets]:
    """If `mapped`, large arrays stay in the file, and only the parts that are used get read."""
    try:
        with path.open("rb") as source, h5py.File(source, "r") as file:
            if file.attrs.get("kind") != kind.encode():
                raise ValueError(f"it is not marked as a {kind} of l2hmc")
            if (found := int(file.attrs["format"])) != version:
                raise StorageError(
                    f"{path} has {kind} format {found}, and this release reads format {version}: "
                    "upgrade l2hmc"
                )
            datasets = _read_datasets(file, path.stat().st_size, source if mapped else None)
            if _digest(datasets) != file.attrs["sha256"]:
                raise ValueError("its checksum does not match")
        return json.loads(datasets.pop("header").item()), datasets
    except PermissionError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise StorageError(f"{path} is damaged, or is no {kind} ({error}): {mend}") from error


def _read_datasets(file: h5py.File, budget: int, source: BinaryIO | None) -> Datasets:
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
    if (claimed := sum(item.nbytes for item in datasets.values())) > budget:
        raise ValueError(f"it claims more data than it holds: {claimed} bytes, in {budget}")
    if any(d.dtype.kind not in "fciuS" or d.external or d.is_virtual for d in datasets.values()):
        raise ValueError("it holds something other than plain arrays")

    def array(item: h5py.Dataset) -> np.ndarray:
        if source and item.nbytes >= _FEWEST_MAPPED_BYTES and (offset := item.id.get_offset()):
            return np.asarray(np.memmap(source, item.dtype, "c", offset, item.shape))
        return np.asarray(item[()])

    return {name: array(item) for name, item in datasets.items()}
