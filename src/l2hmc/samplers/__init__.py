"""Samplers, and the transitions that they are made of. docs/extending.md describes these names."""

from l2hmc.lattice.noise import Noise
from l2hmc.samplers.composition import Repeat, Sequence
from l2hmc.samplers.protocol import Context, Sampler, State, Transition
from l2hmc.storage.columns import Column

__all__ = ["Column", "Context", "Noise", "Repeat", "Sampler", "Sequence", "State", "Transition"]
