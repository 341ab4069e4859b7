"""Solvers of the Dirac equation, in mixed precision.

A cycle iterates in float32 on the true residue, which is then computed afresh in float64. A chain
is solved once that true residue is below the tolerance, relative to its source. Every solve starts
from 0, so its result depends on the links and the source alone, and HMC stays reversible.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from l2hmc.kernels.stencil import Step
from l2hmc.ops import Array
from l2hmc.quarks.krylov import Progress, bicgstab, conjugate_gradient
from l2hmc.quarks.operator import Dirac, Preconditioned

Method = Callable[[Preconditioned, int], list[Step]]

MOST_ITERATIONS = 20_000
TIGHT_TOLERANCE = 1e-12

# The smallest |r|^2 that a cycle aims at, from 1. Rounding would make a smaller one untrue.
_FLOORS = {"float32": 1e-12, "float64": 1e-28}
_MARGIN = 0.8  # of a cycle's goal, for the drift of its iterated residue
_LEAST_GAIN = 0.25  # a cycle that leaves more of |r|^2 has stagnated
_LONGEST_BICGSTAB_CYCLE = 400
_REST_OF_A_CYCLE = 15  # in products with M in float32
_FIRST_RUN, _LONGEST_RUN = 8, 200  # iterations between two looks at the residue


@dataclass
class Tally:
    """What the solves have cost. The arrays have a number for each chain."""

    iterations: Any = 0
    failures: Any = 0
    products: float = 0.0  # with M in float32, of one spinor, as a mean over the chains
    cycles: int = 0
    forces: float = 0.0  # of pseudofermions, or their like


@dataclass
class Solver(ABC):
    """A chain whose solve fails gets a solution of NaN."""

    tolerance: float = TIGHT_TOLERANCE
    most_iterations: int = MOST_ITERATIONS  # of one solve
    tally: Tally = field(default_factory=Tally)

    def solve(self, matrix: Preconditioned, source: Array) -> Array:
        """matrix^-1 source."""
        return self._counted(matrix.dirac, *self._solution(matrix, source))

    def solve_both(self, matrix: Preconditioned, source: Array) -> tuple[Array, Array]:
        """Y = (M^+)^-1 source, and X = M^-1 Y."""
        y = self.solve(matrix.adjoint, source)
        return y, self.solve(matrix, y)

    def propagate(self, dirac: Dirac, source: Array) -> Array:
        """D^-1 source, on the whole lattice."""
        return dirac.completed(self.solve(Preconditioned(dirac), dirac.even_source(source)), source)

    @abstractmethod
    def _solution(self, matrix: Preconditioned, source: Array) -> tuple[Array, np.ndarray]:
        """matrix^-1 source, and for which chains it was found."""

    def _counted(self, dirac: Dirac, solution: Array, solved: np.ndarray) -> Array:
        """A failure that only follows from an earlier one is not counted."""
        if solved.all():
            return solution
        was_solvable = dirac.has_finite_links & (self.tally.failures == 0)
        self.tally.failures = self.tally.failures + (was_solvable & ~solved)
        return dirac.layout.scaled(np.where(solved, 1, np.nan), solution)

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def _refined(
        self,
        method: Method,
        matrix: Preconditioned,
        source: Array,
        cycles: dict[str, int],
        times: Callable[[Array], Array] | None = None,
        lift: Callable[[Array], Array] = lambda step: step,
    ) -> tuple[Array, np.ndarray]:
        """Solves times(x) = source, by default with times = matrix.

        `cycles` has the longest cycle of each type, and a chain that stagnates in one type goes on
        in the next. `lift` turns what a cycle finds into a change of x.
        """
        layout = matrix.dirac.layout
        x, r, square = layout.ops.zeros_like(source), source, layout.squared_norms(source)
        target, left = self.tolerance**2 * square, np.full(len(square), self.most_iterations)
        for dtype, longest in cycles.items():
            hopeful = matrix.dirac.has_finite_links
            while (wanted := hopeful & (square > target) & (left > 0)).any():
                norm = np.where(wanted, np.sqrt(square), np.inf)
                goal = np.where(wanted, np.maximum(_MARGIN * target / square, _FLOORS[dtype]), 2)
                start, unit = (
                    Progress(1.0, goal, np.minimum(left, longest)),
                    layout.scaled(1 / norm, r),
                )
                if dtype == "float32":
                    single = matrix._replace(dirac=matrix.dirac.single)
                    step, taken = self._cycle(method, single, layout.to_single(unit), start)
                    step = layout.from_single(step)
                else:
                    step, taken = self._cycle(method, matrix, unit, start)
                trial = x + layout.scaled(norm, lift(step))
                residue = source - (times or matrix)(trial)
                new_square = layout.squared_norms(residue)
                better = wanted & (new_square < np.maximum(_LEAST_GAIN * square, target))
                x, r = layout.select(better, trial, x), layout.select(better, residue, r)
                square, hopeful, left = np.where(better, new_square, square), better, left - taken
        return x, square <= target

    def _cycle(
        self, method: Method, matrix: Preconditioned, r: Array, start: Progress
    ) -> tuple[Array, np.ndarray]:
        """The solution for a residue of norm 1, and the iterations of each chain."""
        layout, tally = matrix.dirac.layout, self.tally
        state = layout.numbers_to_field(np.stack(np.broadcast_arrays(*start), 1))
        fields = {"r": r, "p": r, "b": r, "x": layout.ops.zeros_like(r), "state": state}
        iteration = layout.iteration(
            method(matrix, layout.sources(r)), matrix.dirac.fields | fields
        )
        count, done = _FIRST_RUN, 0
        while count:
            iteration.run(count)
            now = Progress(*layout.field_to_numbers(iteration.field("state")).T)
            count = _next_run(now, done := done + count)
        taken = np.rint(start.left - now.left).astype(int)
        tally.iterations, tally.cycles = tally.iterations + taken, tally.cycles + 1
        tally.products += (2 * taken.mean() + _REST_OF_A_CYCLE) * layout.sources(r)
        return iteration.field("x"), taken


def _next_run(now: Progress, done: int) -> int:
    """Somewhat fewer iterations than the slowest chain seems to need. It is 0 once all are done."""
    if not (active := (now.square > now.goal) & (now.left > 0.5)).any():
        return 0
    rate = np.maximum(-np.log(now.square[active]), 1.0) / done
    needed = np.minimum(np.log(now.square / now.goal)[active] / rate, now.left[active]).max()
    return math.ceil(min(0.8 * needed + 0.02 * done, 2 * done, _LONGEST_RUN))


class ConjugateGradient(Solver):
    """CG on the normal equations. It converges for any matrix that can be inverted."""

    @property
    def _cycles(self) -> dict[str, int]:
        return {"float32": math.ceil(self.most_iterations / 2), "float64": self.most_iterations}

    def _solution(self, matrix: Preconditioned, source: Array) -> tuple[Array, np.ndarray]:
        return self._refined(
            conjugate_gradient, matrix, source, self._cycles, lift=matrix.adjoint.__call__
        )

    def solve_both(self, matrix: Preconditioned, source: Array) -> tuple[Array, Array]:
        def normal(x: Array) -> Array:
            return matrix.adjoint(matrix(x))

        found = self._refined(conjugate_gradient, matrix.adjoint, source, self._cycles, normal)
        x = self._counted(matrix.dirac, *found)
        return matrix(x), x


class BiCGStab(Solver):
    """It is the faster unless the quarks are very light. Where it stagnates, CG takes over."""

    def _solution(self, matrix: Preconditioned, source: Array) -> tuple[Array, np.ndarray]:
        layout = matrix.dirac.layout
        x, solved = self._refined(bicgstab, matrix, source, {"float32": _LONGEST_BICGSTAB_CYCLE})
        if solved.all():
            return x, solved
        other = ConjugateGradient(self.tolerance, self.most_iterations, self.tally)
        y, rescued = other._solution(matrix, layout.scaled(~solved, source))
        return layout.select(solved, x, y), solved | rescued


SOLVERS: dict[str, type[Solver]] = {"cg": ConjugateGradient, "bicgstab": BiCGStab}
