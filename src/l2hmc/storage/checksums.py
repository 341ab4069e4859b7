"""The CRC-32 of each variable of a history. They lie in a group of their own, which xarray skips.

The bytes are taken draw by draw, so new rows continue a sum. HDF5's own Fletcher sums are there
too, for readers such as xarray, but they pass a chunk that has become all zeros.
"""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import h5netcdf
import h5py
import numpy as np

_GROUP, _VARIABLE = "checksums", "crc32"
_BLOCK_BYTES = 2**25


def _draw_axes(file: h5netcdf.File) -> dict[str, int | None]:
    """The variables of numbers, in the order of their sums, each with its axis of draws."""
    variables = sorted(file.variables.items())
    named = {name: a.dimensions for name, a in variables if np.dtype(a.dtype).kind in "biufc"}
    return {name: dims.index("draw") if "draw" in dims else None for name, dims in named.items()}


def _continued(crc: int, values: np.ndarray, axis: int | None) -> int:
    return zlib.crc32((np.moveaxis(values, axis, 0) if axis else values).tobytes(), int(crc))


def _of_stored(variable: Any, axis: int | None) -> int:
    if axis is None:
        return _continued(0, variable[...], axis)
    crc, shape = 0, variable.shape
    block = max(1, _BLOCK_BYTES * shape[axis] // max(8 * math.prod(shape), 1))
    for first in range(0, shape[axis], block):
        chosen = (slice(None),) * axis + (slice(first, min(first + block, shape[axis])),)
        crc = _continued(crc, variable[chosen], axis)
    return crc


def update(file: h5netcdf.File, appended: Mapping[str, np.ndarray] = {}, earlier: int = 0) -> None:
    """Brings the sums up to date. If draws were `appended` to `earlier` ones, none is read."""
    axes, is_new = _draw_axes(file), _GROUP not in file.groups
    if is_new:
        group = file.create_group(_GROUP)
        group.dimensions["variable"] = len(axes)
        group.create_variable(_VARIABLE, ("variable",), "uint32")
    stored = file[_GROUP][_VARIABLE]
    sums = stored[...]
    for n, (name, axis) in enumerate(axes.items()):
        if name in appended and not (is_new and earlier):
            values = np.asarray(appended[name], file[name].dtype)
            sums[n] = _continued(sums[n] if earlier else 0, values, axis)
        elif is_new or not appended:
            sums[n] = _of_stored(file[name], axis)
    stored[...] = sums


def verify(file: h5py.File) -> None:
    """Raises `ValueError` for a damaged variable. An older history without sums is only read."""
    with h5netcdf.File(file) as described:
        axes = _draw_axes(described)
    sums = file[_GROUP][_VARIABLE][...] if _GROUP in file else [None] * len(axes)
    if len(sums) != len(axes):
        raise ValueError(f"it has {len(axes)} variables, and checksums for {len(sums)}")
    for (name, axis), stored in zip(axes.items(), sums, strict=True):
        try:
            whole = _of_stored(file[name], axis) == stored or stored is None
        except OSError:
            whole = False
        if not whole:
            raise ValueError(f"the values of {name} fail their checksum")
