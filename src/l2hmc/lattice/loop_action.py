"""Actions that are sums over closed paths: S = beta sum c (1 - Re tr(loop) / N)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.recording import operations
from l2hmc.kernels.stencil import Update
from l2hmc.lattice import stencils
from l2hmc.lattice.actions import Action
from l2hmc.lattice.boundary import link_weights
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.paths import Paths, by_signs, links_of, rectangles, signs
from l2hmc.ops import Array


class Loops(NamedTuple):
    """Paths with the same `signs`, each taken at every site, and their coefficient."""

    paths: Paths
    coefficient: float


def _flow_weights(lattice: Lattice, paths: Paths) -> np.ndarray:
    """[t, path, link]: the weight of each loop, over that of each of its links."""
    extent, dimensions = lattice.shape[0], len(lattice.shape)
    links = [links_of(path, dimensions) for path in paths]
    later, mu = np.transpose([[(site[0], mu) for site, mu in own] for own in links], (2, 0, 1))
    times = (np.arange(extent)[:, None, None] + later) % extent
    return (
        lattice.loop_weights(paths) / np.maximum(link_weights(extent, dimensions), 0.5)[times, mu]
    )


class LoopAction(Action):
    """`stiffness` is about the largest squared frequency, in units of the Wilson action's.

    `weights` is empty, or holds the field of the links' weights. With `for_the_flow`, the
    links within the ends of an open lattice get twice their force.
    """

    def __init__(
        self,
        lattice: Lattice,
        loops: Sequence[Loops],
        stiffness: float,
        weights: tuple[Array, ...] = (),
        for_the_flow: bool = False,
    ) -> None:
        assert not (weights and lattice.is_open)
        self.lattice, self.loops, self.weights = lattice, tuple(loops), weights
        self._stiffness = stiffness
        kind: stencils.Weights = "loop" if lattice.is_open else "links" if weights else "none"
        of_forces = "forces" if lattice.is_open and for_the_flow else kind
        self._forces = [stencils.force(lattice.group, signs(a.paths[0]), of_forces) for a in loops]
        self._values = [stencils.action(lattice.group, signs(a.paths[0]), kind) for a in loops]
        self._of_slices = [
            (_flow_weights if for_the_flow else Lattice.loop_weights)(lattice, paths)
            for paths, _ in (loops if lattice.is_open else ())
        ]

    def _constants(self, number: int) -> tuple[Array, ...]:
        """What the stencils of these loops read besides the links."""
        lattice = self.lattice
        return (lattice.slice_field(self._of_slices[number]),) if lattice.is_open else self.weights

    def _applied(self, update: Update, x: Array) -> Array:
        constants = [self.lattice.for_chains(a, x) for a in update.constants]
        return self.lattice.apply(update.stencil, update.pattern, [x, *constants], update.params)

    @property
    def is_wilson(self) -> bool:
        """Whether every plaquette of a periodic lattice counts once, and nothing else."""
        is_plain = not (self.weights or self.lattice.is_open)
        return is_plain and self.loops == ((self.lattice.plaquettes, 1),)

    def __add__(self, other: Action) -> Action:
        """A sum of loops is a `LoopAction` again, which the heat bath can sample."""
        if not isinstance(other, LoopAction) or self.weights or other.weights:
            return super().__add__(other)
        return LoopAction(
            self.lattice, self.loops + other.loops, self._stiffness + other._stiffness
        )

    def value(self, x: Array) -> Array:
        lattice, total = self.lattice, 0.0
        for n, (stencil, (paths, c)) in enumerate(zip(self._values, self.loops, strict=True)):
            sums = self._applied(Update(stencil, lattice.loops(paths), None, self._constants(n)), x)
            total = total + c * lattice.totals(sums)[0]
        return total

    def force(self, x: Array) -> Array:
        return self.impulse(x, self.lattice.ops.asarray(1.0, self.lattice.dtype))

    def work(self) -> float:
        counts = zip(self._forces, self.loops, strict=True)
        return self.lattice.geometry.volume * sum(
            operations(f, 1) * len(a.paths) for f, a in counts
        )

    def impulse(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        first, *rest = (self._applied(kick, x) for kick in self.kicks(strength, profile))
        return sum(rest, first)

    def kicks(self, strengths: Array, profiles: Array | None = None) -> list[Update]:
        kicks = []
        for n, (paths, coefficient) in enumerate(self.loops):
            params = coefficient * strengths[..., None]
            if profiles is not None and paths is self.lattice.plaquettes:
                params = params * profiles
            kicks.append(
                Update(self._forces[n], self.lattice.loops(paths), params, self._constants(n))
            )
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
