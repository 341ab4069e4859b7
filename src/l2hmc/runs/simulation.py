"""The physics objects of one run, which its stages share."""

import json
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from l2hmc.configs.schema import Config
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.lattice.u1.action import U1Action
from l2hmc.lattice.u1.fields import U1View
from l2hmc.observables.measurer import Measurer
from l2hmc.ops import Ops
from l2hmc.runs.builder import Framework, build_learned_map, build_theory
from l2hmc.runs.extensions import Extension
from l2hmc.runs.memory import check_memory
from l2hmc.runs.start_file import offer_start_file
from l2hmc.runs.user_parts import UserObservable
from l2hmc.samplers import Noise, Repeat, Sequence, Transition
from l2hmc.samplers.bias.paired import Pairing
from l2hmc.samplers.diffusion.move import DiffusionMove
from l2hmc.samplers.heatbath.transitions import USUAL_OVERRELAX, HeatBath, Updates, updates_for
from l2hmc.samplers.hmc.transition import MolecularDynamics
from l2hmc.samplers.learned.leapfrog import LearnedLeapfrog
from l2hmc.samplers.learned.tiles import TiledShift
from l2hmc.samplers.metropolis import Metropolis
from l2hmc.samplers.noise import key_of
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.starts import Starts, is_far_from_equilibrium
from l2hmc.samplers.winding import winding_hops
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.training.batch_loss import BatchLoss
from l2hmc.training.bias.weights import LearnedBias
from l2hmc.training.weights import GradientHandling, TrainedWeights


