"""The memory that a run may use."""

import math

import numpy as np

from l2hmc.configs.schema import Config
from l2hmc.dynamics.learned import layer_count
from l2hmc.errors import ConfigError
from l2hmc.experiment.build import build_lattice, build_layers
from l2hmc.ops.numpy import NumpyOps
from l2hmc.storage.memory import memory_limit

# Copies of the links that are alive at once: in a trajectory, and kept a layer for its gradient.
_SAMPLING_COPIES = 24
_TRAINING_COPIES = {"equivariant": 10, "dense": 80, "custom": 80}
_PORTABLE_COPIES = 60  # more, for the gathered neighbours of the portable SU(3) path
_PARAMETER_COPIES = 10


def needed_bytes(config: Config) -> int:
    """A rough peak of the run's arrays, found without making any."""
    lattice = build_lattice(NumpyOps(), config)
    itemsize = np.dtype(config.dtype).itemsize
    chain = lattice.link_reals * itemsize
    needed = _SAMPLING_COPIES * chain * config.rank_eval_chains if config.steps.test else 0
    if config.diffusion.moves:  # two paths of float64 noise, held twice, and the links' copy
        needed += 48 * config.diffusion.nsteps * lattice.link_reals * config.rank_eval_chains
    if config.steps.nera:
        layers = 2 * layer_count(config.dynamics) * (2 if config.loss.aux_weight else 1)
        per_layer = _TRAINING_COPIES[config.network.kind]
        if lattice.integrate and config.network.kind == "equivariant":
            per_layer = 0  # its gradient retraces the trajectory, and keeps no layer
        elif lattice.flow_times is not None and not lattice.integrate:
            per_layer += _PORTABLE_COPIES
        channels, sites = lattice.link_channels, 1.0
        for filters, size, pool in zip(*dict(config.conv).values(), strict=True):
            taps = channels * size ** len(lattice.shape) + filters
            per_layer += math.ceil(16 * sites * taps / lattice.link_channels)
            channels, sites = filters, sites / pool ** len(lattice.shape)
        copies = _SAMPLING_COPIES * config.gradient_accumulation_steps + layers * per_layer
        needed = max(needed, copies * chain * config.dynamics.nchains)
    if needed > memory_limit():  # counting the parameters of a user's network makes them
        return needed
    return needed + _PARAMETER_COPIES * itemsize * build_layers(lattice, config).parameter_count()


def check_memory(config: Config, local_ranks: int = 1) -> None:
    if (needed := local_ranks * needed_bytes(config)) > (limit := memory_limit()):
        raise ConfigError(
            f"dynamics.latvolume={list(config.dynamics.latvolume)} with "
            f"dynamics.nchains={config.dynamics.nchains} and nchains={config.eval_chains} needs "
            f"about {needed / 1e9:.3g} GB of memory, and this machine has {limit / 1e9:.3g} GB: "
            "use a smaller lattice or network, or fewer chains or layers"
        )
