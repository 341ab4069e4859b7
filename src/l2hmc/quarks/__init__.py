"""Wilson and clover quarks. docs/quarks.md has the conventions."""

from l2hmc.quarks.functions import dirac, pion, solve

__all__ = ["dirac", "pion", "solve"]
