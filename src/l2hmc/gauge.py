"""Reading and writing gauge configurations, without either framework."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.errors import ConfigError, StorageError
from l2hmc.storage.container import read_container, write_container
from l2hmc.storage.files import explained, replacing
from l2hmc.storage.gauge import hirep, ildg, milc, nersc, openqcd
from l2hmc.storage.gauge.field import (
    METADATA,
    GaugeField,
    Refusal,
    check_memory,
    typed_metadata,
    verify,
)
from l2hmc.storage.scratch import is_on_disk, large_copy

__all__ = ["GaugeField", "read_gauge", "write_gauge"]

_KIND, _FORMAT = "gauge field", 1
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_WRITERS = {".nersc": nersc.write, ".ildg": ildg.write, ".scidac": ildg.write, ".h5": None}
_WRITERS[".openqcd"] = openqcd.write
_KNOWN = "NERSC, ILDG, SciDAC, MILC, openQCD, HiRep or l2hmc"


class UnknownFormat(StorageError):
    """The file does not begin as any gauge file does."""


def read_gauge(path: str | os.PathLike, latvolume: Sequence[int] | None = None) -> GaugeField:
    """A verified configuration, in whichever format the file's content shows.

    `latvolume` (T, X, Y, Z) serves a LIME file that does not state its own.
    """
    source = Path(path).expanduser()
    try:
        with explained("read", source):
            if source.exists() and not source.is_file():
                raise Refusal("it is not a regular file")
            with source.open("rb") as file:
                start, size = file.read(256), source.stat().st_size
                file.seek(0)
                if start.startswith(_HDF5_MAGIC):
                    return verify(_read_own(source, size))
                for reader in (nersc, ildg, milc, openqcd, hirep):
                    if reader.recognises(start):
                        hint = None if latvolume is None else tuple(latvolume)
                        return verify(reader.read(file, size, hint))
        raise UnknownFormat(f"{source}: its {size} bytes are no {_KNOWN} gauge file")
    except Refusal as refusal:
        raise StorageError(f"{source}: {refusal}") from None


def _read_own(path: Path, size: int) -> GaugeField:
    check_memory(size)
    header, arrays = read_container(path, _KIND, _FORMAT, "restore a copy of it", is_on_disk())
    boundary = "open" if header.get("boundary") == "open" else "periodic"
    return GaugeField(arrays["links"], "h5", typed_metadata(header["metadata"]), boundary=boundary)


def write_gauge(
    path: str | os.PathLike,
    links: ArrayLike,
    *,
    action: str | None = None,
    beta: float | None = None,
    c1: float | None = None,
    trajectory: int | None = None,
    boundary: str = "periodic",
    **more: Any,
) -> None:
    """Writes one chain's links atomically, in their own precision and in the suffix's format.

    With `boundary="open"`, or if they are zero already, the time links that leave the last slice
    are stored as zeros. `more` takes the other entries of a field's `metadata`.
    """
    if unknown := more.keys() - METADATA.keys():
        raise ConfigError(f"a gauge file has no entry {min(unknown)}: use {', '.join(METADATA)}")
    if boundary not in ("periodic", "open"):
        raise ConfigError(f"boundary={boundary!r}: use periodic or open")
    target, array = Path(path).expanduser(), np.asarray(links)
    if (suffix := target.suffix.lower()) not in _WRITERS:
        raise ConfigError(f"cannot write {target}: its suffix must be one of {', '.join(_WRITERS)}")
    if array.ndim in (4, 8) and len(array) == 1:
        array = array[0]
    if array.dtype.kind in "fciu":
        single = array.dtype.name in ("float32", "complex64")
        kind = np.complex64 if array.ndim == 7 or array.dtype.kind == "c" else np.float32
        array = array.astype(kind if single else np.result_type(kind, np.float64), copy=False)
    given = {"action": action, "beta": beta, "c1": c1, "trajectory": trajectory, **more}
    metadata = typed_metadata({name: value for name, value in given.items() if value is not None})
    try:
        if boundary == "open" and array.ndim > 2 and array.size:
            array = large_copy(array)
            array[0, -1] = 0
        stored = verify(GaugeField(array, suffix[1:], metadata, boundary=boundary))
        if suffix == ".openqcd":
            openqcd.check_writable(stored)
    except Refusal as refusal:
        raise ConfigError(f"cannot write {target}: {refusal}") from None

    if (writer := _WRITERS[suffix]) is None:
        header = {"metadata": metadata, "plaqs": stored.plaqs, "link_trace": stored.link_trace}
        header |= {"boundary": "open"} if stored.boundary == "open" else {}
        write_container(target, _KIND, _FORMAT, header, {"links": stored.links})
    elif array.ndim == 3:
        raise ConfigError(f"cannot write {target}: that format holds only SU(N); use .h5 for U(1)")
    else:
        with replacing(target) as scratch, scratch.open("wb") as file:
            writer(file, stored)
