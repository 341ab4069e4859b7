"""Statistics of histories. docs/analysis.md describes the public names."""

from l2hmc.analysis.derived import derive
from l2hmc.analysis.gamma import gamma_method

__all__ = ["derive", "gamma_method"]
