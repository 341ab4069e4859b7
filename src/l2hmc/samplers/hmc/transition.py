"""Hamiltonian Monte Carlo (Duane et al., Phys. Lett. B 195 (1987) 216), for any levels of terms."""

import weakref
from collections.abc import Callable
from copy import copy
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.terms import GaugeTerm, Term
from l2hmc.ops import Array, to_host
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.metropolis import Proposal, TrajectoryTransition, accept, finite_or_infinite
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.starts import Starts


class HmcSettings(NamedTuple):
    integrator: str
    eps: float  # the step size
    nleapfrog: int  # the mean number of steps

    @property
    def length(self) -> float:
        """The mean length of a trajectory."""
        return self.eps * self.nleapfrog

    @property
    def force_evals(self) -> int:
        """The force evaluations in a trajectory of the mean length."""
        return INTEGRATORS[self.integrator].force_evals(self.nleapfrog)


class Trajectory(NamedTuple):
    end: Proposal
    dH: Array
    before: dict[Term, Array]  # the value of each term at the start
    after: dict[Term, Array]


class Hmc(TrajectoryTransition):
    """`levels(beta)` gives the terms and their integrator, whose outermost step size is `eps`.

    The length of each trajectory varies by up to the fraction `jitter`, which avoids resonances.
    The number of steps changes with it, so that the step size stays close to `eps`.
    """

    name = "HMC"

    def __init__(
        self, lattice: Lattice, levels: Callable[[float], Level], eps: float, jitter: float = 0.0
    ) -> None:
        self._lattice, self._eps, self._jitter = lattice, eps, jitter
        self._levels = lru_cache(1)(levels)
        self.force_evals = levels(1.0).force_evals()
        # The links that the last step returned, and each term's value on them.
        self._carried: tuple[Callable[[], Array], dict[Term, Array]] = (lambda: None, {})

    def _drawn(self, x: Array, beta: float, noise: Noise) -> tuple[Level, float]:
        """The levels of one trajectory, and its length."""
        level = self._levels(beta).refreshed(x, noise)
        steps = level.steps * (1 + self._jitter * noise.generator("jitter").uniform(-1, 1))
        return level._replace(steps=max(round(steps), 1)), self._eps * steps

    def _proposal(self, level: Level, x: Array, v: Array, length: float) -> Proposal:
        lattice = self._lattice
        logdet = lattice.ops.asarray(np.zeros(lattice.nchains(x)), "float64")
        return Proposal(*level.integrate(lattice, x, v, length), logdet, {})

    def propose(self, x: Array, v: Array, beta: float, noise: Noise) -> Proposal:
        level, length = self._drawn(x, beta, noise)
        return self._proposal(level, x, v, length)

    def retrace(self, x: Array, end: Proposal, beta: float, noise: Noise) -> Proposal:
        level, length = self._drawn(x, beta, noise)
        back = self._proposal(level, end.x, -end.v, length)
        return back._replace(v=-back.v)

    def there_and_back(self, x: Array, beta: float, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        """dH of a trajectory, and of that and its reverse together, which should be 0."""
        lattice, (level, length) = self._lattice, self._drawn(x, beta, noise)
        v = noise.momenta(lattice.nchains(x))
        end = self._proposal(level, x, v, length).projected(lattice)
        back = self._proposal(level, end.x, -end.v, length).projected(lattice)
        first, *later = (
            lattice.ops.to_numpy(lattice.dot(w, w) / 2 + sum(t.value(y) for t in level.all_terms()))
            for y, w in ((x, v), end[:2], back[:2])
        )
        return later[0] - first, later[1] - first

    @np.errstate(over="ignore", invalid="ignore")  # such a proposal is rejected
    def attempt(self, x: Array, beta: float, noise: Noise) -> Trajectory:
        """A trajectory from new momenta, with no decision on it."""
        lattice = self._lattice
        (level, length), v = self._drawn(x, beta, noise), noise.momenta(lattice.nchains(x))
        end = self._proposal(level, x, v, length).projected(lattice)

        returned, carried = self._carried
        known = carried if returned() is x else {}
        before = {t: known[t] if t in known else t.value(x) for t in level.all_terms()}
        after = {term: term.value(end.x) for term in before}
        change = lattice.kinetic_change(v, end.v) + sum(after[t] - before[t] for t in before)
        return Trajectory(end, finite_or_infinite(lattice.ops, change), before, after)

    def diagnostics(self) -> Statistics:
        """What it records of the latest trajectory, besides its acceptance."""
        return {}

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, ops, x = self._lattice, self._lattice.ops, state.x
        end, dH, before, after = self.attempt(x, beta, noise)
        x, record = accept(lattice, x, end, dH, noise.uniform("accept", lattice.nchains(x)))

        lasting = before.keys() & self._levels(beta).all_terms()
        kept = {t: ops.where(record["acc_mask"] > 0, after[t], before[t]) for t in lasting}
        self._carried = weakref.ref(x), kept
        return state._replace(x=x), to_host(ops, record) | self.diagnostics()


class MolecularDynamics:
    """The trajectories of one gauge action, on one level."""

    def __init__(self, action: Action, jitter: float) -> None:
        self.action, self.lattice, self.jitter = action, action.lattice, jitter

    def with_action(self, action: Action) -> Self:
        """The same for another gauge action."""
        other = copy(self)
        other.action = action
        return other

    def level(self, settings: HmcSettings, beta: float) -> Level:
        scheme = INTEGRATORS[settings.integrator]
        return Level([GaugeTerm(self.action, beta)], scheme, settings.nleapfrog)

    def unplaced(self, settings: HmcSettings) -> Hmc:
        """HMC on arrays of the action's own lattice."""
        return Hmc(self.lattice, lambda beta: self.level(settings, beta), settings.eps, self.jitter)

    def hmc(self, settings: HmcSettings) -> Transition:
        return placed(self.unplaced(settings), self.lattice)

    @cached_property
    def settling(self) -> Transition:
        return placed(Settling(self), self.lattice)

    def cautious(self, beta: float) -> Hmc:
        """Short trajectories that are stable on any links."""
        return self.unplaced(HmcSettings("leapfrog", 0.2 * self.action.stable_step(beta), 12))

    def starts(self, name: str, heat_bath: Transition | None = None, updates: int = 0) -> Starts:
        return Starts(name, self.settling, heat_bath, updates)


class Settling(Transition):
    """A short trajectory with no Metropolis step. It is not exact.

    It is for thermalisation: far from equilibrium dH grows with the volume, and a Metropolis step
    would accept nothing.
    """

    def __init__(self, dynamics: MolecularDynamics) -> None:
        self._dynamics, self.statistics = dynamics, {}

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, x = self._dynamics.lattice, state.x
        with np.errstate(over="ignore", invalid="ignore"):
            end = self._dynamics.cautious(beta).propose(
                x, noise.momenta(lattice.nchains(x)), beta, noise
            )
            is_finite = lattice.ops.isfinite(lattice.dot(end.v, end.v))
        return state._replace(x=lattice.select(is_finite, lattice.project(end.x), x)), {}
