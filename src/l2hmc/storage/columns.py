"""The description of one variable of a history."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Column:
    """What a sampler or an observable records at each draw: an array [*dims, chain].

    `coords` labels the entries of a dimension, which are otherwise numbered from 0. A column
    without `dims` is a scalar: it gets an estimate in the summary and, if `tabled`, a row in the
    closing table. Where several parts of one step report a column, the row holds their mean, or
    the last value if the column is not `averaged`. Without `per_chain` the value is one number.
    """

    long_name: str
    dims: tuple[str, ...] = ()
    _: KW_ONLY
    coords: Mapping[str, Any] = field(default_factory=dict)
    units: str = "1"
    tabled: bool = True
    averaged: bool = True
    per_chain: bool = True


Columns = Mapping[str, Column]
Row = Mapping[str, Any]  # the value of each column at one draw
