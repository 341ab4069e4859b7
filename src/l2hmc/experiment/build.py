"""The one place that turns the names of groups and networks into objects."""

import os

from l2hmc.configs.schema import Config
from l2hmc.dynamics.dense_layers import DenseLayers
from l2hmc.dynamics.equivariant_layers import EquivariantLayers
from l2hmc.dynamics.learned import Layers
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.su3 import SU3Lattice
from l2hmc.lattice.u1 import U1Lattice
from l2hmc.ops import Ops


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def build_lattice(ops: Ops, config: Config) -> Lattice:
    shape = config.dynamics.latvolume
    if config.dynamics.group == "U1":
        return U1Lattice(ops, shape, config.precision)
    threads = (config.threads or available_cores()) if config.kernels and ops.on_cpu else None
    flow = (config.flow.time, config.flow.step)
    return SU3Lattice(ops, shape, config.precision, config.c1, flow, threads)


def build_layers(lattice: Lattice, config: Config) -> Layers:
    if config.network.kind == "dense":
        return DenseLayers(lattice, config)
    return EquivariantLayers(lattice, config)
