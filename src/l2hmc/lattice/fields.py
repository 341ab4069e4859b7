"""The links and momenta of a batch of chains, for any gauge group."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.cpu.codegen import CACHE_LINE
from l2hmc.kernels.cpu.engine import CpuEngine, native_lanes
from l2hmc.kernels.cpu.split import SplitEngine
from l2hmc.kernels.cuda.engine import GPU_LANES, CudaEngine
from l2hmc.kernels.philox import key_field
from l2hmc.kernels.portable import PortableEngine
from l2hmc.kernels.recording import operations
from l2hmc.kernels.stencil import Engine, Pattern, Stencil, Update
from l2hmc.kernels.trajectory import CompiledEngine
from l2hmc.lattice import boundary, exact, stencils
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.packing import Packing
from l2hmc.lattice.partition import Partition
from l2hmc.lattice.paths import Path, Paths, links_of, plaquettes, signs
from l2hmc.ops import Array, Arrays, Ops, to_host
from l2hmc.ops.numpy import NumpyOps
from l2hmc.time_slices import plateau_margin

EngineName = Literal["cpu", "cuda", "portable"]
# Makes one chain's links, in the public layout, from a generator and beta.
Start = Callable[[np.random.Generator, float], np.ndarray]

_MOST_NORMALS_A_ROW = 8


class Lattice:
    """Links `x` and momenta `v` are fields of the kernels, held in arrays of the framework `ops`.

    Their entries are the directions of each block. The lanes are sub-lattices of one chain, or
    with `chains_in_lanes` the chains, which is the default for an abelian group. The `*_numpy`
    methods convert to and from the public layout, [chain, direction, *shape, ...].

    Stencils run on the `engine`. Sweeps and random numbers always need a `compiled` one.
    """

    def __init__(
        self,
        ops: Ops,
        group: Group,
        shape: tuple[int, ...],
        dtype: str = "float64",
        engine: EngineName = "cpu",
        *,
        threads: int = 1,
        chains_in_lanes: bool | None = None,
        most_lanes: int | None = None,
        by_parity: bool = False,
        is_open: bool = False,
        partition: Partition | None = None,
    ) -> None:
        self.is_open = is_open  # in time
        self.group, self.shape, self.dtype, self.threads = group, shape, dtype, threads
        self.chains_in_lanes = group.abelian if chains_in_lanes is None else chains_in_lanes
        self.chain_axis = 3 if self.chains_in_lanes else 0
        lanes = most_lanes or (GPU_LANES if engine == "cuda" else native_lanes(dtype))
        one_lane = self.chains_in_lanes or engine == "portable"
        self.geometry = Geometry(shape, 1 if one_lane else lanes, by_parity, partition)
        self.plaquettes, self._links = plaquettes(len(shape)), (len(shape), *shape)
        self.link_shape = (*self._links, *group.link_shape)  # of a whole chain, in public
        self.momentum_shape = (*self._links, *group.momentum_shape)
        self._held_momenta = (len(shape), *self.geometry.held_shape, *group.momentum_shape)
        unit = group.links(np.array(group.identity))
        known: dict[str, Start] = {
            "cold": lambda rng, beta: np.broadcast_to(
                unit, (len(shape), *self.geometry.held_shape, *unit.shape)
            ),
            "hot": lambda rng, beta: self.drawn(rng, group.haar, len(shape)),
            "exact": lambda rng, beta: exact.draw(rng, beta, shape, is_open),
        }
        self.starts = {name: known[name] for name in group.starts}
        self._numpy_packing = Packing(NumpyOps(), group, self.geometry, self.chains_in_lanes)
        self._use(ops, engine)
        self.framework = self.ops  # of the run. Only a `host` has other operations than those
        self.host = self  # the same fields as NumPy arrays, if that is faster
        if engine == "cpu" and not isinstance(ops, NumpyOps):
            self.host = self.twin(NumpyOps(), engine)
            self.host.framework, self.host.host = self.ops, self.host

    def _use(self, ops: Ops, engine: EngineName) -> None:
        self._engine_name = engine
        # A framework's compiler cannot follow the kernels, and takes hours over matrices.
        self.ops = ops if engine == "portable" and self.group.abelian else ops.unfused()
        self.compiled: CompiledEngine
        if engine == "cuda":
            self.compiled = CudaEngine(self.ops, self.dtype)
        elif (partition := self.geometry.partition) and partition.messenger:
            self.compiled = SplitEngine(self.ops, self.dtype, self.threads, partition.messenger)
        else:
            self.compiled = CpuEngine(self.ops, self.dtype, self.threads, self.chains_in_lanes)
        self.engine: Engine = (
            PortableEngine(self.ops, self.dtype) if engine == "portable" else self.compiled
        )
        layout = (self.group, self.geometry, self.chains_in_lanes)
        self.packing = Packing(self.ops, *layout, self.engine)

    def twin(self, ops: Ops, engine: EngineName) -> "Lattice":
        """The same layout, with other operations or another engine."""
        twin = copy(self)
        twin._use(ops, engine)
        twin.framework = twin.ops
        return twin

    def _like(self, shape: tuple[int, ...], dtype: str, **layout: Any) -> "Lattice":
        usual: dict[str, Any] = {"threads": self.threads, "is_open": self.is_open}
        usual["partition"] = self.geometry.partition
        return Lattice(self.ops, self.group, shape, dtype, self._engine_name, **usual | layout)

    def by_parity(self, dtype: str) -> "Lattice":
        """The same lattice in that type, and in a layout that parts even from odd sites."""
        return self._like(self.shape, dtype, chains_in_lanes=self.chains_in_lanes, by_parity=True)

    def in_double(self) -> "Lattice":
        """The same lattice in float64."""
        return self._like(self.shape, "float64", chains_in_lanes=self.chains_in_lanes)

    def taken_from(self, source: "Lattice", field: Array) -> Array:
        """A field of another layout in this one. Both must place the chains alike."""
        ops, own, other = self.ops, self.geometry, source.geometry
        field, (batch, _, width, _) = ops.astype(field, self.dtype), field.shape
        if np.array_equal(own.sites, other.sites):
            return field
        by_block = ops.reshape(field, (batch, other.blocks, -1, other.lanes))
        by_site = ops.reshape(ops.permute_dims(by_block, (0, 1, 3, 2)), (batch, own.sites.size, -1))
        moved = ops.take(by_site, other.positions[own.sites.ravel()], 1)
        by_block = ops.reshape(moved, (batch, own.blocks, own.lanes, -1))
        return ops.reshape(ops.permute_dims(by_block, (0, 1, 3, 2)), (batch, -1, width, own.lanes))

    def aligned(self, field: Array) -> Array:
        """The field for many calls to read. On a CPU it starts on a cache line."""
        if not isinstance(field, np.ndarray) or not field.ctypes.data % CACHE_LINE:
            return field
        return self.compiled.array(field.shape, field)

    def with_chains_in_lanes(self) -> "Lattice":
        """The same lattice in the layout that has the sites in their own order."""
        return self if self.chains_in_lanes else self.resized(self.shape, chains_in_lanes=True)

    def resized(self, shape: tuple[int, ...], **layout: Any) -> "Lattice":
        """Another lattice with the same group, type and engine, which this rank holds whole."""
        return self._like(shape, self.dtype, partition=None, **layout)

    def slice_field(self, values: np.ndarray) -> Array:
        """Numbers [t, entry of a slice, component] as a field of one chain."""
        by_lane = values[self.geometry.times].transpose(0, 2, 3, 1)
        return self.ops.asarray(by_lane.reshape(1, -1, *by_lane.shape[2:]), self.dtype)

    def for_chains(self, field: Array, like: Array) -> Array:
        """A field of one chain, for each chain of the field `like`. Any other stays as it is."""
        if self.nchains(field) == self.nchains(like):
            return field
        return field + self.ops.zeros_like(like[:, :1, :1])

    def times_slices(self, field: Array, factors: np.ndarray) -> Array:
        """A field times the `factors` [t, entry of a site], or [t, 1]."""
        ops, (batch, entries, *rest) = self.ops, field.shape
        strips, each = self.geometry.strips, factors.shape[1]
        own = factors[self.geometry.times[strips.t[strips.own]]].swapaxes(1, 2)
        by_strip = ops.reshape(field, (batch, len(own), -1, each, *rest))
        scaled = by_strip * ops.asarray(own[:, None, :, None], self.dtype)
        return ops.reshape(scaled, (batch, entries, *rest))

    def drawn(
        self,
        rng: np.random.Generator,
        draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray],
        per_site: int,
    ) -> np.ndarray:
        """`draw(rng, shape)` for the held sites of one chain: [entry of a site, *sites, ...].

        In four dimensions each t and x has a stream of its own, which is the same on any rank.
        """
        if len(self.shape) == 2:
            return draw(rng, (per_site, *self.shape))
        stream = np.random.Generator(np.random.Philox(key=rng.integers(2**63)))
        state, found = stream.bit_generator.state, []
        for t, x in product(*self.geometry.held[:2]):
            state["state"]["counter"][2:] = t, x
            stream.bit_generator.state = state
            found.append(draw(stream, (per_site, *self.shape[2:])))
        shape = (per_site, *self.geometry.held_shape, *found[0].shape[3:])
        return np.stack(found, 1).reshape(shape)

    def trajectory(
        self,
        x: Array,
        v: Array,
        steps: Array,
        kicks: Sequence[Update],
        displacements: np.ndarray | None = None,
    ) -> tuple[Array, Array]:
        """`Engine.trajectory`, whose drifts have these `steps`."""
        kicks = [
            k._replace(constants=(*(self.for_chains(a, x) for a in k.constants),)) for k in kicks
        ]
        return self.engine.trajectory(x, v, self.drifts(steps), kicks, displacements)

    def apply(
        self,
        stencil: Stencil,
        pattern: Pattern,
        fields: Sequence[Array],
        params: Array | None = None,
    ) -> Array:
        """The output of a stencil that has one."""
        (output,) = self.engine.apply(stencil, pattern, fields, params)
        return output

    def entrywise(self, stencil: Stencil, *fields: Array) -> Array:
        """The same, for a stencil that acts on each entry of the fields alone."""
        return self.apply(
            stencil, self.geometry.entrywise(fields[0].shape[1] // self.geometry.blocks), fields
        )

    def places(self, path: Path, stride: int = 1) -> tuple[Place, ...]:
        """The links of a path in order, with each step `stride` times as long."""
        dimensions = len(self.shape)
        return tuple(
            Place(tuple(stride * n for n in site), mu, dimensions)
            for site, mu in links_of(path, dimensions)
        )

    @cached_property
    def _loop_patterns(self) -> dict[tuple, Pattern]:
        return {}

    def loops(self, paths: Paths, stride: int = 1, with_output: bool = False) -> Pattern:
        """The links of each path at each site, and perhaps an entry of its own after them.

        On an open lattice, the last column is the path's entry in a `slice_field`.
        """
        if (found := self._loop_patterns.get(key := (paths, stride, with_output))) is None:
            geometry, count = self.geometry, len(paths)
            terms = [
                [
                    *self.places(path, stride),
                    *[Place(geometry.origin, n, count)] * with_output,
                    *[geometry.of_slice(n, count)] * self.is_open,
                ]
                for n, path in enumerate(paths)
            ]
            found = self._loop_patterns[key] = geometry.pattern(terms)
        return found

    def loop_weights(self, paths: Paths, stride: int = 1) -> np.ndarray:
        """[t, path, 1]: those of `boundary.loop_weights`, or 1 on a periodic lattice."""
        longer = (tuple(step for step in path for _ in range(stride)) for path in paths)
        weights = np.stack([boundary.loop_weights(self.shape[0], path) for path in longer], 1)
        return (weights if self.is_open else np.ones_like(weights))[..., None]

    def traces(self, x: Array, paths: Paths) -> Array:
        """The field of Re tr / N of each path at each site. They must have the same `signs`."""
        stencil = stencils.trace(self.group, signs(paths[0]))
        return self.apply(stencil, self.loops(paths, with_output=True), [x])

    def totals(self, sums: Array) -> Array:
        """Adds up the strips of a stencil's sums: [component, chain] in float64."""
        ops = self.ops
        return (
            ops.sum(sums[0], 0)
            if self.chains_in_lanes
            else ops.permute_dims(ops.sum(sums, (1, 3)), (1, 0))
        )

    def by_slice(self, sums: Array) -> Array:
        """A stencil's sums for each time slice: [component, t, chain] in float64."""
        ops, slices, (batch, strips, width, lanes) = self.ops, self.geometry.slices, sums.shape
        if strips > slices:
            sums = ops.sum(ops.reshape(sums, (batch, slices, -1, width, lanes)), 2)
        if self.chains_in_lanes:
            return ops.permute_dims(sums[0], (1, 0, 2))
        halves = ops.sum(ops.reshape(sums, (batch, slices, width, self.shape[0] // slices, -1)), 4)
        return ops.reshape(ops.permute_dims(halves, (2, 3, 1, 0)), (width, self.shape[0], batch))

    def plateau(self, values: Array) -> Array:
        """The mean of values [..., t, chain] over time, and only over the middle if it is open."""
        margin = plateau_margin(extent := self.shape[0]) * self.is_open
        return self.ops.sum(values[..., margin : extent - margin, :], -2) / (extent - 2 * margin)

    def chain_sum(self, field: Array) -> Array:
        """The sum of a field over the lattice: [chain] in float64."""
        return self.totals(self.entrywise(stencils.total(field.shape[2]), field))[0]

    def dot(self, a: Array, b: Array) -> Array:
        """The sum of the products of two fields: [chain] in float64."""
        return self.totals(self.entrywise(stencils.dot(a.shape[2]), a, b))[0]

    def mean_square(self, v: Array) -> np.ndarray:
        """That of the components of a field like the momenta: [chain]."""
        return self.ops.to_numpy(self.dot(v, v)) / math.prod(self.momentum_shape)

    def kinetic_change(self, before: Array, after: Array) -> Array:
        """The rise of v^2 / 2: [chain] in float64."""
        return self.totals(self.entrywise(stencils.kinetic_change(before.shape[2]), before, after))[
            0
        ]

    def nchains(self, x: Array) -> int:
        return x.shape[self.chain_axis]

    def per_chain(self, values: Array) -> Array:
        """A number for each chain, shaped so that it multiplies a field."""
        return self.ops.reshape(values, (1, 1, 1, -1) if self.chains_in_lanes else (-1, 1, 1, 1))

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        """The field `chosen` for the chains where `condition` holds, and `other` for the rest."""
        flags = self.per_chain(self.ops.astype(condition, self.dtype))
        if self.geometry.lanes > 1:
            flags = self.ops.concat([flags] * self.geometry.lanes, 3)
        return self.entrywise(stencils.select(chosen.shape[2]), chosen, other, flags)

    def drifts(self, steps: Array) -> Update:
        """The link updates of a trajectory, with a step for each row."""
        return Update(
            stencils.drift(self.group), self.geometry.entrywise(len(self.shape)), steps[:, None]
        )

    @property
    def drift_work(self) -> int:
        """The operations of one `drift` of one chain."""
        return operations(stencils.drift(self.group), 1) * math.prod(self._links)

    def drift(self, x: Array, v: Array, step: float = 1.0) -> Array:
        """exp(step v) x, for v shaped like the momenta."""
        stencil, pattern, params, _ = self.drifts(self.ops.asarray([step], self.dtype))
        return self.apply(stencil, pattern, [x, v], params[0])

    def project(self, x: Array) -> Array:
        """The same links, with angles wrapped or matrices reunitarised."""
        return self.entrywise(stencils.project(self.group), x)

    def matrices(self, x: Array) -> Array:
        """Links as complex N x N matrices."""
        return self.entrywise(stencils.complex_matrix(self.group), x)

    def key_field(self, keys: np.ndarray | int, chains: np.ndarray) -> np.ndarray:
        """The key of a random stencil, from the 64-bit key and the number of each chain."""
        shape = (1, -1) if self.chains_in_lanes else (-1, 1)
        keys, chains = np.reshape(np.asarray(keys, np.uint64), shape), chains.reshape(shape)
        return key_field(keys, chains, self.geometry.lane_offsets, self.dtype)

    def draw_momenta(self, key: int, chains: np.ndarray) -> Array:
        """Standard normal momenta. They depend on the key and on each chain's number alone."""
        directions, width = len(self.shape), self.group.algebra_width
        drawn = math.gcd(directions * width, _MOST_NORMALS_A_ROW)
        pattern = self.geometry.entrywise(directions * width // drawn, numbered=True)
        v = self.compiled.draw(
            stencils.normal(drawn, self.dtype), pattern, self.key_field(key, chains)
        )
        return self.ops.reshape(v, (v.shape[0], -1, width, v.shape[3]))

    def measuring(
        self, function: Callable[[Array], Arrays]
    ) -> Callable[[Array], dict[str, np.ndarray]]:
        """A function of the run's links, with no gradient and with its results in NumPy."""
        if self.framework is not self.ops:
            return lambda x: function(self.framework.to_numpy(x))
        compiled = self.ops.compile(function)
        return lambda x: to_host(self.ops, compiled(self.ops.stop_gradient(x)))

    def chains_first(self, field: np.ndarray) -> np.ndarray:
        """A view of a field with the chains on its first axis, or back again."""
        return field.swapaxes(0, 3) if self.chains_in_lanes else field

    def from_numpy(self, values: np.ndarray) -> Array:
        """Lays out real numbers [chain, entry of a site, *shape, ...] as a field."""
        return self.ops.asarray(self._numpy_packing.pack(values), self.dtype)

    def to_numpy(self, field: Array) -> np.ndarray:
        """The inverse of `from_numpy`: a new array [chain, entry, *shape, component]."""
        values = self.ops.to_numpy(field)
        found = self._numpy_packing.unpack(values)
        return found if self.geometry.lanes > 1 else found.copy()

    def filled(self, x: np.ndarray) -> np.ndarray:
        """The held links in the public layout. Those that an open lattice lacks are 1."""
        if self.is_open and self.geometry.held[0][-1] == self.shape[0] - 1:
            x = x.copy()
            x[:, 0, -1] = self.group.links(np.array(self.group.identity))
        return x

    def links_from_numpy(self, x: np.ndarray) -> Array:
        return self.from_numpy(self.group.components(self.geometry.held_part(x, 2), self.dtype))

    def links_to_numpy(self, x: Array) -> np.ndarray:
        return self.group.links(self.to_numpy(x))

    def momenta_from_numpy(self, v: np.ndarray) -> Array:
        return self.from_numpy(v.reshape(-1, *self._held_momenta))

    def momenta_to_numpy(self, v: Array) -> np.ndarray:
        return self.to_numpy(v).reshape(-1, *self._held_momenta)

    def gauge_transform(self, x: Array, g: Array) -> Array:
        """g(n) x(n, mu) g(n + mu)^-1, for a field g with one element of the group at each site."""
        geometry = self.geometry
        terms = [
            [geometry.link(mu), Place(geometry.origin), Place(geometry.link(mu, mu, 1).offset)]
            for mu in range(geometry.dimensions)
        ]
        return self.apply(stencils.gauge_transform(self.group), geometry.pattern(terms), [x, g])

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        """Links in the public layout, after one random gauge transformation of all chains."""
        g = self.group.haar(rng, (1, 1, *self.shape)).repeat(len(x), 0)
        return self.links_to_numpy(self.gauge_transform(*map(self.links_from_numpy, (x, g))))

    def displacement(self, x: Array, y: Array) -> Array:
        """The small v for which `drift` takes the links x to y."""
        return self.entrywise(stencils.displacement(self.group), x, y)

    def force_of(
        self, function: Callable[[Array], tuple[Array, Any]], x: Array, nested: bool = False
    ) -> tuple[Array, Any]:
        """As `Ops.gradient`, but along `drift`, and so shaped like the momenta."""
        gradient, other = self.ops.gradient(function, x, nested)
        return self.entrywise(stencils.algebra_gradient(self.group), x, gradient), other
