"""The terms of a Hamiltonian, which HMC integrates. Links are distributed as exp(-sum of them)."""

from abc import abstractmethod
from typing import Protocol

from l2hmc.kernels.stencil import Update
from l2hmc.lattice.actions import Action
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array


class Term(Protocol):
    def refresh(self, x: Array, noise: Noise) -> "Term":
        """The term for a trajectory from x, with new auxiliary fields. Without any it is itself."""
        return self

    def value(self, x: Array) -> Array:
        """Its part of S: [chain] in float64."""

    def force(self, x: Array) -> Array:
        """The gradient of `value` along `Lattice.drift`, shaped like the momenta."""

    def work(self) -> float:
        """The operations that its latest force took for one chain. No clock is read for this."""

    def kicks(self, strengths: Array) -> list[Update] | None:
        """Stencils that add `strengths[row]` times the force, if it has such a form.

        A trajectory whose terms all have them is one call of the engine.
        """
        return None


class CostlyTerm(Term):
    """A level often asks for the force twice on the same links, so it keeps the latest."""

    _latest: tuple[Array, Array] | None = None

    def force(self, x: Array) -> Array:
        if not self._latest or self._latest[0] is not x:
            self._latest = None  # frees its memory first
            self._latest = x, self._force(x)
        return self._latest[1]

    @abstractmethod
    def _force(self, x: Array) -> Array: ...


class GaugeTerm(Term):
    """beta times a gauge action."""

    def __init__(self, action: Action, beta: float) -> None:
        self._action, self._beta = action, beta

    def value(self, x: Array) -> Array:
        return self._beta * self._action.value(x)

    def force(self, x: Array) -> Array:
        lattice = self._action.lattice
        return self._action.impulse(x, lattice.ops.asarray(self._beta, lattice.dtype))

    def work(self) -> float:
        return self._action.work()

    def kicks(self, strengths: Array) -> list[Update] | None:
        return self._action.kicks(self._beta * strengths)
