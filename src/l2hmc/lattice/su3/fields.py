"""SU(3) links and momenta, and the engine that runs stencils on them."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from l2hmc.group import su3
from l2hmc.kernels.compiled import CompiledEngine
from l2hmc.kernels.cpu.engine import FusedEngine, native_lanes
from l2hmc.kernels.cuda.engine import GPU_LANES, CudaEngine
from l2hmc.kernels.portable import PortableEngine
from l2hmc.kernels.stencil import Engine, Pattern, Stencil
from l2hmc.lattice.geometry import Geometry
from l2hmc.lattice.paths import Paths, signs
from l2hmc.lattice.protocol import Lattice, Measure
from l2hmc.lattice.su3 import stencils
from l2hmc.ops import Array, Arrays, Ops, to_host

Made = TypeVar("Made", bound=Pattern | tuple[Pattern, ...])


class SU3Lattice(Lattice):
    """Links are real [chain, 4 * block, 18, lane], and momenta have 8 in place of 18.

    The CPU's engine runs on `threads` threads. With None, the portable engine runs instead, and
    with `cuda` that of the GPU. Sweeps and the lump height always run on a `compiled` one.
    """

    chain_axis = 0
    link_dtype_kinds = "cfiu"

    def __init__(
        self,
        ops: Ops,
        shape: tuple[int, ...],
        dtype: str,
        threads: int | None = 1,
        most_lanes: int | None = None,
        cuda: bool = False,
    ) -> None:
        self.ops, self.shape, self.dtype = ops.unfused(), shape, dtype
        self.link_shape, self.momentum_shape = (4, *shape, 3, 3), (4, *shape, 8)
        self.starts = {
            "cold": lambda rng, beta: np.broadcast_to(np.eye(3), self.link_shape),
            "hot": lambda rng, beta: su3.haar(rng, (4, *shape)),
        }
        lanes = most_lanes or (GPU_LANES if cuda else native_lanes(dtype))
        self.geometry, self.threads = Geometry(shape, lanes if threads else 1), threads or 1
        self.compiled: CompiledEngine = (
            CudaEngine(self.ops, dtype, self.geometry.lanes)
            if cuda
            else FusedEngine(self.ops, dtype, self.geometry.lanes, self.threads)
        )
        self.engine: Engine = self.compiled if threads else PortableEngine(self.ops)
        self._patterns: dict[Any, Any] = {}

    def pattern(self, make: Callable[..., Made], *arguments: Any) -> Made:
        """`make(geometry, *arguments)`, computed once."""
        if (found := self._patterns.get((make, arguments))) is None:
            found = self._patterns[make, arguments] = make(self.geometry, *arguments)
        return found

    def apply(self, stencil: Stencil, fields: list[Array], *pattern: Any) -> Array:
        """Runs a stencil that has no parameters. The last arguments are those of `pattern`."""
        return self.engine.apply(stencil, self.pattern(*pattern), fields, None)

    def traces(self, x: Array, paths: Paths, stride: int = 1) -> Array:
        """Re tr / 3 of each path at each site. The paths must have the same `signs`.

        With a `stride`, x holds straight lines of that many links, and the loops are that larger.
        """
        stencil = stencils.trace(signs(paths[0]))
        return self.apply(stencil, [x], stencils.trace_pattern, paths, stride)

    def _pack(self, field: np.ndarray) -> Array:
        """Lays out [chain, direction, site, component] in blocks and lanes."""
        packed = field[:, :, self.geometry.sites].transpose(0, 2, 1, 4, 3)
        return self.ops.asarray(packed.reshape(len(field), -1, *packed.shape[-2:]), self.dtype)

    def _unpack(self, field: Array) -> np.ndarray:
        chains, _, width, lanes = field.shape
        packed = self.ops.to_numpy(field).reshape(chains, -1, 4, width, lanes)
        by_position = packed.transpose(0, 2, 1, 4, 3).reshape(chains, 4, -1, width)
        return np.take(by_position, self.geometry.positions, axis=2)

    def links_from_numpy(self, x: np.ndarray) -> Array:
        links = np.ascontiguousarray(x, np.result_type(self.dtype, np.complex64))
        return self._pack(links.view(self.dtype).reshape(len(x), 4, -1, 18))

    def links_to_numpy(self, x: Array) -> np.ndarray:
        links = self._unpack(x).view(np.result_type(self.dtype, np.complex64))
        return links.reshape(-1, *self.link_shape)

    def momenta_from_numpy(self, v: np.ndarray) -> Array:
        return self._pack(v.reshape(len(v), 4, -1, 8))

    def weights_from_numpy(self, weights: np.ndarray) -> Array:
        """Lays out a number for each link, [chain, direction, *shape], as a factor for links."""
        return self._pack(weights.reshape(len(weights), 4, -1, 1))

    def momenta_to_numpy(self, v: Array) -> np.ndarray:
        return self._unpack(v).reshape(-1, *self.momentum_shape)

    def draw_momenta(self, key: int, next_key: int, nchains: int) -> Array:
        ops, blocks, lanes = self.ops, self.geometry.blocks, self.geometry.lanes
        shape = (nchains, 4 * blocks, 8, lanes)
        drawn = ops.normal_ahead(key, next_key, shape, self.dtype)
        # Drawn site by site, they are the same for any number of lanes.
        by_site = ops.take(ops.reshape(drawn, (nchains, -1, 32)), self.geometry.sites.ravel(), 1)
        by_block = ops.reshape(by_site, (nchains * blocks, lanes, 32))
        return ops.reshape(ops.permute_dims(by_block, (0, 2, 1)), shape)

    def nchains(self, x: Array) -> int:
        return x.shape[0]

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        return self.ops.where(condition[:, None, None, None], chosen, other)

    def chain_sum(self, v: Array) -> Array:
        ops = self.engine.ops_for(v)
        return ops.sum(ops.astype(ops.reshape(v, (v.shape[0], -1)), "float64"), 1)

    def chain_mean(self, field: Array) -> Array:
        return self.chain_sum(field) / math.prod(field.shape[1:])

    def drift(self, x: Array, step: Array) -> Array:
        pattern, one = self.pattern(stencils.link_pattern, 2), self.ops.asarray([1.0], self.dtype)
        return self.engine.apply(stencils.DRIFT, pattern, [x, step], one)

    def project(self, x: Array) -> Array:
        return self.apply(stencils.REUNITARISE, [x], stencils.link_pattern, 1)

    def measuring(self, function: Callable[[Array], Arrays]) -> Measure:
        def measure(x: Array) -> dict[str, np.ndarray]:
            detached = self.engine.detach(x)
            return to_host(self.engine.ops_for(detached), function(detached))

        return measure

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        turn = su3.haar(rng, self.shape)
        return turn @ x @ np.stack([np.roll(turn, -1, mu) for mu in range(4)]).conj().mT

    def displacement(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        parts = (y @ x.conj().mT).view(self.dtype).reshape(*y.shape[:-2], 18)
        return np.stack(su3.algebra_part(list(np.moveaxis(parts, -1, 0))), -1)
