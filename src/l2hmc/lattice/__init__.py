"""Gauge fields and their actions, for any group. docs/python.md describes the public names."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from l2hmc.lattice.functions import (
        Charges,
        LatticeMetrics,
        action,
        charge,
        drift,
        flow,
        force,
        gauge_transform,
        measure,
        path_product,
        smear,
        to_algebra,
        wilson_loops,
    )

__all__ = [
    "Charges",
    "LatticeMetrics",
    "action",
    "charge",
    "drift",
    "flow",
    "force",
    "gauge_transform",
    "measure",
    "path_product",
    "smear",
    "to_algebra",
    "wilson_loops",
]


def __getattr__(name: str) -> Any:
    """Loads the public names on first use, because they need the config's libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from l2hmc.lattice import functions

    return getattr(functions, name)
