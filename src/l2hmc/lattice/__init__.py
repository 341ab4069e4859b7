"""Gauge fields on a periodic lattice, and their actions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from l2hmc.observables.metrics import (
        Charges,
        LatticeMetrics,
        flow,
        measure,
        path_product,
        smear,
        wilson_loops,
    )

__all__ = ["Charges", "LatticeMetrics", "flow", "measure", "path_product", "smear", "wilson_loops"]


def __getattr__(name: str) -> Any:
    """Loads the public names on first use, because the observables import this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("l2hmc.observables.metrics"), name)
