"""The steps of a run, for the stages and for notebooks."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.distributed.ranks import Ranks
from l2hmc.dynamics.denoisers import AngleDenoiser
from l2hmc.dynamics.hmc import HmcSettings
from l2hmc.dynamics.learned import LearnedSampler
from l2hmc.dynamics.randomness import Noise
from l2hmc.dynamics.winding import WindingHop
from l2hmc.errors import ConfigError
from l2hmc.experiment.build import build_lattice, build_layers
from l2hmc.experiment.chains import Chains, Metrics, Move, Propose, Stepper
from l2hmc.experiment.denoising import DiffusionModel, DiffusionMove
from l2hmc.experiment.ensemble import offer_start_file
from l2hmc.experiment.learner import twin_learner
from l2hmc.experiment.model import LearnerClass, Model
from l2hmc.ops import Array, Ops
from l2hmc.training.schedules import learning_rate

State = tuple[ArrayLike, float]

_DIFFUSION_POINTS = 512


def checked_array(
    name: str, values: ArrayLike, shape: tuple[int, ...], kinds: str = "fiu"
) -> np.ndarray:
    array = np.asarray(values)
    if array.shape[1:] != shape or not array.size or array.dtype.kind not in kinds:
        raise ConfigError(
            f"{name} is {array.dtype} {list(array.shape)}, "
            f"and must be {'complex' if 'c' in kinds else 'real'} "
            f"[chain, {', '.join(map(str, shape))}]"
        )
    return array


def checked_beta(beta: float) -> float:
    if not 0 <= float(beta) < math.inf:
        raise ConfigError(f"beta={beta}: use a finite number that is not negative")
    return float(beta)


class Trainer:
    """`train_step`, `eval_step` and `hmc_step` are public: NumPy in, and `(x, metrics)` out."""

    def __init__(
        self,
        config: Config,
        ops: Ops,
        cores: int,
        ranks: Ranks,
        learner_class: LearnerClass,
        placement: Callable[[], AbstractContextManager],
    ) -> None:
        assert config.seed is not None
        self.config, self.ranks, self._placement = config, ranks, placement
        self.lattice = build_lattice(ops, config, cores)
        offer_start_file(self.lattice, config)
        self.noise = Noise(self.lattice, config.rng == "portable", (config.seed,))
        layers = build_layers(self.lattice, config)
        self.sampler = LearnedSampler(self.lattice, layers, config.dynamics)
        self.model = Model(config, self.sampler, learner_class, self.noise, ranks)
        self.stepper = Stepper(self.sampler, config.hmc.jitter)
        self._diffusion = lru_cache(1)(self._fit_diffusion)
        self._plain_learner = twin_learner(config.framework).LEARNER
        self.calls = 0  # made by hand: each has its own random numbers

    def train_step(self, state: State) -> tuple[np.ndarray, Metrics]:
        """One trajectory from `(x, beta)`, and one optimizer step on its loss."""
        lr = learning_rate(self.config.learning_rate, self.model.updates, math.inf)
        with self._placement():
            chains, metrics = self.learn(*self._by_hand(state), lr)
            return self.lattice.links_to_numpy(chains.x), metrics

    def eval_step(self, state: State) -> tuple[np.ndarray, Metrics]:
        """One trajectory of the learned sampler."""
        with self._placement():
            return self._sample(self.stepper.learned(self.model.weights()), state)

    def hmc_step(
        self, state: State, eps: float | None = None, nleapfrog: int | None = None
    ) -> tuple[np.ndarray, Metrics]:
        """One HMC trajectory with `hmc.integrator`, or leapfrog if that is not set."""
        given = {"dynamics.eps_hmc": eps, "hmc.nleapfrog": nleapfrog}
        changes = {key: value for key, value in given.items() if value is not None}
        config = replace(self.config, changes)
        settings = HmcSettings(
            config.hmc.integrator or "leapfrog",
            config.dynamics.eps_hmc or config.dynamics.eps,
            config.hmc.nleapfrog or config.dynamics.nleapfrog,
        )
        with self._placement():
            return self._sample(self.stepper.hmc(settings), state)

    def links(self, x: ArrayLike) -> Array:
        return self.lattice.links_from_numpy(self.checked_links(x))

    def checked_links(self, x: ArrayLike) -> np.ndarray:
        return checked_array("x", x, self.lattice.link_shape, self.lattice.link_dtype_kinds)

    def fresh_noise(self) -> Noise:
        self.calls += 1
        return self.noise.at("by hand", self.calls)

    @cached_property
    def _hop(self) -> WindingHop:
        return WindingHop(self.lattice)

    def moves(self, stage: str, beta: float) -> list[Move]:
        """What follows each measured trajectory."""
        hops = self.config.winding or int(stage == "winding")
        moves: list[Move] = [self._hop for _ in range(hops)]
        return moves + [self._diffusion(beta) for _ in range(self.config.diffusion.moves)]

    def _fit_diffusion(self, beta: float) -> DiffusionMove:
        """From the seed alone, so that a resumed run fits the same model again."""
        lattice, config, noise = self.lattice, self.config.diffusion, self.noise.at("diffusion")
        x = self.stepper.settled(noise.links("hot", beta, _DIFFUSION_POINTS), beta, noise)
        denoiser, rng = AngleDenoiser(lattice, config.nsteps, beta), noise.generator("fit")
        model = DiffusionModel(lattice.ops, lattice.dtype, self._plain_learner, denoiser, rng)
        model.fit(lattice.ops.to_numpy(x), config.fit_steps, _DIFFUSION_POINTS, rate=0.02)
        return DiffusionMove(lattice, model)

    def share(self, noise: Noise, total: int) -> tuple[Noise, int]:
        """The random numbers and the count of this rank's chains, of `total`."""
        own = self.ranks.share(total)
        return noise.from_chain(own.start), own.stop - own.start

    def learn(
        self, chains: Chains, beta: float, noise: Noise, lr: float, flow: bool = True
    ) -> tuple[Chains, Metrics]:
        gradients, outcome = self.model.gradients(chains.x, beta, noise)
        norm = self.model.update(gradients, outcome.moments, lr)
        record = outcome.record | self.model.objective.losses(outcome.terms)
        chains, metrics = self.stepper.advance(chains, outcome.x, record, flow)
        return chains, metrics | {
            "beta": beta,
            "lr": lr,
            "grad_norm": norm,
            "skipped": self.model.skipped,
        }

    def _by_hand(self, state: State) -> tuple[Chains, float, Noise]:
        x, beta = state
        chains = self.stepper.observe(self.links(x))
        first = self.ranks.rank * self.lattice.nchains(chains.x)
        return chains, checked_beta(beta), self.fresh_noise().from_chain(first)

    def _sample(self, propose: Propose, state: State) -> tuple[np.ndarray, Metrics]:
        chains, beta, noise = self._by_hand(state)
        moves = self.moves("by hand", beta)
        chains, metrics = self.stepper.step(propose, chains, beta, noise, moves=moves)
        return self.lattice.links_to_numpy(chains.x), metrics
