"""Plain Hamiltonian Monte Carlo."""

from typing import NamedTuple

from l2hmc.dynamics.integrators import INTEGRATORS
from l2hmc.dynamics.metropolis import Proposal
from l2hmc.dynamics.randomness import Noise
from l2hmc.dynamics.splitting import Splitting
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array


class HmcSettings(NamedTuple):
    integrator: str
    eps: float
    nleapfrog: int

    @property
    def force_evals(self) -> int:
        """In a trajectory of the mean length."""
        return INTEGRATORS[self.integrator].force_evals(self.nleapfrog)


class Hmc:
    def __init__(self, lattice: Lattice, jitter: float) -> None:
        self._lattice, self._jitter = lattice, jitter
        self._splitting = Splitting(lattice)

    def propose(
        self, settings: HmcSettings, x: Array, v: Array, beta: Array, noise: Noise
    ) -> Proposal:
        """The length is jittered, so that no mode returns to its start in every trajectory.

        The number of steps takes up what it can of that, and the step size stays near its optimum.
        """
        lattice = self._lattice
        length = settings.nleapfrog * (1 + self._jitter * noise.generator("jitter").uniform(-1, 1))
        steps = max(round(length), 1)
        eps = settings.eps * length / steps
        unit = INTEGRATORS[settings.integrator].schedule(steps)
        schedule = {name: lattice.ops.asarray(eps * a, lattice.dtype) for name, a in unit.items()}
        return self._splitting.run(schedule, x, v, beta)
