"""SU(3) in four dimensions, with plaquette and rectangle terms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from l2hmc.group import su3
from l2hmc.kernels.fused import FusedEngine, native_lanes
from l2hmc.kernels.portable import PortableEngine
from l2hmc.kernels.stencil import Engine, Pattern, Stencil
from l2hmc.lattice import su3_stencils as stencils
from l2hmc.lattice.flow import FLOW_STEP_ROWS, flow_times
from l2hmc.lattice.geometry import Geometry
from l2hmc.lattice.protocol import Lattice
from l2hmc.lattice.su3_trajectory import Kick, fused_trajectory
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.ops.numpy import NumpyOps

# The loss's smooth charge is the clover charge after this much flow.
_SMOOTHING_STEPS, _SMOOTHING_STEP = 3, 0.1


class SU3Lattice(Lattice):
    """Links are real [chain, 4 * block, 18, lane], and momenta have 8 in place of 18.

    With `threads`, the fused kernels run on that many; with None, the portable path runs.
    """

    chain_axis = 0
    link_channels = 72
    link_dtype_kinds = "cfiu"
    scalable = False

    def __init__(
        self,
        ops: Ops,
        shape: tuple[int, ...],
        dtype: str,
        c1: float = 0.0,
        flow: tuple[float, float] = (0.0, 0.1),
        threads: int | None = 1,
        most_lanes: int | None = None,
    ) -> None:
        self.ops, self.shape, self.dtype = ops.unfused(), shape, dtype
        self.link_shape, self.momentum_shape = (4, *shape, 3, 3), (4, *shape, 8)
        self.link_reals = 72 * math.prod(shape)
        self.flow_times = flow_times(*flow)
        self._flow_steps = np.diff(self.flow_times)
        self.starts = {
            "cold": lambda rng, beta: np.broadcast_to(np.eye(3), self.link_shape),
            "hot": lambda rng, beta: su3.haar(rng, (4, *shape)),
        }
        self._c1 = c1
        # The weight of each kind of loop in the action, by its number of links.
        self._couplings = {4: 1 - 8 * c1, 6: c1} if c1 else {4: 1.0}
        self._geometry = Geometry(shape, (most_lanes or native_lanes(dtype)) if threads else 1)
        self._lanes, self._blocks = self._geometry.lanes, self._geometry.blocks
        self._patterns: dict[Any, Pattern] = {}
        self._engine: Engine = PortableEngine(self.ops)
        if threads:
            self._engine = FusedEngine(self.ops, dtype, self._lanes, threads)
            self.integrate = self._integrate
        # Measuring needs no gradient, and between the kernels NumPy has less overhead.
        self._on_numpy: SU3Lattice | None = None
        if threads and not isinstance(ops, NumpyOps):
            self._on_numpy = SU3Lattice(NumpyOps(), shape, dtype, c1, flow, threads, most_lanes)
            self._on_numpy._patterns = self._patterns

    def _pattern(self, make: Callable[..., Pattern], *arguments: int) -> Pattern:
        if (make, arguments) not in self._patterns:
            self._patterns[make, arguments] = make(self._geometry, *arguments)
        return self._patterns[make, arguments]

    def _apply(self, stencil: Stencil, fields: list[Array], *pattern: Any) -> Array:
        return self._engine.apply(stencil, self._pattern(*pattern), fields, None)

    def _pack(self, field: np.ndarray) -> Array:
        """From [chain, direction, site, component]."""
        packed = field[:, :, self._geometry.sites].transpose(0, 2, 1, 4, 3)
        return self.ops.asarray(packed.reshape(len(field), -1, *packed.shape[-2:]), self.dtype)

    def _unpack(self, field: Array) -> np.ndarray:
        chains, _, width, lanes = field.shape
        packed = self.ops.to_numpy(field).reshape(chains, -1, 4, width, lanes)
        by_position = packed.transpose(0, 2, 1, 4, 3).reshape(chains, 4, -1, width)
        return np.take(by_position, self._geometry.positions, axis=2)

    def links_from_numpy(self, x: np.ndarray) -> Array:
        links = np.ascontiguousarray(x, np.result_type(self.dtype, np.complex64))
        return self._pack(links.view(self.dtype).reshape(len(x), 4, -1, 18))

    def links_to_numpy(self, x: Array) -> np.ndarray:
        return (
            self._unpack(x)
            .view(np.result_type(self.dtype, np.complex64))
            .reshape(-1, *self.link_shape)
        )

    def momenta_from_numpy(self, v: np.ndarray) -> Array:
        return self._pack(v.reshape(len(v), 4, -1, 8))

    def momenta_to_numpy(self, v: Array) -> np.ndarray:
        return self._unpack(v).reshape(-1, *self.momentum_shape)

    def draw_momenta(self, key: int, nchains: int) -> Array:
        return self.ops.normal(key, (nchains, 4 * self._blocks, 8, self._lanes), self.dtype)

    def nchains(self, x: Array) -> int:
        return x.shape[0]

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        return self.ops.where(condition[:, None, None, None], chosen, other)

    def chain_sum(self, v: Array) -> Array:
        return self.ops.sum(self.ops.astype(self.ops.reshape(v, (v.shape[0], -1)), "float64"), 1)

    def _chain_mean(self, field: Array) -> Array:
        return self.chain_sum(field) / math.prod(field.shape[1:])

    def _traces(self, x: Array, size: int = 4, stride: int = 1) -> Array:
        """Re tr / 3 of every loop."""
        return self._apply(stencils.TRACE[size], [x], stencils.trace_pattern, size, stride)

    def action(self, x: Array) -> Array:
        """Counted from the unit field, which keeps the sums small."""
        return sum(c * self.chain_sum(1 - self._traces(x, n)) for n, c in self._couplings.items())

    def _kicks(self, strength: Array, profile: Array | None, wilson: bool = False) -> list[Kick]:
        """The force's stencils and their parameters. Rectangles have no learned profile."""
        kicks = []
        for size, coupling in ({4: 1.0} if wilson else self._couplings).items():
            params = coupling * strength[..., None]
            params = params * profile if size == 4 and profile is not None else params
            kicks.append(
                Kick(stencils.FORCE[size], self._pattern(stencils.force_pattern, size), params)
            )
        return kicks

    def _force(self, x: Array, kicks: list[Kick]) -> Array:
        first, *rest = (self._engine.apply(k.stencil, k.pattern, [x], k.params) for k in kicks)
        return sum(rest, first)

    def force(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        return self._force(x, self._kicks(strength, profile))

    def drift(self, x: Array, step: Array) -> Array:
        pattern, one = self._pattern(stencils.link_pattern, 2), self.ops.asarray([1.0], self.dtype)
        return self._engine.apply(stencils.DRIFT, pattern, [x, step], one)

    def _integrate(
        self,
        x: Array,
        v: Array,
        drift: Array,
        kick: Array,
        profile: Array | None,
        wilson: bool = False,
    ) -> tuple[Array, Array]:
        kicks = self._kicks(-kick, profile, wilson)
        if isinstance(self._engine, FusedEngine):
            pattern = self._pattern(stencils.link_pattern, 2)
            return fused_trajectory(self._engine, pattern, x, v, drift, kicks)
        for row in range(drift.shape[0]):
            x = self.drift(x, drift[row] * v)
            v = v + self._force(x, [k._replace(params=k.params[row]) for k in kicks])
        return x, v

    def flow_step(self, x: Array, size: float) -> Array:
        """One third-order Runge-Kutta step of the Wilson flow."""
        drift, kick = (self.ops.asarray(row, self.dtype) for row in FLOW_STEP_ROWS * [[size], [1]])
        rest = self.ops.zeros_like(x[:, :, :8])
        return self._integrate(x, rest, drift, kick, None, wilson=True)[0]

    def scale(self, x: Array, exponent: Array) -> tuple[Array, Array]:
        raise NotImplementedError("SU(3) links are never scaled")

    def winding_field(self) -> Array:
        raise NotImplementedError("no fixed step changes the charge of SU(3)")

    def project(self, x: Array) -> Array:
        return self._apply(stencils.REUNITARISE, [x], stencils.link_pattern, 1)

    def stable_step(self, beta: float) -> float:
        return 2 / math.sqrt(8 / 3 * max(beta, 0.5) * (1 + 8 * abs(self._c1)))

    def _densities(self, x: Array) -> Array:
        field = self._apply(stencils.CLOVER, [x], stencils.clover_pattern)
        return self._apply(stencils.DENSITIES, [field], stencils.density_pattern)

    def _energy_and_charge(self, densities: Array) -> tuple[Array, Array]:
        return self._chain_mean(densities[:, :, 0]), self.chain_sum(densities[:, :, 1])

    def observables(self, x: Array) -> Arrays:
        lines = polyakov = x
        with self._engine.batch():
            plaquettes, densities = self._traces(x), self._densities(x)
            for length in (1, 2):
                lines = self._apply(
                    stencils.PRODUCT, [lines] * 2, stencils.doubling_pattern, length
                )
            loops = self._traces(lines, stride=4)
            for t in range(1, self.shape[0]):
                polyakov = self._apply(
                    stencils.PRODUCT, [polyakov, x], stencils.polyakov_pattern, t
                )
        energy, charge = self._energy_and_charge(densities)
        return {
            "plaqs": self._chain_mean(plaquettes),
            "sinQ": charge,
            "unflowed_E": energy,
            "p4x4": self._chain_mean(loops),
            "polyakov_re": self._chain_mean(polyakov[:, :, 0::8]),
            "polyakov_im": self._chain_mean(polyakov[:, :, 1::8]),
        }

    def measure(self, x: Array, flow: bool = True) -> dict[str, np.ndarray]:
        if self._on_numpy:
            return self._on_numpy.measure(self.ops.to_numpy(x), flow)
        found = self.observables(x)
        if flow:
            curve = [(found["unflowed_E"], found["sinQ"])]
            for size in self._flow_steps:
                x = self.flow_step(x, size)
                with self._engine.batch():
                    densities = self._densities(x)
                curve.append(self._energy_and_charge(densities))
            energy, charge = (self.ops.stack(values) for values in zip(*curve, strict=True))
            found |= {"intQ": self.ops.floor(charge[-1] + 0.5), "Q": charge[-1], "E": energy[-1]}
            found |= {"flow_Q": charge, "flow_E": energy}
        return {name: self.ops.to_numpy(a) for name, a in found.items()}

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        for _ in range(_SMOOTHING_STEPS if smooth else 0):
            x = self.flow_step(x, _SMOOTHING_STEP)
        return self._energy_and_charge(self._densities(x))[1]

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        return self._chain_mean((self._traces(y) - self._traces(x)) ** 2)

    def link_distance(self, x: Array, y: Array) -> Array:
        return 6 * self._chain_mean((y - x) ** 2)  # |U' - U|^2 / 3, as 2 - 2 cos is for U(1)

    def _by_site(self, field: Array) -> Array:
        """[direction * component, site, chain], which is the same for every lane count."""
        ops, chains = self.ops, field.shape[0]
        planes = ops.permute_dims(
            ops.reshape(field, (chains, self._blocks, -1, self._lanes)), (2, 1, 3, 0)
        )
        return ops.take(
            ops.reshape(planes, (planes.shape[0], -1, chains)), self._geometry.positions, 1
        )

    def _by_block(self, planes: Array, width: int) -> Array:
        ops, chains = self.ops, planes.shape[-1]
        placed = ops.take(
            ops.reshape(planes, (4 * width, -1, chains)), self._geometry.sites.ravel(), 1
        )
        field = ops.permute_dims(
            ops.reshape(placed, (-1, self._blocks, self._lanes, chains)), (3, 1, 0, 2)
        )
        return ops.reshape(field, (chains, -1, width, self._lanes))

    def link_features(self, x: Array, mask: Array | None = None) -> Array:
        planes = self._by_site(x if mask is None else mask * x)
        return self.ops.reshape(planes, (self.link_channels, *self.shape, -1))

    def link_mask(self, flags: Array) -> Array:
        return self._by_block(flags[..., None], 1)

    def flatten(self, v: Array) -> Array:
        return self.ops.reshape(self._by_site(v), (-1, v.shape[0]))

    def unflatten(self, flat: Array) -> Array:
        return self._by_block(flat, 8)

    def exact(self, beta: float) -> dict:
        return {}

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        turn = su3.haar(rng, self.shape)
        return turn @ x @ np.stack([np.roll(turn, -1, mu) for mu in range(4)]).conj().mT

    def displacement(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        parts = (y @ x.conj().mT).view(self.dtype).reshape(*y.shape[:-2], 18)
        return np.stack(su3.algebra_part(list(np.moveaxis(parts, -1, 0))), -1)
