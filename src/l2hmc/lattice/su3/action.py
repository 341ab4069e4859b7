"""SU(3) actions that are sums over closed paths: S = beta sum c (1 - Re tr(loop) / 3)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.stencil import Term
from l2hmc.lattice.action import Action
from l2hmc.lattice.paths import PLAQUETTES, RECTANGLES, Paths, by_signs, signs
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops import Array


class Loops(NamedTuple):
    """Paths with the same `signs`, each taken at every site, and their coefficient."""

    paths: Paths
    coefficient: float


class LoopAction(Action):
    """`stiffness` is about the largest squared frequency, in units of the Wilson action's."""

    def __init__(self, lattice: SU3Lattice, loops: Sequence[Loops], stiffness: float) -> None:
        self.lattice, self.loops, self._stiffness = lattice, tuple(loops), stiffness
        self.trajectory = self._trajectory

    def __add__(self, other: Action) -> Action:
        """A sum of loops is one action again, so its trajectory stays one call of the engine."""
        if not isinstance(other, LoopAction):
            return super().__add__(other)
        stiffness = self._stiffness + other._stiffness
        return LoopAction(self.lattice, self.loops + other.loops, stiffness)

    def value(self, x: Array) -> Array:
        lattice = self.lattice
        return sum(c * lattice.chain_sum(1 - lattice.traces(x, paths)) for paths, c in self.loops)

    def force(self, x: Array) -> Array:
        return self.impulse(x, self.lattice.ops.asarray(1.0, self.lattice.dtype))

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        first, *rest = (
            self.lattice.engine.apply(stencil, pattern, [x], params)
            for stencil, pattern, params in self._kicks(strength, profile)
        )
        return sum(rest, first)

    def stable_step(self, beta: float) -> float:
        return 2 / math.sqrt(8 / 3 * max(beta, 0.5) * self._stiffness)

    def weighted(self, weights: np.ndarray) -> Action:
        return WeightedLoopAction(self, weights)

    def _kicks(self, strength: Array, profile: Array | None) -> list[Term]:
        """The force of each kind of loop. The `profile` acts on the plaquettes alone."""
        kicks = []
        for paths, coefficient in self.loops:
            params = coefficient * strength[..., None]
            params = params * profile if paths is PLAQUETTES and profile is not None else params
            pattern = self.lattice.pattern(stencils.force_pattern, paths)
            kicks.append(Term(stencils.force(signs(paths[0])), pattern, params))
        return kicks

    def _trajectory(
        self, x: Array, v: Array, drifts: Array, kicks: Array, profiles: Array | None = None
    ) -> tuple[Array, Array]:
        lattice = self.lattice
        drift = Term(stencils.DRIFT, lattice.pattern(stencils.link_pattern, 2), drifts[:, None])
        return lattice.engine.trajectory(x, v, drift, self._kicks(-kicks, profiles))


class WeightedLoopAction(Action):
    """A loop is linear in each link, so multiplying the links by their weights weights it."""

    def __init__(self, plain: LoopAction, weights: np.ndarray) -> None:
        self.plain, self.weights = plain, plain.lattice.weights_from_numpy(weights)

    def value(self, x: Array) -> Array:
        lattice = self.plain.lattice
        unit = lattice.ops.asarray(
            np.eye(3, dtype=complex).view(float).reshape(18, 1), lattice.dtype
        )
        return self.plain.value(self.weights * x) - self.plain.value(self.weights * unit)

    def force(self, x: Array) -> Array:
        return self.plain.force(self.weights * x)

    def stable_step(self, beta: float) -> float:
        return self.plain.stable_step(beta)


def plaquette_action(lattice: SU3Lattice, c1: float = 0.0) -> LoopAction:
    """Plaquettes with the coefficient 1 - 8 c1, and 1x2 rectangles with c1. Wilson's has c1 = 0."""
    loops = [Loops(PLAQUETTES, 1 - 8 * c1)] + ([Loops(RECTANGLES, c1)] if c1 else [])
    return LoopAction(lattice, loops, 1 + 8 * abs(c1))


def path_action(lattice: SU3Lattice, paths: Paths, coefficient: float) -> LoopAction:
    """A term of any closed paths, which share one coefficient."""
    links_per_plaquette_link = sum(map(len, paths)) / sum(map(len, PLAQUETTES))
    loops = [Loops(group, coefficient) for group in by_signs(paths)]
    return LoopAction(lattice, loops, abs(coefficient) * links_per_plaquette_link)
