"""The lattice, the action and the observables that a config describes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from l2hmc.build.framework import Framework, networks_dominate
from l2hmc.configs.schema.config import Config
from l2hmc.distributed.ranks import Ranks
from l2hmc.kernels.cpu.engine import native_lanes
from l2hmc.lattice.actions import Action
from l2hmc.lattice.exact import known_results
from l2hmc.lattice.fields import EngineName, Lattice
from l2hmc.lattice.geometry import cut_axes
from l2hmc.lattice.loop_action import path_action, plaquette_action
from l2hmc.lattice.partition import Partition
from l2hmc.lattice.paths import Paths, orientations, parse_path, static_c1
from l2hmc.lattice.static_loops import LoopSettings
from l2hmc.lattice.wilson_flow import flow_times
from l2hmc.observables import Observable
from l2hmc.observables.mesons import Mesons
from l2hmc.observables.standard import built_in
from l2hmc.plugins.actions import UserAction
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings
from l2hmc.quarks.terms import Sea
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.hmc.transition import MolecularDynamics

# With fewer chains on more sites, sub-lattices fill the vector lanes better than chains do.
_FEWEST_CHAINS_IN_LANES, _MOST_SITES_FOR_FEW_LANES = 4, 2**12


def partition_of(config: Config) -> Partition:
    """It serves the layouts of the links and of any quarks alike."""
    shape, has_quarks = config.dynamics.latvolume, bool(config.kappa or config.valence_kappas)
    layouts = [(config.dtype, False), *[("float32", True)] * has_quarks]
    halves_time = any(0 in cut_axes(shape, native_lanes(dtype), a)[0] for dtype, a in layouts)
    return Partition.of(shape, halves_time, config.split)


def build_lattice(config: Config, framework: Framework, ranks: Ranks) -> Lattice:
    ops, group, shape = framework.ops, config.group, config.dynamics.latvolume
    engine: EngineName = "cpu" if config.kernels and ops.on_cpu else "portable"
    if framework.device.cuda_kernels:
        engine = "cuda"
    # The framework's compiler can join a network with array operations on angles.
    as_arrays = group.abelian and networks_dominate(config)
    few = config.rank_eval_chains < _FEWEST_CHAINS_IN_LANES
    sparse = few and math.prod(shape) > _MOST_SITES_FOR_FEW_LANES and not as_arrays
    layout: dict[str, Any] = {
        "threads": framework.cores,
        "chains_in_lanes": group.abelian and not sparse,
    }
    layout["is_open"] = config.is_open
    layout["partition"] = ranks.group and partition_of(config)._replace(messenger=ranks.group)
    lattice = Lattice(ops, group, shape, config.dtype, engine, **layout)
    return lattice.twin(ops, "portable") if as_arrays and engine != "portable" else lattice


def build_action(config: Config, lattice: Lattice) -> Action:
    action: Action = plaquette_action(lattice, config.c1)
    for term in config.action_terms:
        if "_target_" in term:
            action += UserAction(term, lattice)
        else:
            action += path_action(lattice, paths_of(term, len(lattice.shape)), term["coefficient"])
    return action


def build_dynamics(config: Config, action: Action, ranks: Ranks | None = None) -> MolecularDynamics:
    """The trajectories of this gauge action, and of the dynamical quarks."""
    quarks = config.quarks
    if not config.kappa:
        return MolecularDynamics(action, config.hmc.jitter)
    sea = Sea(
        Layout(action.lattice),
        Couplings(config.kappa, quarks.csw, quarks.boundary),
        quarks.flavours,
    )
    return QuarkDynamics(
        action, config.hmc.jitter, sea, quarks.max_iterations, ranks.sum if ranks else np.asarray
    )


def quark_couplings(config: Config) -> dict[str, Any]:
    """What histories and gauge files record of the dynamical quarks, if there are any."""
    quarks = config.quarks
    stated = {"kappa": config.kappa, "csw": quarks.csw, "flavours": quarks.flavours}
    return stated | {"quark_boundary": quarks.boundary} if config.kappa else {}


def valence_quarks(config: Config) -> list[Couplings]:
    csw = config.quarks.csw if config.mesons.csw is None else config.mesons.csw
    return [Couplings(kappa, csw, config.quarks.boundary) for kappa in config.valence_kappas]


def build_mesons(config: Config, lattice: Lattice) -> list[Mesons]:
    sizes = (config.mesons.sources, config.mesons.every, config.quarks.max_iterations)
    return [Mesons(lattice, valence, *sizes)] if (valence := valence_quarks(config)) else []


def _loop_settings(config: Config) -> LoopSettings:
    return LoopSettings(**config.wilson_loops.to_dict())


def build_observables(config: Config, lattice: Lattice) -> Observable:
    """The built-in ones."""
    times = flow_times(config.flow_time, config.flow.step)
    return built_in(
        lattice, times, config.named_observables, _loop_settings(config), config.glueballs.steps
    )


def exact_values(config: Config, beta: float) -> dict[str, Any]:
    """What is known exactly at this beta, if anything."""
    if not (config.group.abelian and config.is_wilson):
        return {}
    shape = config.dynamics.latvolume
    loops = _loop_settings(config).sizes(shape) if "wilson_loops" in config.observables else None
    return known_results(beta, shape, config.is_open, loops)


def paths_of(term: Mapping[str, Any], dimensions: int) -> Paths:
    """The loops of an entry of `action_terms` that has a path."""
    path = parse_path(term["path"])
    return orientations(path, dimensions) if term["symmetric"] else (path,)


def effective_c1(config: Config) -> float:
    """The rectangles' coefficient that gives the propagator of this action, along the axes."""
    terms = [term for term in config.action_terms if "path" in term]
    return static_c1(
        config.c1, [(paths_of(t, config.dynamics.dim), t["coefficient"]) for t in terms]
    )
