"""The diffusion move of U(1), which proposes all the links at once."""

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.noise import Noise
from l2hmc.network.learner import LearnerClass
from l2hmc.ops import to_host
from l2hmc.samplers.diffusion.denoisers import AngleDenoiser
from l2hmc.samplers.diffusion.model import DiffusionModel
from l2hmc.samplers.metropolis import Metropolis
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.starts import Starts
from l2hmc.storage.columns import Column

COLUMNS = {"diffusion_acc": Column("diffusion accepted")}
_FITTED_FIELDS, _RATE = 512, 0.02


class DiffusionMove(Transition):
    """Fits a model of `nsteps` noising steps at this beta, to fields from short trajectories.

    The fit depends on `noise` alone, so a resumed run gets the same model.
    """

    name = "diffusion move"
    statistics = COLUMNS
    reversible = True

    def __init__(
        self,
        action: Action,
        settling: Transition,
        learner_class: LearnerClass,
        beta: float,
        nsteps: int,
        fit_steps: int,
        noise: Noise,
    ) -> None:
        self._metropolis, lattice = Metropolis(action), action.lattice
        fields = Starts("hot", settling).settled(beta, _FITTED_FIELDS, noise)
        denoiser = AngleDenoiser(action, nsteps, beta)
        rng = noise.generator("fit")
        self._model = DiffusionModel(lattice.ops, lattice.dtype, learner_class, denoiser, rng)
        self._model.fit(lattice.ops.to_numpy(fields), fit_steps, _FITTED_FIELDS, _RATE)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice = self._metropolis.lattice
        count, coupling = lattice.nchains(state.x), lattice.ops.asarray(beta, "float64")
        generators = noise.per_chain("paths", count)
        draws = [self._model.paths.draws(rng, tuple(state.x.shape[:-1])) for rng in generators]
        proposed, log_odds = self._model.propose(state.x, np.stack(draws, -1))
        uniform = noise.uniform("accept", count)
        x, chance = self._metropolis.after_move(state.x, proposed, log_odds, coupling, uniform)
        return state._replace(x=x), to_host(lattice.ops, {"diffusion_acc": chance})
