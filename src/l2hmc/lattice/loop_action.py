"""Actions that are sums over closed paths: S = beta sum c (1 - Re tr(loop) / N)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.recording import operations
from l2hmc.kernels.stencil import Update
from l2hmc.lattice import stencils
from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.paths import Paths, by_signs, rectangles, signs
from l2hmc.ops import Array


class Loops(NamedTuple):
    """Paths with the same `signs`, each taken at every site, and their coefficient."""

    paths: Paths
    coefficient: float


class LoopAction(Action):
    """`stiffness` is about the largest squared frequency, in units of the Wilson action's.

    `weights` is empty, or holds the field of the links' weights.
    """

    def __init__(
        self,
        lattice: Lattice,
        loops: Sequence[Loops],
        stiffness: float,
        weights: tuple[Array, ...] = (),
    ) -> None:
        self.lattice, self.loops, self.weights = lattice, tuple(loops), weights
        self._stiffness = stiffness
        group, weighted = lattice.group, bool(weights)
        self._forces = [stencils.force(group, signs(paths[0]), weighted) for paths, _ in loops]
        self._values = [stencils.action(group, signs(paths[0]), weighted) for paths, _ in loops]

    @property
    def is_wilson(self) -> bool:
        return self.loops == ((self.lattice.plaquettes, 1),) and not self.weights

    def __add__(self, other: Action) -> Action:
        """A sum of loops is a `LoopAction` again, which the heat bath can sample."""
        if not isinstance(other, LoopAction) or self.weights or other.weights:
            return super().__add__(other)
        return LoopAction(
            self.lattice, self.loops + other.loops, self._stiffness + other._stiffness
        )

    def value(self, x: Array) -> Array:
        lattice = self.lattice
        return sum(
            c * lattice.totals(lattice.apply(stencil, lattice.loops(paths), [x, *self.weights]))[0]
            for stencil, (paths, c) in zip(self._values, self.loops, strict=True)
        )

    def force(self, x: Array) -> Array:
        return self.impulse(x, self.lattice.ops.asarray(1.0, self.lattice.dtype))

    def work(self) -> float:
        counts = zip(self._forces, self.loops, strict=True)
        return self.lattice.geometry.volume * sum(
            operations(f, 1) * len(a.paths) for f, a in counts
        )

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        first, *rest = (
            self.lattice.apply(stencil, pattern, [x, *weights], params)
            for stencil, pattern, params, weights in self.kicks(strength, profile)
        )
        return sum(rest, first)

    def kicks(self, strengths: Array, profiles: Array | None = None) -> list[Update]:
        kicks = []
        for stencil, (paths, coefficient) in zip(self._forces, self.loops, strict=True):
            params = coefficient * strengths[..., None]
            if profiles is not None and paths is self.lattice.plaquettes:
                params = params * profiles
            kicks.append(Update(stencil, self.lattice.loops(paths), params, self.weights))
        return kicks

    def stable_step(self, beta: float) -> float:
        """The shortest wave has the squared lattice momentum 4 d, in d dimensions."""
        squared_frequency = 4 * len(self.lattice.shape) * self.lattice.group.force_scale
        return 2 / math.sqrt(squared_frequency * max(beta, 0.5) * self._stiffness)

    def weighted(self, weights: np.ndarray) -> "LoopAction":
        field = math.prod(self.weights, start=self.lattice.from_numpy(weights))
        return LoopAction(self.lattice, self.loops, self._stiffness, (field,))


def plaquette_action(lattice: Lattice, c1: float = 0.0) -> LoopAction:
    """Plaquettes with the coefficient 1 - 8 c1, and 1x2 rectangles with c1. Wilson's has c1 = 0."""
    longer = [Loops(rectangles(len(lattice.shape)), c1)] if c1 else []
    return LoopAction(lattice, [Loops(lattice.plaquettes, 1 - 8 * c1), *longer], 1 + 8 * abs(c1))


def path_action(lattice: Lattice, paths: Paths, coefficient: float) -> LoopAction:
    """A term of any closed paths, which share one coefficient."""
    links_per_plaquette_link = sum(map(len, paths)) / sum(map(len, lattice.plaquettes))
    loops = [Loops(group, coefficient) for group in by_signs(paths)]
    return LoopAction(lattice, loops, abs(coefficient) * links_per_plaquette_link)
