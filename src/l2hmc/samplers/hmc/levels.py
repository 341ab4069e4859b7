"""Nested integrators (Sexton and Weingarten, Nucl. Phys. B 380 (1992) 665).

Each level kicks with the forces of its own terms. In place of a drift it runs the level inside it.
So costly and weak forces go outside, where they are needed less often.
"""

from collections.abc import Sequence
from typing import NamedTuple

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.terms import Term
from l2hmc.ops import Array
from l2hmc.samplers.hmc.integrators import Scheme


class Level(NamedTuple):
    terms: Sequence[Term]
    scheme: Scheme
    steps: int  # in the trajectory, or in each drift of the level outside
    inner: "Level | None" = None

    def all_terms(self) -> list[Term]:
        return [*self.terms, *(self.inner.all_terms() if self.inner else ())]

    def refreshed(self, x: Array, noise: Noise) -> "Level":
        """These levels for a trajectory from x, with each term's auxiliary fields drawn afresh."""
        terms = [term.refresh(x, noise.at("term", n)) for n, term in enumerate(self.terms)]
        return self._replace(
            terms=terms, inner=self.inner and self.inner.refreshed(x, noise.at("inner"))
        )

    def force_evals(self) -> int:
        """Those of the innermost level, in one trajectory."""
        if not self.inner:
            return self.scheme.force_evals(self.steps)
        return self.steps * len(self.scheme.drifts) * self.inner.force_evals()

    def work(self, lattice: Lattice) -> float:
        """The operations of one trajectory of one chain."""
        forces, drifts = self.scheme.force_evals(self.steps), self.steps * len(self.scheme.drifts)
        displacing = (forces - 1 - drifts) * lattice.drift_work
        drifting = drifts * (self.inner.work(lattice) if self.inner else lattice.drift_work)
        return forces * sum(term.work() for term in self.terms) + displacing + drifting

    def innermost_work(self, lattice: Lattice) -> float:
        """The part of `work` that the innermost level takes."""
        if not self.inner:
            return self.work(lattice)
        return self.steps * len(self.scheme.drifts) * self.inner.innermost_work(lattice)

    def integrate(self, lattice: Lattice, x: Array, v: Array, length: float) -> tuple[Array, Array]:
        """The links and momenta after this time. The map is reversible and keeps the volume."""
        ops, eps = lattice.ops, length / self.steps
        drifts, kicks, displacements = self.scheme.schedule(self.steps)
        displacements = None if displacements is None else eps * displacements
        strengths = ops.asarray(-eps * kicks, lattice.dtype)
        stencils = [None] if self.inner else [term.kicks(strengths) for term in self.terms]
        if all(stencils):
            steps = ops.asarray(eps * drifts, lattice.dtype)
            every_kick = [kick for own in stencils for kick in own or ()]
            return lattice.trajectory(x, v, steps, every_kick, displacements)

        for row, (step, kick) in enumerate(
            zip((eps * drifts).tolist(), (-eps * kicks).tolist(), strict=True)
        ):
            if step and self.inner:
                x, v = self.inner.integrate(lattice, x, v, step)
            elif step:
                x = lattice.drift(x, v, step)
            force = self._force(x)
            if displacements is not None and displacements[row]:
                force = self._force(lattice.drift(x, force, kick * displacements[row]))
            v = v + kick * force
        return x, v

    def _force(self, x: Array) -> Array:
        first, *rest = (term.force(x) for term in self.terms)
        return sum(rest, first)
