"""`experiment.trainer`: single steps for notebooks, with NumPy in and `(x, metrics)` out."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.build.leapfrog import LeapfrogSampler
from l2hmc.build.simulation import Simulation
from l2hmc.configs.schema.validate import replace
from l2hmc.configs.scripts.records import State as PhasePoint
from l2hmc.errors import ConfigError
from l2hmc.samplers import Noise, Sequence, State, Transition
from l2hmc.samplers.chains import Chains
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.training.loop import Metrics, learn
from l2hmc.training.schedules import learning_rate

LinksAndBeta = tuple[ArrayLike, float] | PhasePoint  # a step draws its own momenta


def checked_array(
    name: str, values: ArrayLike, shape: tuple[int, ...], kinds: str = "fiu"
) -> np.ndarray:
    """`values` as an array [chain, *shape], of one of these `kinds` of NumPy type."""
    array = np.asarray(values)
    if array.shape[1:] != shape or not array.size or array.dtype.kind not in kinds:
        raise ConfigError(
            f"{name} is {array.dtype} {list(array.shape)}, "
            f"and must be {'complex' if 'c' in kinds else 'real'} "
            f"[chain, {', '.join(map(str, shape))}]"
        )
    return array


def checked_links(simulation: Simulation, x: ArrayLike) -> np.ndarray:
    if (split := simulation.config.split) > 1:
        raise ConfigError(
            f"links as an array need each lattice whole on one rank, and split={split}"
        )
    return checked_array(
        "x", x, simulation.lattice.link_shape, simulation.lattice.group.link_dtype_kinds
    )


def checked_beta(beta: float) -> float:
    if not 0 <= float(beta) < math.inf:
        raise ConfigError(f"beta={beta}: use a finite number that is not negative")
    return float(beta)


def hmc_changes(eps: float | None, nleapfrog: int | None) -> dict[str, Any]:
    """The keys that these arguments stand for."""
    given = {"dynamics.eps_hmc": eps, "hmc.nleapfrog": nleapfrog}
    return {key: value for key, value in given.items() if value is not None}


class Trainer:
    def __init__(
        self, simulation: Simulation, placement: Callable[[], AbstractContextManager]
    ) -> None:
        self.simulation, self._placement = simulation, placement

    def __repr__(self) -> str:
        return f"<Trainer after {self.simulation.updates} optimizer steps>"

    def train_step(self, state: LinksAndBeta) -> tuple[np.ndarray, Metrics]:
        """One trajectory from `(x, beta)`, and one optimizer step on its loss."""
        simulation = self.simulation
        lr = learning_rate(simulation.config.learning_rate, simulation.updates, math.inf)
        with self._placement():
            chains, row = learn(simulation.trained, simulation.measurer, *self._start(state), lr)
            return simulation.lattice.links_to_numpy(chains.state.x), row

    def eval_step(self, state: LinksAndBeta) -> tuple[np.ndarray, Metrics]:
        """One draw of the learned sampler."""
        with self._placement():
            return self._sample(LeapfrogSampler(self.simulation).learned_moves(), state)

    def hmc_step(
        self, state: LinksAndBeta, eps: float | None = None, nleapfrog: int | None = None
    ) -> tuple[np.ndarray, Metrics]:
        """One HMC trajectory with `hmc.integrator`, or leapfrog if that is not set."""
        config = replace(self.simulation.config, hmc_changes(eps, nleapfrog))
        settings = HmcSettings(
            config.hmc.integrator or "leapfrog",
            config.dynamics.eps_hmc or config.eps,
            config.hmc.nleapfrog or config.dynamics.nleapfrog,
        )
        with self._placement():
            return self._sample(self.simulation.dynamics.hmc(settings), state)

    def _start(self, state: LinksAndBeta) -> tuple[Chains, float, Noise]:
        simulation = self.simulation
        x, beta = (state.x, state.beta) if isinstance(state, PhasePoint) else state
        x, beta = checked_links(simulation, x), checked_beta(beta)
        chains = Chains.at(State(simulation.lattice.links_from_numpy(x), {}), simulation.measurer)
        return chains, beta, simulation.fresh_noise().from_chain(simulation.ranks.rank * len(x))

    def _sample(self, trajectory: Transition, state: LinksAndBeta) -> tuple[np.ndarray, Metrics]:
        simulation, (chains, beta, noise) = self.simulation, self._start(state)
        transition = Sequence(trajectory, simulation.moves(beta))
        moved, statistics = transition.step(chains.state, beta, noise)
        _, row = chains.moved_to(moved, simulation.measurer, flow=True)
        return simulation.lattice.links_to_numpy(moved.x), row | statistics
