"""U(1) fields as NumPy arrays, with fused kernels for the work of a sampler.

The vector lanes are chains. These kernels have no gradients, so training stays in the framework.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import numpy as np

from l2hmc.group import u1
from l2hmc.group.su3 import Scalar, Scalars
from l2hmc.kernels.cpu.engine import FusedEngine, native_lanes
from l2hmc.kernels.cpu.program import Program
from l2hmc.kernels.stencil import MASK_BITS, Call, Pattern, Stencil
from l2hmc.kernels.tape import Tape
from l2hmc.lattice.u1.action import U1Action, profiled
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.ops import Array, Ops
from l2hmc.ops.numpy import HostOps

# A kernel's table numbers the vectors of a field in 27 bits.
_MOST_VECTORS = 2 ** (31 - MASK_BITS)
_FEWEST_CHAINS, _MOST_SCALAR_SITES = 4, 2**12


def kernels_serve(sites: int, nchains: int, dtype: str) -> bool:
    """A few chains of a large lattice would leave most lanes empty."""
    fills_lanes = nchains >= _FEWEST_CHAINS or sites <= _MOST_SCALAR_SITES
    return fills_lanes and 2 * sites * math.ceil(nchains / native_lanes(dtype)) < _MOST_VECTORS


def _around(shape: tuple[int, ...], side: int) -> list[np.ndarray]:
    """The links of the square loop at each site: those that it follows, then those it opposes."""
    links = np.arange(2 * math.prod(shape)).reshape(2, *shape)
    edges = [(0, 0), (1, side), (0, side), (1, 0)]  # a direction, and how far it lies across that
    return [
        np.roll(links[mu], (-along, -across), (mu, 1 - mu)).ravel()
        for mu, across in edges
        for along in range(side)
    ]


def _angle(links: Sequence[Scalars]) -> Scalar:
    """Of the loop whose links `_around` lists."""
    half = len(links) // 2
    return sum(link for (link,) in links[:half]) - sum(link for (link,) in links[half:])


def _kick(tape: Tape, fields: list[Scalars], profile: Scalars) -> list[Scalars]:
    """The new momenta of a plaquette's links, from the links and the old ones."""
    angle = u1.wrap(tape, _angle(fields[:4]))
    pull = profiled(angle, profile) * tape.sin(angle)
    return [[v - pull] for (v,) in fields[4:6]] + [[v + pull] for (v,) in fields[6:8]]


def _drift_and_kick(tape: Tape, fields: list[Scalars], params: Scalars) -> list[Scalars]:
    """First drifts the next site in time: the plaquette's second link, and the ninth field."""
    *profile, step = params
    (second,), (other,) = (
        _drift(tape, [fields[1], fields[5]], [step]),
        _drift(tape, fields[8:], [step]),
    )
    return [*_kick(tape, [fields[0], second, *fields[2:8]], profile), second, other]


def _energy(tape: Tape, links: list[Scalars], _: Scalars) -> list[Scalars]:
    return [[tape.one_minus_cos(u1.wrap(tape, _angle(links)))]]


def _sums(tape: Tape, links: list[Scalars], _: Scalars) -> list[Scalars]:
    angle, loop = _angle(links[:4]), u1.wrap(tape, _angle(links[4:]))
    turns = u1.turns(tape, angle)
    angle = angle + u1.TWO_PI * turns
    return [[tape.one_minus_cos(angle)], [tape.one_minus_cos(loop)], [turns], [tape.sin(angle)]]


def _cos_and_sin(tape: Tape, links: list[Scalars], _: Scalars) -> list[Scalars]:
    angle = u1.wrap(tape, _angle(links))
    return [[tape.one_minus_cos(angle)], [tape.sin(angle)]]


def _drift(_: Tape, fields: list[Scalars], step: Scalars) -> list[Scalars]:
    return [[x + step[0] * v for x, v in zip(*fields, strict=True)]]


