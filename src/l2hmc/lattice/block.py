"""A working copy of the links near a defect, for the replicas of some chains.

The vector lanes hold replicas, so that a few hundred links fill them. A block is too small for a
GPU, and always runs on the CPU.
"""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.kernels import philox
from l2hmc.kernels.compiled import Call, Field
from l2hmc.kernels.cpu.engine import CpuEngine, native_lanes
from l2hmc.kernels.stencil import listed_pattern
from l2hmc.lattice import stencils
from l2hmc.lattice.defect import Defect
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.paths import Path, signs
from l2hmc.lattice.staples import update
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.ops.numpy import NumpyOps


class DefectBlock:
    """Only the links flagged in `moving` [direction, *shape] are updated.

    `fields` are the replicas' whole links, [chain, replica, entry, component, lane] in NumPy.
    `factors` [chain, replica] are the weights of the defect's links. The block's own links are
    [chain * vector of replicas, link, component, replica of the vector].
    """

    def __init__(self, sweeps: Sweeps, defect: Defect, moving: np.ndarray) -> None:
        lattice, self._defect = sweeps.lattice, defect
        self._lattice, self._geometry, self._directions = lattice, lattice.geometry, len(moving)
        self.lanes, self.threads = native_lanes(lattice.dtype), lattice.threads
        self._engine = CpuEngine(NumpyOps(), lattice.dtype, lattice.threads)
        reading = zip(map(np.argwhere, moving), sweeps.terms, strict=True)
        updates = np.concatenate([self._link_numbers(*pair) for pair in reading])
        # Its entries are the links that an update reads, in the order of their numbers.
        self._numbers = np.unique(updates)
        updates = np.searchsorted(self._numbers, updates[np.argsort(updates[:, 0])])
        self._updates, self._moving = listed_pattern(updates, len(self._numbers)), updates[:, 0]
        self._crossing = np.moveaxis(defect.links, 0, -1).ravel()[self._numbers]
        self._heat_bath = update(lattice.group, sweeps.staples, "heat bath", "links")

        self._traces, powers, coefficients = [], list[int](), list[float]()
        for paths, coefficient in sweeps.action.loops:
            through = np.concatenate(list(map(self._loops_through_defect, paths)))
            if len(loops := np.searchsorted(self._numbers, through)):
                pattern = listed_pattern(np.c_[loops, : len(loops)], len(loops))
                self._traces.append((stencils.trace(lattice.group, signs(paths[0])), pattern))
            powers += self._crossing[loops].sum(1).tolist()
            coefficients += [coefficient] * len(loops)
        self._by_power = (np.arange(max(powers) + 1)[:, None] == powers) * np.array(coefficients)
        self._links = self._weights = np.empty(0)
        self._batch = (0, 0)

    def _link_numbers(self, sites: np.ndarray, places: Sequence[Place]) -> np.ndarray:
        """The number of the link at each place from each of `sites` [n, axis]: [n, place]."""
        moved = sites[:, None] + np.array([place.offset for place in places])
        numbers = self._geometry.site_numbers(np.moveaxis(moved, -1, 0))
        return self._directions * numbers + [place.which for place in places]

    def _loops_through_defect(self, path: Path) -> np.ndarray:
        """The link numbers [loop, link] of each copy of the path that passes through the defect."""
        places, sites = self._lattice.places(path), np.argwhere(self._defect.links[0])
        origins = [sites - place.offset for place in places if place.which == 0]
        wrapped = np.reshape(origins, (-1, self._directions)).astype(int) % self._geometry.shape
        return self._link_numbers(np.unique(wrapped, axis=0), places)

    def _indices(self, chosen: np.ndarray, entries: np.ndarray) -> tuple[tuple, tuple]:
        """Index [chosen replica, entry, component], in the whole fields and in the block."""
        sites, directions = np.divmod(self._numbers[entries], self._directions)
        blocks, lanes = np.divmod(self._geometry.positions[sites], self._geometry.lanes)
        chains, replicas = (a[:, None] for a in np.nonzero(chosen))
        vectors, places = np.divmod(replicas, self.lanes)
        whole = (chains, replicas, self._directions * blocks + directions, slice(None), lanes)
        return whole, (
            chains * (len(self._links) // len(chosen)) + vectors,
            entries,
            slice(None),
            places,
        )

    def read(self, fields: np.ndarray, chosen: np.ndarray) -> None:
        """Copies from the replicas that are flagged in `chosen` [chain, replica]."""
        if self._batch != chosen.shape:
            chains, replicas = self._batch = chosen.shape
            shape = (chains * math.ceil(replicas / self.lanes), len(self._numbers))
            # Lanes beyond the last replica hold unit links, and their results are never used.
            unit = np.array(self._lattice.group.identity)[:, None]
            self._links = self._engine.array((*shape, len(unit), self.lanes), unit)
            self._weights = self._engine.array((*shape, 1, self.lanes), 1.0)
        whole, own = self._indices(chosen, np.arange(len(self._numbers)))
        self._links[own] = fields[whole]

    def write(self, fields: np.ndarray, chosen: np.ndarray) -> None:
        """Copies the block's moving links back to them."""
        whole, own = self._indices(chosen, self._moving)
        fields[whole] = self._links[own]

    def key_field(self, keys: np.ndarray) -> np.ndarray:
        """The key of `update`, from a 64-bit key for each chain."""
        vectors = len(self._links) // len(keys)
        replicas = np.tile(np.arange(vectors * self.lanes).reshape(vectors, -1), (len(keys), 1))
        return philox.key_field(
            keys.repeat(vectors)[:, None], replicas, np.zeros(1), self._engine.dtype
        )

    def update(self, factors: np.ndarray, beta: float, key: np.ndarray) -> None:
        """Makes a heat-bath sweep of the block alone, and moves the key on to the next call."""
        padded = np.zeros((len(factors), self._links.shape[0] // len(factors) * self.lanes))
        padded[:, : factors.shape[1]] = factors
        self._weights[:, self._crossing, 0] = padded.reshape(-1, 1, self.lanes)

        def listing(links: Field, weights: Field, params: Field, key: Field) -> list[Call]:
            reads = [links, weights]
            return [
                self._engine.call(self._heat_bath, self._updates, reads, [links], params, (0,), key)
            ]

        params = self._engine.params([beta], self._links)
        self._engine.run_rows("sweep", listing, [self._links, self._weights, params, key])
        key[:, :, philox.CALL] += 1

    def defect_action(self) -> np.ndarray:
        """S / beta of the loops through the defect, as a polynomial in the factor.

        The coefficients are [power, chain, replica], from the power 0 on.
        """
        traces = [self._engine.apply(*loops, [self._links])[0] for loops in self._traces]
        terms = 1 - np.concatenate(traces, 1)[:, :, 0].astype(np.float64)
        by_power = np.einsum("pn,gnl->pgl", self._by_power, terms)
        return by_power.reshape(len(by_power), self._batch[0], -1)[..., : self._batch[1]]
