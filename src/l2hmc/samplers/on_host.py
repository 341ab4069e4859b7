"""Transitions that compute in NumPy and the kernels, on links that a framework holds.

That spares each of their many small operations the overhead of the framework.
"""

import weakref
from dataclasses import replace

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.samplers.protocol import State, Statistics, Transition


class OnHost(Transition):
    """Runs a transition that was built on a `Lattice.host`. The links are not copied."""

    def __init__(self, inner: Transition, lattice: Lattice) -> None:
        self.inner, self.lattice = inner, lattice
        self.name, self.statistics = inner.name, inner.statistics
        self.force_evals, self.reversible = inner.force_evals, inner.reversible
        self.sweeps, self.attrs, self.settles = inner.sweeps, inner.attrs, inner.settles
        self._returned: tuple[weakref.ref, weakref.ref] | None = None

    def enter(self, x: Array, noise: Noise) -> tuple[np.ndarray, Noise]:
        """The links and the random numbers, as the inner transition takes them.

        Links that it has just returned come back as the very same array, which it may remember.
        """
        theirs, own = (
            (reference() for reference in self._returned) if self._returned else (None, None)
        )
        array = own if theirs is x and own is not None else self.lattice.framework.to_numpy(x)
        return array, replace(noise, lattice=self.lattice)

    def start(self, state: State, beta: float, noise: Noise) -> State:
        x, noise = self.enter(state.x, noise)
        started = self.inner.start(state._replace(x=x), beta, noise)
        adopted = state.x if started.x is x else self.lattice.framework.adopt(started.x)
        return started._replace(x=adopted)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        x, noise = self.enter(state.x, noise)
        state, statistics = self.inner.step(state._replace(x=x), beta, noise)
        adopted = self.lattice.framework.adopt(state.x)
        self._returned = weakref.ref(adopted), weakref.ref(state.x)
        return state._replace(x=adopted), statistics


def on_own_arrays(lattice: Lattice, x: Array, noise: Noise) -> tuple[Array, Noise]:
    """The run's links and random numbers, for work on this lattice, which may be a host."""
    own = x if lattice.framework is lattice.ops else lattice.framework.to_numpy(x)
    return own, replace(noise, lattice=lattice)


def placed(transition: Transition, lattice: Lattice) -> Transition:
    """A transition of this lattice, for the links of the run's framework."""
    return transition if lattice.framework is lattice.ops else OnHost(transition, lattice)
