"""The one place that turns the names of groups and networks into objects."""

from l2hmc.configs.schema import Config
from l2hmc.dynamics.dense_layers import DenseLayers
from l2hmc.dynamics.equivariant_layers import EquivariantLayers
from l2hmc.dynamics.learned import Layers
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.u1 import U1Lattice
from l2hmc.ops import Ops


def build_lattice(ops: Ops, config: Config) -> Lattice:
    return U1Lattice(ops, config.dynamics.latvolume, config.precision)


def build_layers(lattice: Lattice, config: Config) -> Layers:
    if config.network.kind == "dense":
        return DenseLayers(lattice, config)
    return EquivariantLayers(lattice, config)
