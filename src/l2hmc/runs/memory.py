"""The memory that a run may use."""

import math

import numpy as np

from l2hmc.configs.dynamics import GROUPS
from l2hmc.configs.samplers import MOST_REPLICAS
from l2hmc.configs.schema import Config
from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.engine import native_lanes
from l2hmc.lattice.geometry import Geometry
from l2hmc.runs.builder import layout_of, paths_of
from l2hmc.runs.devices import Device
from l2hmc.storage.limits import memory_limit

# Copies of the links that are alive at once: in a trajectory, and kept a layer for its gradient.
_SAMPLING_COPIES = 24
_TRAINING_COPIES = {"equivariant": 10, "dense": 80, "custom": 80}
_PORTABLE_COPIES = 60  # more, for the gathered neighbours of the portable SU(3) path
_PARAMETER_COPIES = 10
_REPLICA_COPIES = 6  # the state before and after a step, and its conversion for a checkpoint
_USUAL_REPLICAS = 16
_HOST_COPIES = 6  # beside a GPU: for the start and for checkpoints
_BIAS_COPIES = 24  # a second replica, and the steps of smearing that a gradient keeps


def _training_copies(config: Config) -> int:
    """The copies of one chain's links that a gradient needs."""
    group, shape, kind = config.dynamics.group, config.dynamics.latvolume, config.network.kind
    if kind == "bias":
        return (_SAMPLING_COPIES + _BIAS_COPIES) * config.gradient_accumulation_steps
    layers = 2 * layout_of(config).layers * (2 if config.loss.aux_weight else 1)
    per_layer = _TRAINING_COPIES[kind]
    if group == "SU3" and not config.kernels:
        per_layer += _PORTABLE_COPIES
    elif group == "SU3" and kind == "equivariant":
        per_layer = 0  # its gradient retraces the trajectory, and keeps no layer
    features = len(shape) * max(GROUPS[group].link_reals, 2)  # an angle has a cosine and a sine
    channels, sites = features, 1.0
    for filters, size, pool in zip(*dict(config.conv).values(), strict=True):
        per_layer += math.ceil(16 * sites * (channels * size ** len(shape) + filters) / features)
        channels, sites = filters, sites / pool ** len(shape)
    return _SAMPLING_COPIES * config.gradient_accumulation_steps + layers * per_layer


def _path_bytes(config: Config) -> int:
    """The tables of the paths in `action_terms`, and on the portable path their gathered links."""
    terms = [term for term in config.action_terms if "_target_" not in term]
    links = sum(len(path) for term in terms for path in paths_of(term))
    if not config.kernels:
        per_link = 40 + 4 * 18 * np.dtype(config.dtype).itemsize * config.rank_eval_chains
        return links * per_link * math.prod(config.dynamics.latvolume)
    return (
        links
        and 16 * links * Geometry(config.dynamics.latvolume, native_lanes(config.dtype)).blocks
    )


def _reals(config: Config) -> int:
    """The real numbers that hold one chain's links."""
    shape = config.dynamics.latvolume
    return GROUPS[config.dynamics.group].link_reals * len(shape) * math.prod(shape)


def _chain_bytes(config: Config) -> int:
    return _reals(config) * np.dtype(config.dtype).itemsize


def _replicas(config: Config) -> int:
    """Of each chain. An open number counts as the usual one, and the tuner picks one that fits."""
    given = config.tempering.replicas or len(config.tempering.ladder or ())
    return given or _USUAL_REPLICAS * ("tempering" in config.measured())


def most_replicas(config: Config, local_ranks: int) -> int:
    """How many replicas of each chain leave half of the memory free."""
    chains = local_ranks * config.rank_eval_chains
    copies = memory_limit() / 2 / (chains * _reals(config) * np.dtype(config.dtype).itemsize)
    fitting = int((copies - _SAMPLING_COPIES) / _REPLICA_COPIES)
    return min(max(fitting, _USUAL_REPLICAS), MOST_REPLICAS)


def needed_bytes(config: Config, parameters: int = 0) -> int:
    """A rough peak of the run's arrays, with this many parameters in its networks."""
    reals, itemsize = _reals(config), np.dtype(config.dtype).itemsize
    chain, copies = reals * itemsize, _SAMPLING_COPIES + _REPLICA_COPIES * _replicas(config)
    copies += _BIAS_COPIES * (config.network.kind == "bias")
    needed = copies * chain * config.rank_eval_chains if config.steps.test else 0
    if config.diffusion.moves:  # two paths of float64 noise, held twice, and the links' copy
        needed += 48 * config.diffusion.nsteps * reals * config.rank_eval_chains
    if config.trains:
        needed = max(needed, _training_copies(config) * chain * config.dynamics.nchains)
    return needed + _path_bytes(config) + _PARAMETER_COPIES * itemsize * parameters


def check_memory(
    config: Config, local_ranks: int = 1, parameters: int = 0, device: Device | None = None
) -> None:
    needed, places = needed_bytes(config, parameters), []
    if device and device.memory:
        places.append((needed, device.memory, f"the GPU {device.name} has"))
        needed = min(needed, _HOST_COPIES * _chain_bytes(config) * config.rank_eval_chains)
    places.append((local_ranks * needed, memory_limit(), "this job may use"))
    for needed, limit, place in places:
        if needed > limit:
            raise ConfigError(
                f"dynamics.latvolume={list(config.dynamics.latvolume)} with "
                f"dynamics.nchains={config.dynamics.nchains} and nchains={config.eval_chains} "
                f"needs about {needed / 1e9:.3g} GB of memory, and {place} {limit / 1e9:.3g} GB: "
                "use a smaller lattice or network, or fewer chains, layers or replicas"
            )
