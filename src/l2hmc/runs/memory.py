"""The memory that a run needs. `benchmarks/memory.py` compares these figures with real peaks."""

import math
from typing import NamedTuple

import numpy as np

from l2hmc.configs.dynamics import GROUPS
from l2hmc.configs.samplers import MOST_REPLICAS
from l2hmc.configs.schema import Config
from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.engine import native_lanes
from l2hmc.lattice.geometry import Geometry
from l2hmc.lattice.paths import PLAQUETTES, RECTANGLES
from l2hmc.runs.builder import layout_of, paths_of
from l2hmc.runs.devices import Device
from l2hmc.storage.limits import memory_limit

_PROCESS_BYTES = {"pytorch": 5 * 10**8, "tensorflow": 9 * 10**8}

# Most figures count the copies of the links that are alive at once.
_SAMPLING_COPIES = {"U1": 12, "SU3": 7}
_GRADIENT_COPIES = 5
_LAYER_COPIES = {"U1": (19, 110), "SU3": (0, 60)}  # kept for a gradient: equivariant, and dense
_PARAMETER_COPIES = 10
_REPLICA_COPIES = 4  # the state before and after a step, and its conversion for a checkpoint
_USUAL_REPLICAS = 16
_BIAS_COPIES = 14  # a second replica, and the steps of smearing that a gradient keeps
_HOST_COPIES = 6  # beside a GPU: for the start and for checkpoints
_FLOW_LAYERS = 12  # of the loss on the charge


class _Portable(NamedTuple):
    """The portable SU(3) engine's copies for each link of the action's loops at a site."""

    alive: float
    kept_by_a_layer: float


_PORTABLE = {"pytorch": _Portable(9, 3.5), "tensorflow": _Portable(6, 7)}


def _term_links(config: Config) -> int:
    """The links of the paths in `action_terms`, at one site."""
    terms = [term for term in config.action_terms if "_target_" not in term]
    return sum(len(path) for term in terms for path in paths_of(term))


def _loop_links(config: Config) -> int:
    paths = PLAQUETTES + (RECTANGLES if config.c1 else ())
    return sum(map(len, paths)) + _term_links(config)


def _sampling_copies(config: Config, portable: bool) -> float:
    copies: float = _SAMPLING_COPIES[config.dynamics.group]
    copies += _BIAS_COPIES * (config.network.kind == "bias")
    return copies + portable * _PORTABLE[config.framework].alive * _loop_links(config)


def _training_copies(config: Config, portable: bool) -> float:
    """The copies of one micro-batch's links that a step of training needs."""
    group, shape = config.dynamics.group, config.dynamics.latvolume
    batches = config.gradient_accumulation_steps
    if config.network.kind == "bias":
        return _sampling_copies(config, portable) * batches
    # On the kernels, the equivariant gradient of SU(3) retraces the trajectory and keeps no layer.
    per_layer: float = _LAYER_COPIES[group][config.network.tied_to_volume]
    features = len(shape) * max(GROUPS[group].link_reals, 2)  # an angle has a cosine and a sine
    channels, sites = features, 1.0
    for filters, size, pool in zip(*dict(config.conv).values(), strict=True):
        per_layer += 16 * sites * (channels * size ** len(shape) + filters) / features
        channels, sites = filters, sites / pool ** len(shape)
    kept = portable * _PORTABLE[config.framework].kept_by_a_layer
    trajectory = 2 * layout_of(config).layers * (per_layer + kept * _loop_links(config))
    flow = bool(config.loss.charge_weight) * _FLOW_LAYERS * kept * sum(map(len, PLAQUETTES))
    others = _SAMPLING_COPIES[group] * (batches - 1) + _GRADIENT_COPIES
    passes = 2 if config.loss.aux_weight else 1
    return _sampling_copies(config, portable) + others + passes * (trajectory + flow)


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
    room = memory_limit() / 2 / local_ranks - _PROCESS_BYTES[config.framework]
    copies = room / (config.rank_eval_chains * _chain_bytes(config))
    fitting = int((copies - _SAMPLING_COPIES[config.dynamics.group]) / _REPLICA_COPIES)
    return min(max(fitting, _USUAL_REPLICAS), MOST_REPLICAS)


def needed_bytes(config: Config, parameters: int = 0, device: Device | None = None) -> float:
    """The peak of one rank within a factor of two, with this many parameters in its networks."""
    lacks_kernels = device and device.name.partition(":")[0] != "cpu" and not device.cuda_kernels
    portable = config.dynamics.group == "SU3" and bool(lacks_kernels or not config.kernels)
    copies = _sampling_copies(config, portable) + _REPLICA_COPIES * _replicas(config)
    needed = copies * _chain_bytes(config) * config.rank_eval_chains if config.steps.test else 0
    if config.diffusion.moves:  # two paths of float64 noise, held twice, and the links' copy
        needed += 48 * config.diffusion.nsteps * _reals(config) * config.rank_eval_chains
    if config.trains:
        training = _training_copies(config, portable) * config.dynamics.nchains
        needed = max(needed, training * _chain_bytes(config))
    if links := _term_links(config):  # their tables
        needed += (
            16 * links * Geometry(config.dynamics.latvolume, native_lanes(config.dtype)).blocks
        )
    weights = _PARAMETER_COPIES * np.dtype(config.dtype).itemsize * parameters
    return _PROCESS_BYTES[config.framework] + needed + weights


def check_memory(
    config: Config, local_ranks: int = 1, parameters: int = 0, device: Device | None = None
) -> None:
    needed, places = needed_bytes(config, parameters, device), []
    if device and device.memory:
        places.append((needed, device.memory, f"the GPU {device.name} has"))
        copies = _HOST_COPIES + _REPLICA_COPIES * _replicas(config)
        needed = _PROCESS_BYTES[config.framework]
        needed += copies * _chain_bytes(config) * config.rank_eval_chains
    places.append((local_ranks * needed, memory_limit(), "this job may use"))
    for needed, limit, place in places:
        if needed > limit:
            raise ConfigError(
                f"dynamics.latvolume={list(config.dynamics.latvolume)} with "
                f"dynamics.nchains={config.dynamics.nchains} and nchains={config.eval_chains} "
                f"needs about {needed / 1e9:.3g} GB of memory, and {place} {limit / 1e9:.3g} GB: "
                "use a smaller lattice or network, or fewer chains, layers or replicas"
            )
