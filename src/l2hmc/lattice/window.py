"""A working copy of the links around one hypercube of each chain, for many cheap sweeps there.

It also gives the smeared plaquette action of that hypercube. Smearing reaches one spacing further
with each step, so that needs only a small part of the lattice. It always runs on the CPU, and
ranks that share a lattice each repeat it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.compiled import Call
from l2hmc.kernels.cpu.engine import CpuEngine, native_lanes
from l2hmc.kernels.recording import operations
from l2hmc.kernels.stencil import MASK_BITS, Operand, Pattern, Stencil, independent_runs
from l2hmc.lattice import stencils
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.mirrors import Mirrors
from l2hmc.lattice.paths import SQUARE
from l2hmc.lattice.staples import overrelaxation_where, stout
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.ops.numpy import NumpyOps
from l2hmc.ops.scalars import Arithmetic, Scalars

ORDERS = 6  # of the links in a sweep
_MOST_REPEATS, _SWEEPS_OVER_SMEARING = 3, 2


@cache
def _orienting(group: Group) -> Stencil:
    """Unflagged lanes get the inverse of column 1. Column 2 gets the inverse of the result."""

    def oriented(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
        own, other, (flag,) = inputs
        pairs = zip(own, group.inverse(other), strict=True)
        link = [arithmetic.if_less(0.5, flag, a, b) for a, b in pairs]
        return [link, group.inverse(link)]

    reads = (Operand(group.link_width, (0, 1)), Operand(1, (3,)))
    return Stencil(oriented, reads, (Operand(group.link_width, (0, 2)),))


def _pattern(cells: np.ndarray, shifted: range) -> Pattern:
    table = np.c_[cells, np.zeros(len(cells))].astype(np.int32, order="C")
    columns = range(cells.shape[1])
    return Pattern(
        table,
        independent_runs(1, len(table)),
        1,
        (0,) * len(columns),
        tuple(n in shifted for n in columns),
    )


class Window:
    """A sweep moves one region: the ball of the first of the `radii`, or a shell from there to a
    later one.

    `steps` are the sizes of the stout steps. The entries of `links` are those of `Mirrors`, from
    the centre outwards, and then their inverses if the action reads any.
    """

    def __init__(
        self, sweeps: Sweeps, steps: Sequence[float], radii: Sequence[float], chains: int
    ) -> None:
        lattice, self._sweeps, self._steps = sweeps.lattice, sweeps, steps
        self._lattice, self._group = lattice, lattice.group
        mirrors = self._mirrors = Mirrors(lattice.shape, native_lanes(lattice.dtype))
        self._engine = CpuEngine(NumpyOps(), lattice.dtype, lattice.threads)
        self._wilson, faces = Sweeps(plaquette_action(lattice)), self._faces()
        smeared = [mirrors.distinct(faces)]
        for _ in steps:
            smeared.insert(0, mirrors.distinct(mirrors.around(smeared[0], self._wilson.terms)))
        moving = mirrors.ball(radii[-1])
        read = mirrors.around(moving, sweeps.terms)
        self._middles = mirrors.distinct(read, smeared[0])
        self._counts = [len(mirrors.ball(radius)) for radius in radii]
        self._keys = mirrors.keys(self._middles)
        self._by_key, size = np.argsort(self._keys), len(self._middles)
        self._halves = 1 + int(mirrors.folded(read)[2].any())

        # Without inverses, one spare entry takes what the stencils write for them.
        self.links, self._kept, *self._smeared = (
            self._engine.array((chains, entries, self._group.link_width, mirrors.lanes), 0.0)
            for entries in [self._halves * size + 1] * 2 + [size] * 2
        )
        self._sums = self._engine.sums((chains, 1, 1, mirrors.lanes))
        self._flagged: dict[bytes, int] = {}  # the entry of `_flags` for each set of lanes
        self._flags = self._engine.array((1, 2**10, 1, mirrors.lanes), 0.0)
        self._corners = np.zeros((chains, len(lattice.shape)), int)
        self._swept = slice(0)  # the entries that the last sweep moved
        self._updates = self._update_rows(self._cells(read))
        self._measuring = self._measuring_calls(smeared[1:], faces)

    def _faces(self) -> np.ndarray:
        """The links [face, link, axis] of the hypercube's plaquettes."""
        axes, found = range(len(self._lattice.shape)), []
        for path, plane in zip(self._lattice.plaquettes, combinations(axes, 2), strict=True):
            corners = product(*([-1] if axis in plane else [-1, 1] for axis in axes))
            found.append(self._mirrors.middles(np.array([*corners]), self._lattice.places(path)))
        return np.concatenate(found)

    def _cells(self, middles: np.ndarray) -> np.ndarray:
        folded, masks, inverted = self._mirrors.folded(middles)
        places = np.searchsorted(self._keys, self._mirrors.keys(folded), sorter=self._by_key)
        return (self._by_key[places] + inverted * len(self._keys)) << MASK_BITS | masks

    def _inverse(self, entries: np.ndarray) -> np.ndarray:
        return (len(self._keys) + entries * (self._halves - 1)) << MASK_BITS

    def _flag(self, lanes: np.ndarray) -> int:
        """The cell that flags these lanes."""
        entry = self._flagged.setdefault(lanes.tobytes(), len(self._flagged))
        self._flags[0, entry, 0] = lanes
        return entry << MASK_BITS

    def _update_rows(self, cells: np.ndarray) -> np.ndarray:
        """A link has a row for each group of its images that share no loop."""
        rows, shared = [], self._mirrors.on_a_mirror(self._middles)
        for entry, own in enumerate(cells):
            masks = own[1:][(own[1:] >> MASK_BITS) % len(self._keys) == entry] % 2**MASK_BITS
            groups = np.full(self._mirrors.lanes, -1)
            for lane in (lane for lane in range(len(groups)) if not lane & shared[entry]):
                groups[lane] = min(set(range(len(groups))) - set(groups[lane ^ masks].tolist()))
            flags = [self._flag(groups == number) for number in range(groups.max() + 1)]
            rows += [[*own, flag, self._inverse(np.array(entry))] for flag in flags]
        return np.array(rows)

    def _orient(self, entries: np.ndarray, masks: np.ndarray) -> Call:
        """Lanes that reflect a link's direction get the inverse of the lane that `masks` name."""
        flags = np.array([self._flag(~own) for own in self._mirrors.reflects.T])
        own, directions = entries << MASK_BITS, self._mirrors.directions(self._middles[entries])
        cells = np.c_[own, own | masks, self._inverse(entries), flags[directions]]
        stencil, pattern = _orienting(self._group), _pattern(cells, range(1, 2))
        return self._engine.call(
            stencil, pattern, [self.links, self._flags], [self.links], None, (0,)
        )

    def _measuring_calls(self, smeared: list[np.ndarray], faces: np.ndarray) -> list[Call]:
        engine, stencil = self._engine, stout(self._group, self._wilson.staples)
        fields, calls = [self.links, *(self._smeared[n % 2] for n in range(len(smeared)))], []
        for n, (step, middles) in enumerate(zip(self._steps, smeared, strict=True)):
            cells = self._cells(self._mirrors.around(middles, self._wilson.terms))
            pattern, params = (
                _pattern(cells, range(1, cells.shape[1])),
                engine.params([step], self.links),
            )
            calls.append(engine.call(stencil, pattern, [fields[n]], [fields[n + 1]], params, (0,)))
        pattern = _pattern(self._cells(faces), range(4))
        return [
            *calls,
            engine.call(stencils.action(self._group, SQUARE), pattern, fields[-1:], [self._sums]),
        ]

    def _entries(self, region: int) -> slice:
        return slice(self._counts[0] * (region > 0), self._counts[region])

    def _rows(self, region: int) -> np.ndarray:
        entries, chosen = self._updates[:, 0] >> MASK_BITS, self._entries(region)
        return self._updates[(chosen.start <= entries) & (entries < chosen.stop)]

    def _sweep_calls(self, region: int, order: int, backwards: bool) -> list[Call]:
        """It takes one direction after the other, and the links through a mirror apart.

        One lane moves each of those, and the other lane that holds it then follows.
        """
        rng, way = np.random.default_rng([region, order]), -1 if backwards else 1
        rows = self._rows(region)
        rows, count = rng.permutation(rows)[::way], rows.shape[1] - 2
        middles = self._middles[entries := rows[:, 0] >> MASK_BITS]
        shared = self._mirrors.on_a_mirror(middles)
        kinds, calls = 2 * self._mirrors.directions(middles) + (shared > 0), []
        stencil = overrelaxation_where(
            self._group, self._sweeps.staples, backwards, count, count + 1
        )
        reads, params = [self.links, self._flags], self._engine.params([0.0], self.links)
        for kind in rng.permutation(np.unique(kinds))[::way]:
            pattern = _pattern(rows[chosen := kinds == kind], range(1, count))
            calls.append(self._engine.call(stencil, pattern, reads, [self.links], params, (0,)))
            if kind % 2:
                calls.append(self._orient(np.unique(entries[chosen]), shared[chosen][0]))
        return calls * self.repeats(region)

    def _works(self, region: int) -> tuple[float, float]:
        """The operations of one pass over the region, and of the smearing, in one lane."""
        link = self._sweeps.work() / (len(self._lattice.shape) * self._lattice.geometry.volume)
        smearing = operations(stout(self._group, self._wilson.staples), 1)
        smeared = sum(len(call.pattern.table) for call in self._measuring[:-1])
        return len(self._rows(region)) * link, smeared * smearing

    def repeats(self, region: int) -> int:
        """The passes in a `sweep`. Further ones in a shell hardly change the level any more."""
        passing, smearing = self._works(region)
        wanted = math.ceil(_SWEEPS_OVER_SMEARING * smearing / max(passing, 1))
        return min(wanted, _MOST_REPEATS) if region else 1

    def work(self, region: int) -> float:
        """The operations of a `sweep` of one chain."""
        passing, smearing = self._works(region)
        return self._mirrors.lanes * float(self.repeats(region) * passing + smearing)

    def _places(self, chain: int, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        geometry = self._lattice.geometry
        return self._mirrors.in_field(geometry, self._middles[:count], self._corners[chain])

    def _turn(self, count: int) -> None:
        """Goes between the links as the lattice holds them and as the lanes do."""
        listed = lambda *_: [self._orient(np.arange(count), np.zeros(count, int))]  # noqa: E731
        self._engine.run_rows(count, listed, [self.links])

    def read(self, fields: np.ndarray, corners: np.ndarray) -> None:
        """Copies from the lattice's links, around the hypercubes at the sites [chain, axis]."""
        self._corners = corners
        for chain, field in enumerate(fields):
            entries, lanes = self._places(chain)
            found = field[entries, :, lanes]
            if partition := self._lattice.geometry.partition:
                found = partition.total(np.where(entries[..., None] < 0, 0, found))
            self.links[chain, : len(entries)] = found.swapaxes(1, 2)
        self._turn(len(self._keys))

    def write(self, fields: np.ndarray) -> None:
        """Copies back the links that may have moved. The window must then be read again."""
        self._turn(count := self._counts[-1])
        for chain, field in enumerate(fields):
            entries, lanes = self._places(chain, count)
            own = entries >= 0
            field[entries[own], :, lanes[own]] = self.links[chain, :count].swapaxes(1, 2)[own]

    def outside(self, ball: int) -> np.ndarray:
        """A field of the lattice that flags the links beyond this one of the radii."""
        geometry = self._lattice.geometry
        flags = np.ones((len(self.links), geometry.dimensions * geometry.blocks, 1, geometry.lanes))
        for chain, field in enumerate(flags):
            entries, lanes = self._places(chain, self._counts[ball])
            field[entries[entries >= 0], 0, lanes[entries >= 0]] = 0
        return flags

    def _level(self, name: object, first: Callable[[], list[Call]]) -> np.ndarray:
        self._sums[...] = 0
        self._engine.run_rows(name, lambda *_: [*first(), *self._measuring], [self.links])
        mean = self._sums[:, 0, 0, 0] / len(self._measuring[-1].pattern.table)
        return np.log(np.maximum(mean, np.finfo(np.float32).tiny))

    def level(self) -> np.ndarray:
        """ln h of each chain, where h is the mean smeared action of the hypercube's plaquettes."""
        return self._level("level", list)

    def _moved(self, field: np.ndarray) -> list[np.ndarray]:
        return [field[:, n * len(self._keys) :][:, self._swept] for n in range(self._halves)]

    def sweep(self, region: int, order: int, backwards: bool) -> np.ndarray:
        """Overrelaxes this region, and returns the new `level`.

        The sweep `backwards` in the same one of the `ORDERS` is its inverse.
        """
        self._swept = self._entries(region)
        for kept, links in zip(self._moved(self._kept), self._moved(self.links), strict=True):
            kept[...] = links
        name = (region, order, backwards)
        return self._level(name, lambda: self._sweep_calls(*name))

    def undo(self, chains: np.ndarray) -> None:
        """Takes back the last sweep of the chains that are flagged."""
        for kept, links in zip(self._moved(self._kept), self._moved(self.links), strict=True):
            for chain in np.flatnonzero(chains):
                links[chain] = kept[chain]
