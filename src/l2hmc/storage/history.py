"""Histories: netCDF-4 files that grow along `draw` while a stage runs.

A kill in mid-write can corrupt an HDF5 file, and a reader must never see one change. So rows go
to a hidden file, and at each checkpoint a copy of that takes the place of history.h5.
"""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5netcdf
import h5py
import numpy as np

from l2hmc.errors import DamagedHistoryError, StorageError
from l2hmc.storage import checksums
from l2hmc.storage.columns import Column, Columns, Row
from l2hmc.storage.files import (
    can_lock,
    explained,
    hdf5_target,
    hidden_sibling,
    move_aside,
    replacing,
    sync,
)

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1

# The chunk length along a dimension. The flow is analysed one flow time at a time.
_CHUNKS, _USUAL_CHUNK = {"draw": 128, "flow_time": 1}, 16
_MAX_BUFFERED_ROWS = 1024
_MAX_BUFFERED_BYTES = 2**25
_REMEDY = (
    "Restore a copy of it, or measure it again with l2hmc outdir=RUN remeasure=true, which keeps "
    "the damaged folder aside. For a folder of l2hmc analyse, repeat that command"
)


def _dimensions(column: Column) -> tuple[str, ...]:
    return ("chain", "draw", *column.dims) if column.per_chain else ("draw",)


def _description(column: Column) -> dict[str, str]:
    return {"long_name": column.long_name, "units": column.units}


def _stacked(rows: list[Row]) -> dict[str, np.ndarray]:
    """The values of each column, as [chain, draw, *dims] or [draw]."""
    names = rows[0] if rows else ()
    return {name: np.moveaxis(np.stack([row[name] for row in rows]), -1, 0) for name in names}


def _coordinates(columns: Columns, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        dim: np.asarray(columns[name].coords.get(dim, np.arange(size)))
        for name, array in values.items()
        for dim, size in zip(_dimensions(columns[name]), array.shape, strict=True)
    }


def as_dataset(columns: Columns, rows: list[Row], attrs: Mapping[str, Any]) -> "xr.Dataset":
    """The history that these rows would make on disk."""
    import xarray as xr

    values = _stacked(rows)
    variables = {
        name: (_dimensions(columns[name]), array, _description(columns[name]))
        for name, array in values.items()
    }
    return xr.Dataset(variables, _coordinates(columns, values), {"format": FORMAT, **attrs})


def open_history(path: Path, rows: int = 0) -> "xr.Dataset":
    """Verifies a history of at least `rows` draws. A variable is then read when it is used."""
    import xarray as xr

    with ExitStack() as stack:
        try:
            options = {} if can_lock(path) else {"locking": False}
            with h5py.File(path, **options) as file:
                checksums.verify(file)
            dataset = xr.open_dataset(path, engine="h5netcdf", cache=False, driver_kwds=options)
            stack.enter_context(dataset)
            if (version := dataset.attrs["format"]) != FORMAT:
                raise StorageError(
                    f"{path} has history format {version}, not {FORMAT}: upgrade l2hmc"
                )
            if (found := dataset.sizes["draw"]) < rows:
                raise ValueError(f"it has {found} rows, and the run counts {rows}")
        except (PermissionError, BlockingIOError) as error:
            raise StorageError(f"cannot read {path}: {error.strerror}") from error
        except (StorageError, MemoryError):
            raise
        except Exception as error:  # a damaged structure can raise nearly any kind
            raise DamagedHistoryError(f"{path} {_fault(path, error)}. {_REMEDY}") from error
        stack.pop_all()
    return dataset


def _fault(path: Path, error: Exception) -> str:
    if not path.exists():
        return "is missing"
    if not path.stat().st_size:
        return "is empty"
    if type(error) is ValueError:
        return f"is damaged: {error}"
    return "is cut short" if "truncated" in str(error) else "is damaged"


