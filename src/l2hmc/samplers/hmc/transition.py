"""Plain Hamiltonian Monte Carlo (Duane et al., Phys. Lett. B 195 (1987) 216)."""

from functools import cached_property
from typing import NamedTuple

from l2hmc.ops import Array
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.splitting import Splitting
from l2hmc.samplers.metropolis import Metropolis, Proposal, TrajectoryTransition
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import State, Statistics, Transition


class HmcSettings(NamedTuple):
    integrator: str
    eps: float  # the step size
    nleapfrog: int  # the mean number of steps

    @property
    def force_evals(self) -> int:
        """The force evaluations in a trajectory of the mean length."""
        return INTEGRATORS[self.integrator].force_evals(self.nleapfrog)


class MolecularDynamics:
    """The trajectories of one action. They are compiled once, and serve any settings."""

    def __init__(self, metropolis: Metropolis, jitter: float) -> None:
        self.metropolis, self._lattice, self._jitter = metropolis, metropolis.lattice, jitter
        self._splitting = Splitting(metropolis)

    def integrate(
        self, settings: HmcSettings, x: Array, v: Array, beta: Array, noise: Noise
    ) -> Proposal:
        """Integrates (x, v) for about `nleapfrog` steps of size `eps`, and returns the end point.

        The length is jittered to avoid resonances. The number of steps changes with it, so that
        the step size stays close to the one that was tuned.
        """
        lattice = self._lattice
        length = settings.nleapfrog * (1 + self._jitter * noise.generator("jitter").uniform(-1, 1))
        steps = max(round(length), 1)
        eps = settings.eps * length / steps
        unit = INTEGRATORS[settings.integrator].schedule(steps)
        schedule = {name: lattice.ops.asarray(eps * a, lattice.dtype) for name, a in unit.items()}
        return self._splitting.proposal(*self._splitting.advance(schedule, x, v, beta))

    def hmc(self, settings: HmcSettings) -> Transition:
        return placed(Hmc(self, settings), self._lattice)

    @cached_property
    def settling(self) -> Transition:
        return placed(Settling(self), self._lattice)


class Settling(Transition):
    """A short trajectory with no Metropolis step. It is not exact.

    It is for thermalisation: far from equilibrium dH grows with the volume, and a Metropolis step
    would accept nothing.
    """

    def __init__(self, dynamics: MolecularDynamics) -> None:
        self._dynamics, self.statistics = dynamics, {}

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, action = self._dynamics.metropolis.lattice, self._dynamics.metropolis.action
        settings = HmcSettings("leapfrog", 0.2 * action.stable_step(beta), 12)
        v, coupling = noise.momenta(lattice.nchains(state.x)), lattice.ops.asarray(beta, "float64")
        end = self._dynamics.integrate(settings, state.x, v, coupling, noise)
        return state._replace(x=lattice.project(end.x)), {}


class Hmc(TrajectoryTransition):
    name = "HMC"

    def __init__(self, dynamics: MolecularDynamics, settings: HmcSettings) -> None:
        super().__init__(dynamics.metropolis)
        self._dynamics, self._settings, self.force_evals = dynamics, settings, settings.force_evals

    def propose(self, x: Array, v: Array, beta: Array, noise: Noise) -> Proposal:
        return self._dynamics.integrate(self._settings, x, v, beta, noise)

    def retrace(self, end: Proposal, beta: Array, noise: Noise) -> Proposal:
        back = self.propose(end.x, -end.v, beta, noise)
        return back._replace(v=-back.v)