_KICK = Stencil(_kick, (0,) * 8, (1,), 1)
_DRIFT_AND_KICK = Stencil(_drift_and_kick, (0,) * 10, (1,), 1)
_ENERGY = Stencil(_energy, (0, 0, 0, 0), (1,), 1)
_SUMS = Stencil(_sums, (0,) * 20, (1,), 1)
_COS_AND_SIN = Stencil(_cos_and_sin, (0,) * 4, (1,), 1)
_DRIFT = Stencil(_drift, (0, 1), (2, 2), 2)
_COPY = Stencil(lambda _tape, fields, _params: fields, (0,), (1,), 1)
_WRAP = Stencil(lambda tape, x, _: [[u1.wrap(tape, x[0][0])]], (0,), (1,), 1)


def _pattern(*columns: np.ndarray) -> Pattern:
    table = np.stack([*columns, 0 * columns[0]], 1).astype(np.int32) << MASK_BITS
    return Pattern(table, (1,), 0, (False,) * table.shape[1], False)


class _Batch:
    """The kernels for one number of chains, which they take in blocks of one vector each.

    In a field the blocks alternate. A trajectory first copies each block's vectors together, so
    that they stay in the cache.
    """

    def __init__(self, lattice: "KernelLattice", nchains: int) -> None:
        lanes = min(native_lanes(lattice.dtype), 2 ** math.ceil(math.log2(nchains)))
        if nchains % (2 * lanes * lattice.threads) == 0:
            lanes *= 2  # two registers hide the wait for each term of the sine
        self._engine = FusedEngine(lattice.ops, lattice.dtype, lanes, lattice.threads)
        self._nchains, self._blocks, self._threads = nchains, -(-nchains // lanes), lattice.threads
        self._shape, self._lanes, blocks = lattice.shape, lanes, self._blocks
        self._no_params = self._engine.array((1, 1, 0, lanes))
        self._programs: dict[Hashable, Program] = {}

        links, sites = np.arange(2 * math.prod(self._shape)), np.arange(math.prod(self._shape))
        plaquette, (length, width) = _around(self._shape, 1), self._shape
        sums = [kind * length + sites // width for kind in range(4)]
        self._patterns = {
            _ENERGY: _pattern(*(blocks * a for a in (*plaquette, sites))),
            _COS_AND_SIN: _pattern(*(blocks * a for a in (*plaquette, *sums[:2]))),
            _WRAP: _pattern(blocks * links, blocks * links),
            _SUMS: _pattern(*(blocks * a for a in (*plaquette, *_around(self._shape, 4), *sums))),
        }
        # The copy has the two links of each site, and then their momenta.
        copied = 4 * (links % sites.size) + links // sites.size
        around, other = [copied[a] for a in plaquette], copied[plaquette[1]] - 1
        momenta, first_line = [a + 2 for a in around], 2 * sites[:width]
        # A step is one pass over the lines, in which the drift runs a line ahead of the kick.
        self._drift = _pattern(first_line, first_line + 1, first_line)
        both = [*around, *momenta, other, other + 2, *momenta, around[1], other]
        self._drift_and_kick = _pattern(*(a[:-width] for a in both))
        self._kick = _pattern(*(a[-width:] for a in (*around, *momenta, *momenta)))
        self._gather = _pattern(blocks * links, copied)
        self._scatter = _pattern(copied, blocks * links)

    def _field(self, *shape: int, fill: float | None = None) -> np.ndarray:
        return self._engine.array((*shape, self._blocks * self._lanes), fill)

    def _padded(self, a: np.ndarray) -> np.ndarray:
        if missing := self._blocks * self._lanes - a.shape[-1]:
            a = np.concatenate([a, np.zeros((*a.shape[:-1], missing), a.dtype)], -1)
        return np.ascontiguousarray(a, self._engine.dtype)

    def _own_chains(self, a: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(a[..., : self._nchains])

    def _blocked(self, a: np.ndarray) -> np.ndarray:
        return a.reshape(-1, self._blocks, self._lanes).swapaxes(0, 1)

    def _run(self, key: Hashable, calls: Callable[[], list[Call]], *arrays: np.ndarray) -> None:
        if key not in self._programs:
            self._programs[key] = Program(calls(), arrays, self._blocks, self._threads)
        self._programs[key].run(arrays)

    def _apply(self, stencil: Stencil, x: Array, out: np.ndarray) -> Array:
        def calls() -> list[Call]:
            fields = [self._blocked(x), self._no_params, self._blocked(out)]
            stored = () if stencil in (_SUMS, _COS_AND_SIN) else (2,)
            return [self._engine.call(stencil, self._patterns[stencil], fields, stored)]

        x = self._padded(x)
        self._run(stencil, calls, x, out)
        return self._own_chains(out)

    def energies(self, x: Array) -> Array:
        return self._apply(_ENERGY, x, self._field(*self._shape))

    def wrap(self, x: Array) -> Array:
        return self._apply(_WRAP, x, self._field(2, *self._shape))

    def sums(self, x: Array) -> Array:
        """Over the lattice: 1 - cos of the 1x1 and 4x4 loops, and the first's turns and sine."""
        return self._apply(_SUMS, x, self._field(4, self._shape[0], fill=0.0)).sum(1)

    def cos_and_sin(self, x: Array) -> Array:
        """The sums of 1 - cos and of the sine of the plaquettes."""
        by_line = self._apply(_COS_AND_SIN, x, self._field(2, self._shape[0], fill=0.0))
        return by_line.sum(1, np.float64)

    def trajectory(self, x: Array, v: Array, drifts: Array, profiles: Array) -> tuple[Array, Array]:
        engine, ends = self._engine, self._field(2, 2, *self._shape)
        starts = self._padded(x), self._padded(v.copy() if np.may_share_memory(x, v) else v)
        copy = engine.array((self._blocks, 4 * math.prod(self._shape), self._lanes))
        params = engine.as_field(np.concatenate([profiles, drifts[:, None]], 1), self._kick)

        def copying(pattern: Pattern, source: np.ndarray, target: np.ndarray) -> Call:
            return engine.call(_COPY, pattern, [source, self._no_params, target], (2,))

        def calls() -> list[Call]:
            parts = copy, copy[:, 2:]
            found = [copying(self._gather, self._blocked(starts[n]), parts[n]) for n in (0, 1)]
            for row in params:
                step, profile = row[:, :, -1:], row[:, :, :-1]
                found.append(engine.call(_DRIFT, self._drift, [copy, copy, step, copy], (3,)))
                found.append(
                    engine.call(_DRIFT_AND_KICK, self._drift_and_kick, [copy, row, copy], (2,))
                )
                found.append(engine.call(_KICK, self._kick, [copy, profile, copy], (2,)))
            return found + [
                copying(self._scatter, parts[n], self._blocked(ends[n])) for n in (0, 1)
            ]

        self._run(profiles.shape, calls, *starts, copy, params, ends)
        return self._own_chains(ends[0]), self._own_chains(ends[1])


class KernelLattice(U1Lattice):
    """It draws its random numbers from the `framework`, so both give the same chain."""

    ops: HostOps

    def __init__(self, framework: Ops, shape: tuple[int, ...], dtype: str, threads: int) -> None:
        super().__init__(HostOps(framework), shape, dtype)
        self.threads = threads
        self.batch = cache(lambda nchains: _Batch(self, nchains))

    def chain_sum(self, v: Array) -> Array:
        return v.reshape(-1, v.shape[-1]).sum(0, np.float64)

    def plaquette_sums(self, x: Array) -> tuple[Array, Array]:
        energy, sines = self.batch(self.nchains(x)).cos_and_sin(x)
        return math.prod(self.shape) - energy, sines

    def project(self, x: Array) -> Array:
        return self.batch(self.nchains(x)).wrap(x)


class KernelAction(U1Action):
    lattice: KernelLattice

    def __init__(self, lattice: KernelLattice) -> None:
        super().__init__(lattice)
        self.trajectory = self._trajectory

    def energies(self, x: Array) -> Array:
        return self.lattice.batch(self.lattice.nchains(x)).energies(x)

    def _trajectory(
        self, x: Array, v: Array, drifts: Array, kicks: Array, profiles: Array | None = None
    ) -> tuple[Array, Array]:
        pulls = kicks[:, None] if profiles is None else kicks[:, None] * profiles
        return self.lattice.batch(self.lattice.nchains(x)).trajectory(x, v, drifts, pulls)