def write_history(path: Path, history: "xr.Dataset") -> None:
    """Writes a whole history at once."""
    summed = {name: {"fletcher32": True} for name in history.data_vars}
    with replacing(path) as scratch, hdf5_target(scratch) as target:
        history.to_netcdf(target, engine="h5netcdf", encoding=summed)
        with h5netcdf.File(target, "r+") as file:
            checksums.update(file)


class HistoryWriter:
    """Appends to the first `rows` rows of `path`. Any later ones are written again, so they go.

    It records the `columns` of each row. A file that has begun keeps those that it has.
    """

    def __init__(self, path: Path, rows: int, columns: Columns, attrs: Mapping[str, Any]) -> None:
        self._path, self._columns, self._attrs = path, columns, attrs
        self._spare, self._buffer = hidden_sibling(path, "spare"), list[Row]()
        self._written = self._visible = rows
        self.close()
        if not rows:
            if path.exists():
                move_aside(path)
            return
        with open_history(path, rows) as stored:
            self._visible = stored.sizes["draw"]
            self._columns = {name: column for name, column in columns.items() if name in stored}
        self.flush()

    def append(self, row: Row) -> None:
        self._buffer.append({name: a for name, a in row.items() if name in self._columns})
        row_bytes = 8 * sum(getattr(value, "size", 1) for value in self._buffer[0].values())
        if len(self._buffer) >= min(_MAX_BUFFERED_ROWS, _MAX_BUFFERED_BYTES / row_bytes):
            self._write_spare()

    def flush(self) -> None:
        """Makes all rows visible."""
        if self._visible == self._written and not self._buffer:
            return
        self._write_spare()
        with replacing(self._path) as scratch:
            shutil.copyfile(self._spare, scratch)
        with explained("write", self._path):
            sync(self._path.parent)
        self._visible = self._written

    def close(self) -> None:
        with explained("clean up beside", self._path):
            self._spare.unlink(missing_ok=True)

    def _write_spare(self) -> None:
        with explained("write", self._path):
            self._path.parent.mkdir(exist_ok=True)
            if self._written and not self._spare.exists():
                shutil.copyfile(self._path, self._spare)
            mode = "r+" if self._spare.exists() else "w"
            with hdf5_target(self._spare) as target, h5netcdf.File(target, mode) as file:
                self._write(file, self._written, self._buffer)
        self._written, self._buffer = self._written + len(self._buffer), []

    def _write(self, file: h5netcdf.File, start: int, rows: list[Row]) -> None:
        values = _stacked(rows)
        if "draw" not in file.dimensions:
            self._define(file, values)
        drops_rows = file.dimensions["draw"].size != start
        file.resize_dimension("draw", start + len(rows))
        if rows:
            values["draw"] = start + np.arange(len(rows))
        for name, array in values.items():
            before_draw = (slice(None),) * file[name].dimensions.index("draw")
            file[name][(*before_draw, slice(start, None))] = array
        checksums.update(file, {} if drops_rows else values, start)

    def _define(self, file: h5netcdf.File, values: Mapping[str, np.ndarray]) -> None:
        file.attrs.update({"format": FORMAT, **self._attrs})
        file.dimensions["draw"], chunks = None, {"draw": _CHUNKS["draw"]}
        file.create_variable("draw", ("draw",), "int64", chunks=(chunks["draw"],))
        for dim, labels in _coordinates(self._columns, values).items():
            if dim != "draw":
                file.dimensions[dim] = len(labels)
                file.create_variable(dim, (dim,), data=labels)
                chunks[dim] = min(len(labels), _CHUNKS.get(dim, _USUAL_CHUNK))
        for name, array in values.items():
            dims = _dimensions(self._columns[name])
            shape = tuple(chunks[dim] for dim in dims)
            variable = file.create_variable(name, dims, array.dtype, chunks=shape, fletcher32=True)
            variable.attrs.update(_description(self._columns[name]))
