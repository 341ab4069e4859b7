"""The SU(3) links near a defect. The vector lanes hold replicas, so a small block fills them.

A block is too small for a GPU, and always runs on the CPU.
"""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.kernels.cpu.engine import FusedEngine, native_lanes
from l2hmc.kernels.stencil import MASK_BITS, Pattern
from l2hmc.lattice.defect import Block, Defect
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.paths import Path, signs
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.action import LoopAction
from l2hmc.lattice.su3.sweeps import SU3Sweeps

_WIDTH = 19  # a link, and its weight


def _link_numbers(shape: tuple[int, ...], sites: np.ndarray, places: Sequence[Place]) -> np.ndarray:
    """4 * site + direction of the link at each place from each of `sites` [n, 4]: [n, place]."""
    moved = sites[:, None] + np.array([place.offset for place in places])
    numbers = np.ravel_multi_index(tuple(np.moveaxis(moved, -1, 0)), shape, mode="wrap")
    return 4 * numbers + [place.which for place in places]


def _loops_through(defect: Defect, path: Path) -> np.ndarray:
    """The link numbers [loop, link] of each copy of the path that passes through the defect."""
    places, sites = stencils.places(path), np.argwhere(defect.links[0])
    origins = [sites - place.offset for place in places if place.which == 0]
    distinct = np.unique(np.reshape(origins, (-1, 4)).astype(int) % defect.shape, axis=0)
    return _link_numbers(defect.shape, distinct, places)


def _pattern(entries: np.ndarray) -> Pattern:
    """The rows of `entries` [row, column] as one time slice, with no exchange of lanes."""
    table = np.pad(entries << MASK_BITS, [(0, 0), (0, 1)]).astype(np.int32, order="C")
    return Pattern(table, (1,), len(table), (False,) * table.shape[1], overlapping=False)


class SU3Block(Block):
    """Its links are [chain * group, entry, 19, lane]. A group is as many replicas as lanes."""

    def __init__(self, action: LoopAction, defect: Defect, moving: np.ndarray) -> None:
        lattice = self._lattice = action.lattice
        self._sweeps, self.lanes = SU3Sweeps(lattice, action.loops), native_lanes(lattice.dtype)
        self.threads = lattice.threads
        self._engine = FusedEngine(lattice.ops, lattice.dtype, self.lanes, lattice.threads)
        updates = np.concatenate(
            [
                _link_numbers(lattice.shape, np.argwhere(flags), term)
                for flags, term in zip(moving, self._sweeps.terms, strict=True)
            ]
        )
        # The entries are the links that an update reads, in the order of their numbers.
        self._numbers = np.unique(updates)
        updates = self._entries(updates[np.argsort(updates[:, 0])])
        self._updates, self._moving = _pattern(updates), updates[:, 0]
        self._crossing = np.moveaxis(defect.links, 0, -1).ravel()[self._numbers]

        self._traces, powers, coefficients = [], list[int](), list[float]()
        for paths, coefficient in action.loops:
            loops = self._entries(np.concatenate([_loops_through(defect, p) for p in paths]))
            stencil = stencils.trace(signs(paths[0]))._replace(widths=(_WIDTH,))
            self._traces += [(stencil, _pattern(np.c_[loops, : len(loops)]))] * bool(len(loops))
            powers += self._crossing[loops].sum(1).tolist()
            coefficients += [coefficient] * len(loops)
        self._by_power = (np.arange(max(powers) + 1)[:, None] == powers) * np.array(coefficients)
        self._links, self._batch = np.empty(0), (0, 0)

    def _entries(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._numbers, numbers)

    def _homes(self, entries: np.ndarray | slice) -> tuple[np.ndarray, slice, np.ndarray]:
        """Indexes these entries in one replica's whole field, as [entry, component]."""
        geometry, (sites, directions) = self._lattice.geometry, np.divmod(self._numbers[entries], 4)
        blocks, lanes = np.divmod(geometry.positions[sites], geometry.lanes)
        return 4 * blocks + directions, slice(None), lanes

    def _own(self, chain: int, replica: int) -> np.ndarray:
        """A view of one replica's links, [entry, component]."""
        group, lane = divmod(replica, self.lanes)
        by_chain = self._links.reshape(self._batch[0], -1, *self._links.shape[1:])
        return by_chain[chain, group, :, :18, lane]

    def read(self, fields: np.ndarray, chosen: np.ndarray) -> None:
        if self._batch != chosen.shape:
            chains, replicas = self._batch = chosen.shape
            shape = (chains * math.ceil(replicas / self.lanes), len(self._numbers), _WIDTH)
            # Lanes beyond the last replica hold unit links, and their results are never used.
            unit = np.append(np.eye(3, dtype=complex).view(float), 1.0)
            self._links = self._engine.array((*shape, self.lanes), unit[:, None])
        homes = self._homes(slice(None))
        for chain, replica in np.argwhere(chosen):
            self._own(chain, replica)[:] = fields[chain, replica][homes]

    def write(self, fields: np.ndarray, chosen: np.ndarray) -> None:
        homes = self._homes(self._moving)
        for chain, replica in np.argwhere(chosen):
            fields[chain, replica][homes] = self._own(chain, replica)[self._moving]

    def translated(self, field: np.ndarray, shift: np.ndarray) -> np.ndarray:
        geometry, per_site = self._lattice.geometry, 4 * 18
        sources = np.roll(geometry.positions.reshape(geometry.shape), shift, (0, 1, 2, 3))
        blocks, lanes = np.divmod(sources.ravel()[geometry.sites][:, None], geometry.lanes)
        within = geometry.lanes * np.arange(per_site)[:, None]
        return field.take(per_site * geometry.lanes * blocks + lanes + within).reshape(field.shape)

    def update(self, factors: np.ndarray, beta: float, rngs: Sequence[np.random.Generator]) -> None:
        engine, links = self._engine, self._links
        padding = [(0, 0), (0, -factors.shape[1] % self.lanes)]
        links[:, self._crossing, 18] = np.pad(factors, padding).reshape(len(links), 1, -1)
        groups = len(links) // len(rngs)
        keys = np.concatenate([rng.integers(2**32, size=(groups, 2)) for rng in rngs])
        passes = [engine.as_field(np.array([beta]), self._updates)]
        calls = self._sweeps.calls(engine, [self._updates], links, passes, [True], keys)
        engine.run(calls, len(links))

    def defect_action(self) -> np.ndarray:
        traces = [self._engine.apply(*term, [self._links], None) for term in self._traces]
        terms = 1 - np.concatenate(traces, 1)[:, :, 0].astype(np.float64)
        by_power = np.einsum("pn,gnl->pgl", self._by_power, terms)
        return by_power.reshape(len(by_power), self._batch[0], -1)[..., : self._batch[1]]
