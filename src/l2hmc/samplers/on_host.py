"""Transitions that compute in NumPy and the fused kernels, on links that a framework holds."""

from dataclasses import replace

import numpy as np

from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array
from l2hmc.ops.numpy import HostOps
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import State, Statistics, Transition


class OnHost(Transition):
    """Runs a transition that was built on a lattice with `HostOps`. The links are not copied."""

    def __init__(self, inner: Transition, lattice: Lattice) -> None:
        assert isinstance(lattice.ops, HostOps)
        self.inner, self.lattice, self._ops = inner, lattice, lattice.ops
        self.name, self.statistics = inner.name, inner.statistics
        self.force_evals, self.reversible = inner.force_evals, inner.reversible

    def enter(self, x: Array, noise: Noise) -> tuple[np.ndarray, Noise]:
        """The links and the random numbers, as the inner transition takes them."""
        return self._ops.framework.to_numpy(x), replace(noise, lattice=self.lattice)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        x, noise = self.enter(state.x, noise)
        with np.errstate(over="ignore", invalid="ignore"):  # such a proposal is rejected
            state, statistics = self.inner.step(state._replace(x=x), beta, noise)
        return state._replace(x=self._ops.framework.adopt(state.x)), statistics


def placed(transition: Transition, lattice: Lattice) -> Transition:
    """A transition of this lattice, for the links of the run's framework."""
    return OnHost(transition, lattice) if isinstance(lattice.ops, HostOps) else transition
