"""The learned leapfrog as a sampler: its layers, its weights and its training, from the config."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from l2hmc.build.framework import Framework
from l2hmc.build.optimizing import curriculum, optimizing
from l2hmc.build.simulation import Simulation
from l2hmc.configs.schema.config import Config
from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.network.dense import DenseDesign, DenseNetwork
from l2hmc.network.protocol import MakeNetwork
from l2hmc.observables.differentiable import Differentiable
from l2hmc.ops import Ops
from l2hmc.plugins.blocks import Extension
from l2hmc.plugins.networks import user_network
from l2hmc.samplers import Context, Sequence, Transition
from l2hmc.samplers.built_in import Learned, Training
from l2hmc.samplers.learned.dense_layers import DenseLayers, DenseOptions
from l2hmc.samplers.learned.equivariant_layers import EquivariantLayers, EquivariantOptions
from l2hmc.samplers.learned.leapfrog import (
    TRACE_COLUMNS,
    Layers,
    Layout,
    LearnedLeapfrog,
    LearnedMap,
)
from l2hmc.samplers.learned.tiles import TiledShift
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS, Metropolis
from l2hmc.samplers.on_host import placed
from l2hmc.training.batch_loss import BatchLoss, LeapfrogWeights
from l2hmc.training.loop import TrainingLoop


def layout_of(config: Config) -> Layout:
    dynamics = config.dynamics
    return Layout(
        integrator=dynamics.integrator,
        steps=dynamics.nleapfrog,
        eps=config.eps,
        eps_fixed=dynamics.eps_fixed,
        merged=dynamics.merge_directions,
        separate=dynamics.use_separate_networks,
        traced=dynamics.verbose,
    )


def _learned_map(config: Config, framework: Framework, action: Action) -> LearnedMap:
    layout, network, weights = layout_of(config), config.network, config.net_weights
    metropolis = Metropolis(action)
    layers: Layers
    if network.kind == "equivariant":
        options = (network.basis_size, weights.v.t, config.patch, weights.x.t, config.half)
        layers = EquivariantLayers(metropolis, layout, EquivariantOptions(*options))
    else:
        dense = DenseOptions(
            x_heads=dict(weights.x),
            v_heads=dict(weights.v),
            scales_links=config.dynamics.use_ncp,
            equivariant=config.masks == "plaquettes",
            split_xnets=config.dynamics.use_split_xnets,
            batch_norm=network.use_batch_norm,
        )
        layers = DenseLayers(
            metropolis, layout, dense, _network_maker(config, framework, action.lattice)
        )
    return LearnedMap(metropolis, layers, layout)


def _network_maker(config: Config, framework: Framework, lattice: Lattice) -> MakeNetwork:
    network, conv = config.network, config.conv
    if network.custom:
        return partial(
            user_network, network.custom, lattice, config.framework, framework.native_module
        )
    design = DenseDesign(
        network.units,
        network.activation_fn,
        tuple(zip(conv.filters, conv.sizes, conv.pool, strict=True)),
        network.dropout_prob,
        network.use_batch_norm,
        config.half,
    )
    return partial(DenseNetwork, lattice.ops, design)


def _in_numpy(ops: Ops, nest: Any) -> Any:
    if isinstance(nest, dict):
        return {name: _in_numpy(ops, part) for name, part in nest.items()}
    return ops.to_numpy(nest).copy()


class LeapfrogSampler(Learned[tuple]):
    """A draw is a learned trajectory, the sweeps of its shift, and the run's further moves."""

    settings_type = tuple
    columns = TRAJECTORY_COLUMNS | TRACE_COLUMNS | TiledShift.statistics
    setup: Simulation

    def __init__(self, setup: Simulation) -> None:
        super().__init__(setup)
        self._trained = setup.trained

    @classmethod
    def first_weights(cls, setup: Simulation, seed: int | None) -> LeapfrogWeights:
        config, ranks = setup.config, setup.ranks
        learned = _learned_map(config, setup.framework, setup.action)
        setup.memory.check(learned.layers.parameter_count())
        loss = BatchLoss(
            learned,
            Differentiable(setup.action),
            config.loss,
            [Extension("loss.terms", block, "__call__").__call__ for block in config.loss.terms],
            config.aims,
            config.gradient_accumulation_steps,
            ranks,
        )
        return LeapfrogWeights(loss, *optimizing(setup, seed))

    def training(self, config: Config, notes: dict[str, Any]) -> Training:
        watched = (config.optimizer.collapse_acceptance, config.loss.aim_weight)
        return TrainingLoop(self._trained, self.setup, curriculum(config, *watched), notes)

    def learned_moves(self) -> Transition:
        """A learned trajectory and the sweeps of its shift, with the weights as they are now."""
        setup, config, learned = self.setup, self.setup.config, self._trained.map
        plans, on_host = learned.plans(self._trained.weights()), setup.dynamics.action
        if config.network.kind == "equivariant" and on_host is not setup.action:
            learned = _learned_map(config, setup.framework, on_host)
            plans = [_in_numpy(setup.lattice.ops, plan) for plan in plans]
        leapfrog = placed(LearnedLeapfrog(learned, plans), learned.lattice)
        if not config.sweeps:
            return leapfrog
        shift = learned.lattice.ops.to_numpy(plans[0]["shift"]).reshape(setup.lattice.link_shape)
        tiles = TiledShift(on_host.lattice, shift, config.patch, config.sweeps)
        return Sequence(leapfrog, placed(tiles, on_host.lattice))

    def transition(self, settings: tuple, context: Context) -> Transition:
        return Sequence(self.learned_moves(), self.setup.moves(context.beta))

    @classmethod
    def doubts(cls, config: Config) -> Iterator[str]:
        if config.trains and (config.annealing_schedule.dynamic or config.steps.window):
            yield "the training reacts to its loss"
