"""Actions, forces and observables."""

from l2hmc.lattice.metrics import Charges, LatticeMetrics, measure

__all__ = ["Charges", "LatticeMetrics", "measure"]