class Simulation:
    """The learned sampler's network and optimizer are built only when something asks for them."""

    def __init__(self, config: Config, framework: Framework, ranks: Ranks) -> None:
        assert config.seed is not None
        self.config, self.ranks, self._framework = config, ranks, framework
        self.theory = build_theory(
            config, framework.ops, framework.cores, framework.device.cuda_kernels
        )
        self.lattice, self.action = self.theory.lattice, self.theory.action
        offer_start_file(self.lattice, config)
        self.noise = Noise(self.lattice, config.rng == "portable", (_stream_of(config),))
        self.metropolis = Metropolis(self.lattice, self.action)
        host = self.theory.on_host
        self._sampling = Metropolis(host.lattice, host) if host else self.metropolis
        self.dynamics = MolecularDynamics(self._sampling, config.hmc.jitter)
        updates = config.heatbath.thermalise * is_far_from_equilibrium(config.start)
        heat_bath = HeatBath(self.heat_bath, USUAL_OVERRELAX, 1) if updates else None
        self.starts = Starts(config.start, self.dynamics.settling, heat_bath, updates)

        observables = [self.theory.observables, *self.theory.further]
        for block in (entry for entry in config.observables if isinstance(entry, dict)):
            observables.append(UserObservable(block, self.noise, Measurer(observables).columns))
        self.measurer = Measurer(observables)

        self.calls = 0  # of `fresh_noise`
        self.weights: TrainedWeights | LearnedBias | None = None  # until `learned` is first used
        self.hops: Callable[[int], Transition] = cache(partial(winding_hops, self._sampling))
        self._diffusion: Callable[[float], Transition] = lru_cache(1)(self._fit_diffusion)

    def fresh_noise(self) -> Noise:
        """New random numbers, for work that a user asks for outside the run's stages."""
        self.calls += 1
        return self.noise.at("by hand", self.calls)

    @property
    def learned(self) -> TrainedWeights | LearnedBias:
        """The learned sampler's weights."""
        self.weights = self.weights or self._first_weights(self.config.seed)
        return self.weights

    @property
    def trained(self) -> TrainedWeights:
        """The same, for work that needs a learned map."""
        if isinstance(learned := self.learned, LearnedBias):
            raise ConfigError(
                "network=bias learns no map of the links, and its chains come in pairs: "
                "use train() and evaluate() in place of single steps"
            )
        return learned

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.dynamics, self.config.bias.move, self.starts.need_settling)

    @property
    def updates(self) -> int:
        """The optimizer steps taken so far."""
        return self.weights.updates if self.weights else 0

    def load(self, checkpoint: Checkpoint) -> None:
        """Starts from another run's weights. If it never built any, its seed gives them."""
        if checkpoint.has_weights:
            self.learned.restore(checkpoint, with_optimizer=False)
        else:
            self.weights = self._first_weights(checkpoint.config["seed"])

    def resume(self, checkpoint: Checkpoint) -> None:
        """Returns to the state of this run's own checkpoint."""
        self.calls = max(self.calls, checkpoint.progress["calls"])
        if checkpoint.has_weights:
            self.learned.restore(checkpoint, with_optimizer=True)
        else:
            self.weights = None

    def _first_weights(self, seed: int | None) -> TrainedWeights | LearnedBias:
        config, ranks = self.config, self.ranks
        if config.network.kind == "bias":
            return LearnedBias()
        view, only_trains = self.theory.view, bool(self.theory.on_host)
        learned = build_learned_map(config, self._framework, self.metropolis, view, only_trains)
        parameters = learned.layers.parameter_count()
        check_memory(config, ranks.launch.local_size, parameters, self._framework.device)
        loss = BatchLoss(
            learned,
            self.theory.differentiable,
            config.loss,
            [Extension("loss.terms", block, "__call__").__call__ for block in config.loss.terms],
            config.aims,
            config.gradient_accumulation_steps,
            ranks,
        )
        handling = GradientHandling(
            config.global_batch,
            config.learning_rate.clip_norm,
            scales_loss=config.precision == "float16",
            sent_in_half=config.compression == "fp16",
        )
        learner = self._framework.distributed_learner_class
        rng = np.random.default_rng(key_of((str(seed), "weights")))
        return TrainedWeights(learned, loss, learner, config.optimizer, handling, rng, ranks)

    def learned_moves(self) -> Transition:
        """A learned trajectory and the sweeps of its shift, with the weights as they are now."""
        config, host, trained = self.config, self.theory.on_host, self.trained
        plans = trained.map.plans(trained.weights())
        if host and config.network.kind == "equivariant":
            learned = build_learned_map(
                config, self._framework, self._sampling, U1View(host.lattice)
            )
            plans = [_in_numpy(self.lattice.ops, plan) for plan in plans]
        else:
            learned = trained.map
        leapfrog = placed(LearnedLeapfrog(learned, plans), learned.lattice)
        if not (config.sweeps and isinstance(action := host or self.action, U1Action)):
            return leapfrog
        shift = learned.lattice.ops.to_numpy(plans[0]["shift"]).reshape(self.lattice.link_shape)
        tiles = TiledShift(action, shift, config.patch, config.sweeps)
        return Sequence(leapfrog, placed(tiles, action.lattice))

    def moves(self, beta: float, hops: int = 0) -> Transition:
        """The winding hops and diffusion moves that follow each measured trajectory."""
        hops, diffusions = self.config.winding or hops, self.config.diffusion.moves
        moves = [self.hops(hops)] if hops else []
        moves += [Repeat(self._diffusion(beta), diffusions)] if diffusions else []
        return Sequence(*moves)

    @cached_property
    def heat_bath(self) -> Updates:
        return updates_for(self.action)

    def _fit_diffusion(self, beta: float) -> Transition:
        sizes, noise = self.config.diffusion, self.noise.at("diffusion")
        learner = self._framework.learner_class
        parts = (self.metropolis, self.dynamics.settling, learner)
        return DiffusionMove(*parts, beta, sizes.nsteps, sizes.fit_steps, noise)


def _stream_of(config: Config) -> str:
    """The root of all random numbers. One seed gives independent chains in different theories."""
    theory = [config.dynamics.latvolume, config.beta, config.c1, config.action_terms]
    start = config.start_sha256 if config.starts_from_a_file else config.start
    return json.dumps([config.seed, *theory, start], sort_keys=True, default=str)


def _in_numpy(ops: Ops, nest: Any) -> Any:
    if isinstance(nest, dict):
        return {name: _in_numpy(ops, part) for name, part in nest.items()}
    return ops.to_numpy(nest).copy()
