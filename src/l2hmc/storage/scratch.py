"""Arrays that lie on disk, for a lattice that no single rank has the memory for."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from l2hmc.storage.files import explained

_folder = ContextVar[Path | None]("scratch folder", default=None)


@contextmanager
def on_disk(place: Path) -> Iterator[None]:
    """Within it, a `large_array` lies in this folder, or in the nearest one above that exists."""
    outer = _folder.set(next(a for a in (place, *place.absolute().parents) if a.is_dir()))
    try:
        yield
    finally:
        _folder.reset(outer)


def is_on_disk() -> bool:
    return bool(_folder.get())


def large_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array. On disk it maps a file with no name, which goes when the array does."""
    if not (folder := _folder.get()):
        return np.empty(shape, dtype)
    with explained("write a scratch file in", folder), TemporaryFile(dir=folder) as file:
        os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def large_copy(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    copy = large_array(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy
