"""The CRC-32 of each variable of a history. They lie in a group of their own, which xarray skips.

The bytes are taken draw by draw, so new rows continue a sum. HDF5's own Fletcher sums are there
too, for readers such as xarray, but they pass a chunk that has become all zeros.
"""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import h5netcdf
import numpy as np

_GROUP, _VARIABLE = "checksums", "crc32"
_BLOCK_BYTES = 2**25


def _summed(file: h5netcdf.File) -> dict[str, Any]:
    """The variables of numbers, in the order of their sums."""
    variables = sorted(file.variables.items())
    return {name: a for name, a in variables if np.dtype(a.dtype).kind in "biufc"}


def _continued(crc: int, variable: Any, values: np.ndarray) -> int:
    if "draw" in variable.dimensions:
        values = np.moveaxis(values, variable.dimensions.index("draw"), 0)
    return zlib.crc32(np.ascontiguousarray(values, variable.dtype).tobytes(), int(crc))


def _of_stored(variable: Any) -> int:
    if "draw" not in variable.dimensions:
        return _continued(0, variable, variable[...])
    crc, axis, shape = 0, variable.dimensions.index("draw"), variable.shape
    block = max(1, _BLOCK_BYTES * shape[axis] // max(8 * math.prod(shape), 1))
    for first in range(0, shape[axis], block):
        chosen = (slice(None),) * axis + (slice(first, min(first + block, shape[axis])),)
        crc = _continued(crc, variable, variable[chosen])
    return crc


def update(file: h5netcdf.File, appended: Mapping[str, np.ndarray] | None = None) -> None:
    """Brings the sums up to date. If draws were only `appended`, the earlier ones are not read."""
    variables = _summed(file)
    if _GROUP not in file.groups:
        group, appended = file.create_group(_GROUP), None
        group.dimensions["variable"] = len(variables)
        group.create_variable(_VARIABLE, ("variable",), "uint32")
    stored = file[_GROUP][_VARIABLE]
    sums = stored[...]
    for n, (name, variable) in enumerate(variables.items()):
        if appended is None:
            sums[n] = _of_stored(variable)
        elif name in appended:
            sums[n] = _continued(sums[n], variable, appended[name])
    stored[...] = sums


def verify(file: h5netcdf.File) -> None:
    """Raises `ValueError` for a damaged variable. An older history without sums is only read."""
    variables = _summed(file)
    sums = file[_GROUP][_VARIABLE][...] if _GROUP in file.groups else [None] * len(variables)
    if len(sums) != len(variables):
        raise ValueError(f"it has {len(variables)} variables, and checksums for {len(sums)}")
    for (name, variable), stored in zip(variables.items(), sums, strict=True):
        try:
            whole = _of_stored(variable) == stored or stored is None
        except OSError:
            whole = False
        if not whole:
            raise ValueError(f"the values of {name} fail their checksum")
