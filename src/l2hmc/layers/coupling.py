"""Invertible coupling layers: stout steps whose coefficients a small network sets at each link.

A layer moves the links of one direction at the sites of one parity. Their staples hold none of
those links. The network reads only loops of two staples, so its coefficients are gauge invariant
and the Jacobian has one block for each link.
"""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.kernels.stencil import Pattern
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.layers import stout
from l2hmc.layers.arguments import MOST_CHANNELS, group_named, links_and_weights, whole_number
from l2hmc.network.protocol import own_arrays, prefixed
from l2hmc.ops import Array, Arrays

MOST_SWEEPS = 64
_LARGEST_KERNEL_DETERMINANT = 15  # a kernel for a larger matrix takes too long to compile


class Coupling:
    """One layer, on the fields of a lattice that parts even from odd sites."""

    def __init__(self, lattice: Lattice, direction: int, parity: int, weights: Arrays) -> None:
        self._lattice, self._group, self._weights = lattice, lattice.group, weights
        self._direction, self._parity = direction, parity

    def _pattern(self, terms: Sequence[Sequence[Place]]) -> Pattern:
        """Each row is moved a step in time, so that it reaches no slice before its own."""
        moved = [
            [place._replace(offset=(place.offset[0] + 1, *place.offset[1:])) for place in term]
            for term in terms
        ]
        return self._lattice.geometry.pattern(moved, 1 - self._parity)

    def _own(self, which: int = 0, per_site: int = 1) -> Place:
        return Place(self._lattice.geometry.origin, which, per_site, one_parity=True)

    def _around(self) -> Pattern:
        """The columns of `stout.staples`."""
        mu, size = self._direction, self._group.dimensions
        unit, places = np.eye(size, dtype=int), [(np.zeros(size, int), mu)]
        for nu in (nu for nu in range(size) if nu != mu):
            places += [(unit[mu], nu), (unit[nu], mu), (0 * unit[nu], nu)]
            places += [(unit[mu] - unit[nu], nu), (-unit[nu], mu), (-unit[nu], nu)]
        links = (Place(tuple(offset.tolist()), which, size) for offset, which in places)
        return self._pattern([[self._own(), *links]])

    def _link_and_omega(self, x: Array) -> tuple[Array, Array]:
        lattice, group, weights, tanh = (
            self._lattice,
            self._group,
            self._weights,
            self._lattice.ops.tanh,
        )
        link, staples, features = lattice.engine.apply(stout.staples(group), self._around(), [x])
        hidden = tanh(weights["hidden.kernel"] @ features + weights["hidden.bias"])
        rho = tanh(weights["out.kernel"] @ hidden + weights["out.bias"])
        fields = [staples, stout.CONTRACTION / stout.staple_count(group) * rho]
        return link, lattice.apply(
            stout.weighted_sum(group), self._pattern([[self._own()]]), fields
        )

    def _with_link(self, x: Array, old: Array, new: Array) -> Array:
        places = [self._own(), self._lattice.geometry.link(self._direction)]
        return x + self._lattice.apply(
            stout.difference(self._group), self._pattern([places]), [old, new]
        )

    def _log_jacobian(self, link: Array, omega: Array) -> Array:
        lattice, ops, size = self._lattice, self._lattice.ops, self._group.algebra_width
        batch, sites, _, lanes = link.shape
        units = ops.zeros_like(link[:, :, None, :1]) + ops.asarray(
            np.eye(size)[..., None], lattice.dtype
        )
        pattern = self._pattern([[self._own(n, size), self._own()] for n in range(size)])
        fields = [ops.reshape(units, (batch, -1, size, lanes)), link, omega]
        found = lattice.apply(stout.jacobian_column(self._group, lattice.dtype), pattern, fields)
        if size <= _LARGEST_KERNEL_DETERMINANT:
            fields = [ops.reshape(found, (batch, sites, -1, lanes))]
            sums = lattice.apply(
                stout.log_determinant(size), self._pattern([[self._own()]]), fields
            )
            return lattice.totals(sums)[0]
        matrices = ops.permute_dims(ops.reshape(found, (-1, size, size, lanes)), (0, 3, 1, 2))
        each = ops.astype(ops.log_determinant(matrices), "float64")
        return ops.sum(ops.reshape(each, (batch, -1)), 1)

    def forward(self, z: Array) -> tuple[Array, Array]:
        """The new links, and log |det dx/dz| [chain] in float64."""
        link, omega = self._link_and_omega(z)
        new = self._lattice.apply(
            stout.step(self._group), self._pattern([[self._own()]]), [link, omega]
        )
        return self._with_link(z, link, new), self._log_jacobian(link, omega)

    def inverse(self, x: Array) -> Array:
        """It iterates often enough for any weights, so that no chain depends on another."""
        lattice, (link, omega) = self._lattice, self._link_and_omega(x)
        needed = math.log(stout.TOLERANCES[lattice.dtype], stout.CONTRACTION)
        guess, pattern = link, self._pattern([[self._own()]])
        for _ in range(math.ceil(needed / stout.ITERATIONS_A_CALL)):
            guess = lattice.apply(stout.iterations(self._group), pattern, [guess, omega, link])
        return self._with_link(x, link, guess)


class Couplings:
    """Layers in turn, on links in the public layout. At first they change nothing."""

    def __init__(self, group: str, layers: Sequence[tuple[int, int]], width: int) -> None:
        """Each of the `layers` is a direction and a parity."""
        self._group, self._width = (
            group_named(group),
            whole_number("width", width, 1, MOST_CHANNELS),
        )
        last = self._group.dimensions - 1
        self._layers = [
            (whole_number("direction", mu, 0, last), whole_number("parity", parity, 0, 1))
            for mu, parity in layers
        ]

    @staticmethod
    def sweeping(group: str, sweeps: int, width: int) -> "Couplings":
        """Each sweep moves every link once."""
        layers = list(np.ndindex(group_named(group).dimensions, 2))
        return Couplings(group, layers * whole_number("sweeps", sweeps, 1, MOST_SWEEPS), width)

    def init(self, rng: np.random.Generator) -> Arrays:
        features, staples = stout.feature_count(self._group), stout.staple_count(self._group)
        weights: Arrays = {}
        for number in range(len(self._layers)):
            own = {
                "hidden.kernel": rng.normal(size=(self._width, features)) / math.sqrt(features),
                "hidden.bias": np.zeros((self._width, 1)),
                "out.kernel": np.zeros((staples, self._width)),
                "out.bias": np.zeros((staples, 1)),
            }
            weights |= prefixed(f"layer{number}", own)
        return weights

    def _prepared(self, weights: Arrays, x: Array) -> tuple[Lattice, Array, list[Coupling]]:
        links, weights = links_and_weights(self._group, x, weights, by_parity=True)
        layers = [
            Coupling(links.lattice, *layer, own_arrays(f"layer{number}", weights))
            for number, layer in enumerate(self._layers)
        ]
        return links.lattice, links.field(), layers

    def forward(self, weights: Arrays, z: Array, precise: bool = False) -> tuple[Array, Array]:
        """x, and log |det dx/dz| for each chain. A `precise` one is in float64."""
        (lattice, field, layers), total = self._prepared(weights, z), 0.0
        for layer in layers:
            field, logdet = layer.forward(field)
            total = total + logdet
        total = total if precise else lattice.ops.astype(total, lattice.dtype)
        return lattice.packing.unpack_links(field), total

    def inverse(self, weights: Arrays, x: Array) -> Array:
        lattice, field, layers = self._prepared(weights, x)
        for layer in reversed(layers):
            field = layer.inverse(field)
        return lattice.packing.unpack_links(field)
