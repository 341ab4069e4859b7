"""Turns a config into physics objects, each of which gets only the numbers that it needs."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from l2hmc.configs.schema import Config
from l2hmc.lattice.action import Action
from l2hmc.lattice.paths import Paths, orientations, parse_path, static_c1
from l2hmc.lattice.protocol import Lattice, NetworkView
from l2hmc.lattice.su3.action import path_action, plaquette_action
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.flow import flow_times
from l2hmc.lattice.su3.gpu_check import check_gpu
from l2hmc.lattice.su3.view import SU3View
from l2hmc.lattice.u1.action import U1Action
from l2hmc.lattice.u1.exact import known_loops, known_values
from l2hmc.lattice.u1.fields import U1Lattice, U1View
from l2hmc.lattice.u1.kernels import KernelAction, KernelLattice, kernels_serve
from l2hmc.network.custom import NativeModule
from l2hmc.network.dense import DenseDesign, DenseNetwork
from l2hmc.network.learner import LearnerClass
from l2hmc.network.protocol import MakeNetwork
from l2hmc.observables.differentiable import Differentiable, SU3Differentiable, U1Differentiable
from l2hmc.observables.protocol import Observable
from l2hmc.observables.standard import (
    FusedU1Observables,
    further_observables,
    su3_observables,
    u1_observables,
)
from l2hmc.observables.wilson_loops import LoopSettings
from l2hmc.ops import Ops
from l2hmc.runs.devices import Device
from l2hmc.runs.user_networks import user_network
from l2hmc.runs.user_parts import UserAction
from l2hmc.samplers.learned.dense_layers import DenseLayers, DenseOptions
from l2hmc.samplers.learned.equivariant_layers import EquivariantLayers, EquivariantOptions
from l2hmc.samplers.learned.leapfrog import Layers, Layout, LearnedMap
from l2hmc.samplers.metropolis import Metropolis

_TRAINED_SITES_WORTH_COMPILING = 10**8


class Framework(NamedTuple):
    """What a twin provides."""

    ops: Ops
    cores: int
    learner_class: LearnerClass
    distributed_learner_class: LearnerClass  # for the weights that all ranks train together
    native_module: Callable[..., NativeModule]
    device: Device


class Theory(NamedTuple):
    """Everything that depends on the gauge group."""

    lattice: Lattice
    action: Action
    observables: Observable
    further: list[Observable]  # the built-in ones that the config adds
    view: NetworkView
    differentiable: Differentiable
    exact: Callable[[float], dict[str, Any]]  # the values known at a beta; empty if none are
    on_host: KernelAction | None = None  # U(1): the same action, for sampling with fused kernels


def build_theory(config: Config, ops: Ops, cores: int, cuda_kernels: bool = False) -> Theory:
    if config.dynamics.group == "U1":
        return _u1(config, ops, cores)
    return _su3(config, ops, cores, cuda_kernels)


def _u1(config: Config, ops: Ops, cores: int) -> Theory:
    lattice = U1Lattice(ops, config.dynamics.latvolume, config.dtype)
    action: Action = U1Action(lattice)
    for term in config.action_terms:
        action += UserAction(term, lattice)

    loops, volume = LoopSettings(**config.wilson_loops.to_dict()), math.prod(lattice.shape)

    def exact(beta: float) -> dict[str, Any]:
        known = known_values(beta, volume)
        if "wilson_loops" in config.observables:
            known |= known_loops(beta, volume, loops.sizes(lattice.shape))
        return {} if config.action_terms else known

    on_host = None
    fused = config.kernels and ops.on_cpu and not config.action_terms
    if fused and kernels_serve(volume, config.rank_eval_chains, config.dtype):
        on_host = KernelAction(KernelLattice(ops, lattice.shape, config.dtype, cores))
    observables = (
        FusedU1Observables(on_host.lattice) if on_host else u1_observables(lattice),
        further_observables(lattice, config.named_observables, loops),
    )
    differentiable = U1Differentiable(lattice, action)
    return Theory(lattice, action, *observables, U1View(lattice), differentiable, exact, on_host)


def su3_action(config: Config, lattice: SU3Lattice) -> Action:
    action: Action = plaquette_action(lattice, config.c1)
    for term in config.action_terms:
        if "_target_" in term:
            action += UserAction(term, lattice)
        else:
            action += path_action(lattice, paths_of(term), term["coefficient"])
    return action


def _su3(config: Config, ops: Ops, cores: int, cuda: bool) -> Theory:
    threads = cores if config.kernels and (ops.on_cpu or cuda) else None
    if cuda:
        check_gpu(ops, config.dtype)
    lattice = SU3Lattice(ops, config.dynamics.latvolume, config.dtype, threads, cuda=cuda)
    action, times = (
        su3_action(config, lattice),
        flow_times(float(config.flow.time), config.flow.step),
    )
    loops = LoopSettings(**config.wilson_loops.to_dict())
    chosen = config.named_observables
    observables = (
        su3_observables(lattice, times, chosen),
        further_observables(lattice, chosen, loops),
    )
    differentiable = SU3Differentiable(lattice, action)
    return Theory(lattice, action, *observables, SU3View(lattice), differentiable, lambda beta: {})


def paths_of(term: Mapping[str, Any]) -> Paths:
    """The loops of an entry of `action_terms` that has a path."""
    path = parse_path(term["path"])
    return orientations(path) if term["symmetric"] else (path,)


def effective_c1(config: Config) -> float:
    """The rectangles' coefficient that gives the propagator of this action, along the axes."""
    terms = [term for term in config.action_terms if "path" in term]
    return static_c1(config.c1, [(paths_of(term), term["coefficient"]) for term in terms])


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


