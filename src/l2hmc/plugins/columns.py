"""Checks the columns and values that users' samplers and observables give to a history."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from l2hmc.analysis.summary import is_figure
from l2hmc.samplers.built_in import STEP_COLUMNS
from l2hmc.storage.columns import Column, Columns
from l2hmc.training.loop import OPTIMIZER_COLUMNS

_NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"
_AXES = ("chain", "draw", "flow_time", "leapfrog")
_MAX_VALUES = 2**20  # of one column, for one chain and draw


def chains_last(values: Any) -> dict[str, np.ndarray]:
    """Turns the arrays [chain, ...] of the simple NumPy form into those of a row, [..., chain]."""
    if not isinstance(values, Mapping):
        raise TypeError(f"it returned a {type(values).__name__} in place of a dict of arrays")
    return {name: np.moveaxis(a, 0, -1) if np.ndim(a) else a for name, a in values.items()}


def columns_of(row: Mapping[str, Any]) -> dict[str, Column]:
    """Declares the columns of the simple form from its first row. Dimensions are numbered."""
    return {
        name: Column(str(name), tuple(f"{name}_{axis}" for axis in range(np.ndim(a) - 1)))
        for name, a in row.items()
    }


def check_columns(columns: Columns, others: Columns) -> None:
    """Refuses names that the history's `others` columns, its axes or the summary have taken."""
    every = {**others, **columns}
    for name, column in columns.items():
        if not (isinstance(column, Column) and column.per_chain):
            raise TypeError(f"{name} must be declared as a Column with a value for each chain")
        for word in (name, *column.dims):
            if not re.fullmatch(_NAME, word):
                raise ValueError(f"{word!r} must be a letter followed by letters, digits or _")
        reserved = (
            name in _AXES
            or name in STEP_COLUMNS | OPTIMIZER_COLUMNS
            or re.match("loss|shift_dQ", name)
        )
        dimension = any(name in other.dims for other in every.values())
        if name in others or reserved or dimension or is_figure(name):
            raise ValueError(f"the column name {name} is taken: choose another")
        if clashing := [dim for dim in column.dims if dim in _AXES[:2] or dim in every]:
            raise ValueError(f"the dimension name {clashing[0]} is taken: choose another")


def checked_row(columns: Columns, row: Mapping[str, Any], nchains: int) -> dict[str, np.ndarray]:
    """Copies of the values as floats, if there is a real array [*dims, chain] for each column."""
    if row.keys() != columns.keys():
        raise ValueError(f"it returned {sorted(row)}, but its columns are {sorted(columns)}")
    checked: dict[str, np.ndarray] = {}
    sizes = {dim: len(labels) for c in columns.values() for dim, labels in c.coords.items()}
    for name, column in columns.items():
        array = np.asarray(row[name])
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{name} is {array.dtype}, and must hold real numbers")
        if array.ndim != len(column.dims) + 1 or array.shape[-1] != nchains:
            raise ValueError(f"{name} needs a value for each of the {nchains} chains")
        if not 0 < array.size <= _MAX_VALUES * nchains:
            raise ValueError(f"{name} must hold from 1 to {_MAX_VALUES} values for each chain")
        for dim, size in zip(column.dims, array.shape, strict=False):
            if sizes.setdefault(dim, size) != size:
                raise ValueError(f"{name} has {size} entries along {dim}, not {sizes[dim]}")
        checked[name] = array.astype(array.dtype if array.dtype.kind == "f" else np.float64)
    return checked
