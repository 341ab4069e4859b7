"""The physics objects of one run, which its samplers and stages share."""

import json
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Protocol

from l2hmc.build.framework import Framework
from l2hmc.build.start_file import offer_start_file
from l2hmc.build.theory import (
    build_action,
    build_dynamics,
    build_lattice,
    build_mesons,
    build_observables,
)
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import ignores_quarks
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.observables.measurer import Measurer
from l2hmc.plugins.modules import UserCoordinate
from l2hmc.plugins.observables import UserObservable
from l2hmc.samplers import Noise, Repeat, Sequence, Transition
from l2hmc.samplers.built_in import Learned, Setup, Weights
from l2hmc.samplers.determinant.hops import determinant_hops
from l2hmc.samplers.diffusion.move import DiffusionMove
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.pilot import Tuning
from l2hmc.samplers.starts import is_far_from_equilibrium
from l2hmc.samplers.winding import winding_hops
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.training.batch_loss import LeapfrogWeights


class Memory(Protocol):
    def check(self, parameters: int = 0) -> None:
        """Refuses a run that, with networks of this size, would not fit."""

    def spare_copies(self) -> float:
        """As in `Setup`."""


class Simulation(Setup):
    """The weights of the `learned_class` are built only when something asks for them."""

    def __init__(
        self,
        config: Config,
        framework: Framework,
        ranks: Ranks,
        memory: Memory,
        learned_class: type[Learned],
    ) -> None:
        assert config.seed is not None
        self.config, self.ranks, self.framework, self.memory = config, ranks, framework, memory
        self.learned_class = learned_class
        lattice = self.lattice = build_lattice(config, framework, ranks)
        offer_start_file(lattice, config, ranks)
        self.noise = Noise(lattice, config.rng == "portable", (_stream_of(config),))
        self.action = build_action(config, lattice)
        on_host = self.action if lattice.host is lattice else build_action(config, lattice.host)
        self.dynamics = build_dynamics(config, on_host, ranks)
        updates = config.heatbath.thermalise * is_far_from_equilibrium(config.start)
        heat_bath = HeatBath(Sweeps(self.action)) if updates else None
        self.starts = self.dynamics.starts(config.start, heat_bath, updates)

        observables = [build_observables(config, lattice)]
        self.standard_observables = observables[0]
        occasional = build_mesons(config, lattice)
        for block in (entry for entry in config.observables if isinstance(entry, dict)):
            taken = Measurer(observables, occasional).sampled_columns
            observables.append(UserObservable(block, self.noise, taken))
        self.measurer = Measurer(observables, occasional)

        self.calls = 0  # of `fresh_noise`
        self.weights: Weights | None = None  # until `learned` is first used
        self._hops = cache(partial(winding_hops, on_host))
        if isinstance(self.dynamics, QuarkDynamics):
            self._hops = cache(partial(determinant_hops, self.dynamics))
        self._diffusion: Callable[[float], Transition] = lru_cache(1)(self._fit_diffusion)

    def fresh_noise(self) -> Noise:
        """New random numbers, for work that a user asks for outside the run's stages."""
        self.calls += 1
        return self.noise.at("by hand", self.calls)

    @property
    def tuning(self) -> Tuning:
        config, noise = self.config, self.noise.at("tune")
        flow = (config.flow.every, config.flow_time)
        return Tuning(config.hmc.tune_seconds, self.starts, self.measurer, *flow, noise, self.ranks)

    def coordinate(self) -> UserCoordinate:
        block = self.config.bias.coordinate
        assert block
        kind = (self.config.framework, self.framework.native_module)
        return UserCoordinate("bias.coordinate", block, *kind, self.lattice)

    def spare_copies(self) -> float:
        return self.memory.spare_copies()

    def refuse_unlearnable(self) -> None:
        if not self.config.can_learn:
            raise ConfigError(ignores_quarks(self.config, "eval"))

    @property
    def learned(self) -> Weights:
        self.refuse_unlearnable()
        self.weights = self.weights or self.learned_class.first_weights(self, self.config.seed)
        return self.weights

    @property
    def trained(self) -> LeapfrogWeights:
        """The same, for work that needs a learned map."""
        if not isinstance(learned := self.learned, LeapfrogWeights):
            raise ConfigError(
                f"network={self.config.network.kind} learns no map of links and momenta: "
                "use train() and evaluate() in place of single steps"
            )
        return learned

    @property
    def updates(self) -> int:
        """The training steps taken so far."""
        return self.weights.updates if self.weights else 0

    def load(self, checkpoint: Checkpoint) -> None:
        """Starts from another run's weights. If it never built any, its seed gives them."""
        if checkpoint.has_weights:
            self.learned.restore(checkpoint, with_optimizer=False)
        else:
            self.weights = self.learned_class.first_weights(self, checkpoint.config["seed"])

    def resume(self, checkpoint: Checkpoint) -> None:
        """Returns to the state of this run's own checkpoint."""
        self.calls = max(self.calls, checkpoint.progress["calls"])
        if checkpoint.has_weights:
            self.learned.restore(checkpoint, with_optimizer=True)
        else:
            self.weights = None

    def hops(self, count: int) -> Transition:
        return self._hops(count)

    def moves(self, beta: float, hops: int = 0) -> Transition:
        """The winding hops and diffusion moves that follow each measured trajectory."""
        hops, diffusions = self.config.winding or hops, self.config.diffusion.moves
        moves = [self.hops(hops)] if hops else []
        moves += [Repeat(self._diffusion(beta), diffusions)] if diffusions else []
        return Sequence(*moves)

    def _fit_diffusion(self, beta: float) -> Transition:
        sizes, noise = self.config.diffusion, self.noise.at("diffusion")
        parts = (self.action, self.dynamics.settling, self.framework.learner_class)
        return DiffusionMove(*parts, beta, sizes.nsteps, sizes.fit_steps, noise)


def _stream_of(config: Config) -> str:
    """The root of all random numbers. One seed gives independent chains in different theories."""
    theory = [config.dynamics.latvolume, config.beta, config.c1, config.action_terms]
    theory += [config.quarks.flavours, config.kappa, config.quarks.csw] * bool(config.kappa)
    theory += ["open"] * config.is_open
    start = config.start_sha256 if config.starts_from_a_file else config.start
    return json.dumps([config.seed, *theory, start], sort_keys=True, default=str)
