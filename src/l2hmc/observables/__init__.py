"""What is measured on the links. docs/extending.md describes the public names."""

from l2hmc.observables.protocol import Observable
from l2hmc.storage.columns import Column

__all__ = ["Column", "Observable"]