def build_learned_map(
    config: Config,
    framework: Framework,
    metropolis: Metropolis,
    view: NetworkView,
    only_trains: bool = False,
) -> LearnedMap:
    """A map that `only_trains` is compiled only if the training is long enough to repay it."""
    layout, network, weights = layout_of(config), config.network, config.net_weights
    layers: Layers
    if network.kind == "equivariant":
        sites = (
            config.steps.training * config.dynamics.nchains * math.prod(config.dynamics.latvolume)
        )
        compiled = not only_trains or sites >= _TRAINED_SITES_WORTH_COMPILING
        equivariant = EquivariantOptions(
            network.basis_size, weights.v.t, config.patch, weights.x.t, config.half, compiled
        )
        layers = EquivariantLayers(metropolis, view, layout, equivariant)
    else:
        dense = DenseOptions(
            x_heads=dict(weights.x),
            v_heads=dict(weights.v),
            scales_links=config.dynamics.use_ncp,
            split_xnets=config.dynamics.use_split_xnets,
            batch_norm=network.use_batch_norm,
        )
        make = _network_maker(config, framework, metropolis.lattice)
        layers = DenseLayers(metropolis, view, layout, dense, make)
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


def may_compile(config: Config) -> bool:
    """A user's action term runs in NumPy inside each trajectory, which no compiler can follow."""
    return config.compile and not any("_target_" in term for term in config.action_terms)


def trains_small_arrays(config: Config) -> bool:
    """Whether the framework's main work is a training of U(1) that is too small for threads."""
    samples_on_kernels = config.dynamics.group == "U1" and config.kernels
    small = math.prod(config.dynamics.latvolume) * config.dynamics.nchains < 2**16
    others = config.network.tied_to_volume or {"heatbath", "tempering"} & set(config.measured())
    return samples_on_kernels and small and not others


def kernels_dominate(config: Config) -> bool:
    """Whether the fused kernels do the work, and the framework only small operations between."""
    fused = config.dynamics.group == "SU3" and config.kernels and not config.network.tied_to_volume
    small = math.prod(config.dynamics.latvolume) * config.rank_eval_chains < 2**15
    return fused and small
