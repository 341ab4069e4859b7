"""Histories: netCDF-4 files that grow along `draw` while a stage runs.

A kill in mid-write can corrupt an HDF5 file, and an open writer locks readers out. So rows go to
a hidden spare copy, which then swaps places with history.h5. The visible file is always whole,
and each swap costs only the new rows.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5netcdf
import numpy as np

from l2hmc.errors import StorageError
from l2hmc.storage.files import explained, hdf5_target, hidden_sibling, sync

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
Row = Mapping[str, Any]

# A value is a scalar, [chain], or [leapfrog, chain]; flow_* and x have other first axes.
_DIMENSIONS = {0: ("draw",), 1: ("chain", "draw"), 2: ("chain", "draw", "leapfrog")}
_OWN_AXES = {"flow": "flow_time", "x": "dim"}
_CHUNKS = {"chain": 16, "draw": 128, "leapfrog": 16, "flow_time": 1, "dim": 16}
_MAX_BUFFERED_ROWS = 1024
_MAX_BUFFERED_BYTES = 2**25


def _columns(rows: list[Row]) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    columns = {}
    for name, first in rows[0].items():
        stacked = np.stack([row[name] for row in rows])
        own = _OWN_AXES.get(name.partition("_")[0])
        dims = ("chain", "draw", own) if own else _DIMENSIONS[np.ndim(first)]
        columns[name] = (dims, np.moveaxis(stacked, -1, 0))
    return columns


def as_dataset(rows: list[Row], attrs: Mapping[str, Any]) -> "xr.Dataset":
    import xarray as xr

    dataset = xr.Dataset(_columns(rows) if rows else {}, attrs=_file_attrs(attrs))
    return dataset.assign_coords({d: _labels(d, size, attrs) for d, size in dataset.sizes.items()})


def _file_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT} | {name: a for name, a in attrs.items() if name not in _CHUNKS}


def _labels(dim: Any, size: int, attrs: Mapping[str, Any]) -> np.ndarray:
    """An attribute named like a dimension is its coordinate."""
    return attrs[dim] if dim in attrs else np.arange(size)


def open_history(path: Path) -> "xr.Dataset":
    """Lazily: variables are read when they are used."""
    import xarray as xr

    try:
        dataset = xr.open_dataset(path, engine="h5netcdf", cache=False)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise StorageError(f"cannot read the history {path}: {error}") from error
    if (version := dataset.attrs.get("format")) != FORMAT:
        dataset.close()
        raise StorageError(f"{path} has history format {version}, not {FORMAT}: upgrade l2hmc")
    return dataset


class HistoryWriter:
    """Appends to the first `rows` rows of `path`. Any later ones are written again, so they go."""

    def __init__(self, path: Path, rows: int, attrs: Mapping[str, Any]) -> None:
        self.rows = rows  # in the visible file
        self._path, self._attrs = path, attrs
        self._spare, self._swap = hidden_sibling(path, "spare"), hidden_sibling(path, "swap")
        self._buffer: list[Row] = []
        self._behind: list[Row] = []  # in the visible file, and not yet in the spare
        self.close()
        if not rows:
            with explained("replace", path):
                path.unlink(missing_ok=True)
            return
        with open_history(path) as stored:
            found = stored.sizes.get("draw", 0)
        if found < rows:
            raise StorageError(f"{path} has {found} rows, but the checkpoint counts {rows}")
        if found > rows:
            self._publish()

    def append(self, row: Row) -> None:
        self._buffer.append(row)

    @property
    def full(self) -> bool:
        if not self._buffer:
            return False
        row_bytes = 8 * sum(getattr(value, "size", 1) for value in self._buffer[0].values())
        return len(self._buffer) >= min(_MAX_BUFFERED_ROWS, _MAX_BUFFERED_BYTES / row_bytes)

    def flush(self) -> None:
        if self._buffer:
            self._publish()

    def close(self) -> None:
        with explained("clean up beside", self._path):
            self._spare.unlink(missing_ok=True)
            self._swap.unlink(missing_ok=True)

    def _publish(self) -> None:
        with explained("write", self._path):
            self._path.parent.mkdir(exist_ok=True)
            if not self._spare.exists():
                self._behind = []
                if self.rows:
                    shutil.copyfile(self._path, self._spare)
            mode = "r+" if self._spare.exists() else "w"
            with hdf5_target(self._spare) as target, h5netcdf.File(target, mode) as file:
                self._write(file, self.rows - len(self._behind), self._behind + self._buffer)
            sync(self._spare)
            self._exchange()
        self.rows += len(self._buffer)
        self._behind, self._buffer = self._buffer, []

    def _exchange(self) -> None:
        try:
            os.link(self._path, self._swap)
        except OSError:
            # The first rows, or a file system without hard links: the next flush copies.
            self._spare.replace(self._path)
        else:
            self._spare.replace(self._path)
            self._swap.replace(self._spare)
        sync(self._path.parent)

    def _write(self, file: h5netcdf.File, start: int, rows: list[Row]) -> None:
        columns = _columns(rows) if rows else {}
        if "draw" not in file.dimensions:
            self._define(file, columns)
        file.resize_dimension("draw", start + len(rows))
        if rows:
            file["draw"][start:] = np.arange(start, start + len(rows))
        for name, (dims, values) in columns.items():
            file[name][tuple(slice(start if dim == "draw" else 0, None) for dim in dims)] = values

    def _define(self, file: h5netcdf.File, columns: Mapping[str, Any]) -> None:
        file.attrs.update(_file_attrs(self._attrs))
        file.dimensions["draw"] = None
        file.create_variable("draw", ("draw",), "int64", chunks=(_CHUNKS["draw"],))
        for name, (dims, values) in columns.items():
            chunks = []
            for dim, size in zip(dims, values.shape, strict=True):
                if dim not in file.dimensions:
                    file.dimensions[dim] = size
                    file.create_variable(dim, (dim,), data=_labels(dim, size, self._attrs))
                chunks.append(_CHUNKS[dim] if dim == "draw" else min(size, _CHUNKS[dim]))
            file.create_variable(name, dims, values.dtype, chunks=tuple(chunks))
