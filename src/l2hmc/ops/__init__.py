"""The array operations that the physics is written in. Adapters import their framework lazily."""

from l2hmc.ops.protocol import Array, Arrays, Carry, Ops, to_host

__all__ = ["Array", "Arrays", "Carry", "Ops", "to_host"]
