"""The one place that turns the names of groups and networks into objects."""

import math

from l2hmc.configs.schema import Config
from l2hmc.dynamics.dense_layers import DenseLayers
from l2hmc.dynamics.equivariant_layers import EquivariantLayers
from l2hmc.dynamics.learned import Layers
from l2hmc.experiment.extensions import Extension
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.su3 import SU3Lattice
from l2hmc.lattice.u1 import U1Lattice
from l2hmc.ops import Ops


def build_lattice(ops: Ops, config: Config, cores: int = 1) -> Lattice:
    shape = config.dynamics.latvolume
    if config.dynamics.group == "U1":
        return U1Lattice(ops, shape, config.dtype)
    threads = cores if config.kernels and ops.on_cpu else None
    flow = (config.flow.time, config.flow.step)
    return SU3Lattice(ops, shape, config.dtype, config.c1, flow, threads)


def kernels_dominate(config: Config) -> bool:
    """Whether the fused kernels do the work, and the framework only small operations between."""
    fused = (
        config.dynamics.group == "SU3" and config.kernels and config.network.kind == "equivariant"
    )
    small = math.prod(config.dynamics.latvolume) * config.rank_eval_chains < 2**15
    return fused and small


def build_layers(lattice: Lattice, config: Config) -> Layers:
    if block := config.network.custom:
        return DenseLayers(lattice, config, Extension("network.custom", block, "init", "apply"))
    if config.network.kind == "dense":
        return DenseLayers(lattice, config)
    return EquivariantLayers(lattice, config)
