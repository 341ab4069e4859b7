"""The memory that a run needs. `benchmarks/memory.py` compares these figures with real peaks.

Most figures count the copies of the links that are alive at once.
"""

import math
from typing import NamedTuple

import numpy as np

from l2hmc.build.framework import Device, networks_dominate
from l2hmc.build.leapfrog import LeapfrogSampler, layout_of
from l2hmc.build.registry import built_in
from l2hmc.build.theory import partition_of, paths_of
from l2hmc.configs.schema.config import Config
from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.engine import native_lanes
from l2hmc.lattice.paths import plaquettes, rectangles
from l2hmc.quarks.hopping import clover_width
from l2hmc.quarks.spin import spinor_width
from l2hmc.storage.limits import memory_limit

_PROCESS_BYTES = {"pytorch": 5 * 10**8, "tensorflow": 9 * 10**8}


class _Fields(NamedTuple):
    """So many fields of links, and of momenta."""

    links: float
    momenta: float


_SAMPLING, _DENSE_LAYER = _Fields(4, 7), _Fields(20, 90)
_GRADIENT_COPIES = 5
_PARAMETER_COPIES = 10
_HOST_COPIES = 6  # beside a GPU: for the start and for checkpoints
# With quarks: fields of links, of spinors on the whole lattice, and like the clover term.
_OPERATOR_LINKS, _SOLVER_SPINORS, _SPINORS_A_PAIR, _MESON_SPINORS, _CLOVER_FIELDS = 3, 6, 6, 16, 4
_PORTABLE_QUARKS = 4  # the portable engine needs this many times as much again
_FLOW_LAYERS = 12  # of the loss on the charge


class _Portable(NamedTuple):
    """The portable engine's copies for each link of the action's loops at a site."""

    alive: float
    kept_by_a_layer: float


_PORTABLE = {"pytorch": _Portable(9, 3.5), "tensorflow": _Portable(6, 7)}


