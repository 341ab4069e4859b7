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
        return INTEGRATORS[self.integrator].force_evals(self.nleapfrog)


class Hmc:
    def __init__(self, lattice: Lattice, jitter: float) -> None:
        self._lattice, self._jitter = lattice, jitter
        self._splitting = Splitting(lattice)

    def propose(
        self, settings: HmcSettings, x: Array, v: Array, beta: Array, noise: Noise
    ) -> Proposal:
        """The step size is jittered, so that no mode returns to its start in every trajectory."""
        lattice = self._lattice
        eps = settings.eps * (1 + self._jitter * noise.generator("jitter").uniform(-1, 1))
        unit = INTEGRATORS[settings.integrator].schedule(settings.nleapfrog)
        schedule = {name: lattice.ops.asarray(eps * a, lattice.dtype) for name, a in unit.items()}
        return self._splitting.run(schedule, x, v, beta)