def _with_ghosts(config: Config) -> int:
    """The sites of the largest part of a split lattice, with one layer around it."""
    partition = partition_of(config)
    axes = zip(partition.shape, partition.periods, partition.counts, strict=False)
    sides = [extent // period * min(-(-period // n) + 2, period) for extent, period, n in axes]
    return math.prod([*sides, *partition.shape[2:]])


class MemoryEstimate:
    """For one of `local_ranks` ranks on this machine. It is right within a factor of two."""

    def __init__(self, config: Config, local_ranks: int = 1, device: Device | None = None) -> None:
        self._config, self._local_ranks, self._device = config, local_ranks, device
        self._group, self._shape = config.group, config.dynamics.latvolume
        self._sites = math.prod(self._shape) if config.split == 1 else _with_ghosts(config)
        self._numbers = self._group.link_width * len(self._shape) * self._sites
        self._chain_bytes = self._numbers * np.dtype(config.dtype).itemsize
        self._copy_bytes = self._chain_bytes * config.rank_eval_chains
        self._process_bytes = _PROCESS_BYTES[config.framework]

        terms = [term for term in config.action_terms if "_target_" not in term]
        self._term_links = sum(
            len(path) for term in terms for path in paths_of(term, len(self._shape))
        )
        self._plaquette_links = sum(map(len, plaquettes(len(self._shape))))
        longer = sum(map(len, rectangles(len(self._shape)))) if config.c1 else 0
        self._loop_links = self._plaquette_links + longer + self._term_links
        on_gpu = device and device.name.partition(":")[0] != "cpu"
        portable = not config.kernels or (device and on_gpu and not device.cuda_kernels)
        self._portable = _PORTABLE[config.framework] if portable else _Portable(0, 0)
        if self._group.abelian:  # a product of angles leaves no temporary matrices
            alive = bool(portable or networks_dominate(config))
            self._portable = _Portable(alive, 5 * bool(portable))

    def _copies(self, fields: _Fields) -> float:
        return fields.links + fields.momenta * self._group.algebra_width / self._group.link_width

    def _sampling_copies(self) -> float:
        return self._copies(_SAMPLING) + self._portable.alive * self._loop_links

    def _training_copies(self) -> float:
        """The copies of one micro-batch's links that a step of training needs."""
        config, dimensions, learned = self._config, len(self._shape), built_in(self._config)["eval"]
        batches = config.gradient_accumulation_steps
        if learned is not LeapfrogSampler:
            return (self._sampling_copies() + learned.copies(config)) * batches
        # The kernels' gradient retraces a trajectory, and so keeps no equivariant layer.
        per_layer = self._copies(_DENSE_LAYER) * config.network.tied_to_volume
        features = dimensions * self._group.matrix_width
        channels, sites = features, 1.0
        for filters, size, pool in zip(*dict(config.conv).values(), strict=True):
            per_layer += 16 * sites * (channels * size**dimensions + filters) / features
            channels, sites = filters, sites / pool**dimensions
        kept = self._portable.kept_by_a_layer
        trajectory = 2 * layout_of(config).layers * (per_layer + kept * self._loop_links)
        flows = config.loss.charge_weight and not self._group.abelian
        flow = bool(flows) * _FLOW_LAYERS * kept * self._plaquette_links
        others = self._copies(_SAMPLING) * (batches - 1) + _GRADIENT_COPIES
        passes = 2 if config.loss.aux_weight else 1
        return self._sampling_copies() + others + passes * (trajectory + flow)

    def _quark_bytes(self) -> float:
        """Quarks are in float64 and float32, whatever the precision of the links."""
        config, group = self._config, self._group
        links = 8 * len(self._shape) * max(group.link_width, group.compressed_width)
        pseudofermions = _SPINORS_A_PAIR * config.quarks.flavours // 2
        spinors = pseudofermions + max(
            _SOLVER_SPINORS, _MESON_SPINORS * bool(config.valence_kappas)
        )
        site = _OPERATOR_LINKS * links + 8 * spinors * spinor_width(group)
        if config.quarks.csw or config.mesons.csw:
            site += 8 * _CLOVER_FIELDS * clover_width(group)
        site *= 1 + _PORTABLE_QUARKS * bool(self._portable.alive)
        return site * self._sites * config.rank_eval_chains

    def spare_copies(self) -> float:
        """How many more copies of its links the rank can hold, with half its memory left free."""
        room = memory_limit() / 2 / self._local_ranks - self._process_bytes
        return room / self._copy_bytes - self._copies(_SAMPLING)

    def needed_bytes(self, parameters: int = 0) -> float:
        """The peak, with this many parameters in the networks."""
        config = self._config
        own = sum(sampler.copies(config) for sampler in built_in(config).values())
        needed = (self._sampling_copies() + own) * self._copy_bytes if config.steps.test else 0
        if config.kappa or config.valence_kappas:
            needed += self._quark_bytes()
        if config.diffusion.moves:  # two paths of float64 noise, held twice, and the links' copy
            needed += 48 * config.diffusion.nsteps * self._numbers * config.rank_eval_chains
        if config.trains:
            needed = max(
                needed, self._training_copies() * config.dynamics.nchains * self._chain_bytes
            )
        if self._term_links:  # their tables
            needed += 12 * self._term_links * self._sites // native_lanes(config.dtype)
        weights = _PARAMETER_COPIES * np.dtype(config.dtype).itemsize * parameters
        return self._process_bytes + needed + weights

    def check(self, parameters: int = 0) -> None:
        """Refuses a run that would not fit."""
        config = self._config
        device = self._device
        needed = self.needed_bytes(parameters)
        places = []
        if device and device.memory:
            places.append((needed, device.memory, f"the GPU {device.name} has"))
            own = sum(
                sampler.copies(config) for sampler in built_in(config).values() if sampler.why_cpu
            )
            needed = self._process_bytes + (_HOST_COPIES + own) * self._copy_bytes
        places.append((self._local_ranks * needed, memory_limit(), "this job may use"))
        for needed, limit, place in places:
            if needed > limit:
                raise ConfigError(
                    f"dynamics.latvolume={list(config.dynamics.latvolume)} with "
                    f"dynamics.nchains={config.dynamics.nchains} and nchains={config.eval_chains} "
                    f"needs about {needed / 1e9:.3g} GB of memory, and {place} "
                    f"{limit / 1e9:.3g} GB: use a smaller lattice or network, "
                    "or fewer chains, layers or replicas"
                    + ". l2hmc plan proposes a split over ranks"
                    * (not config.group.abelian)
                )
