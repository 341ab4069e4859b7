"""A convolution that parallel-transports its inputs (Favoni et al., arXiv:2012.12901).

    W'_i(n) = b_i + sum_j,s w_ijs U_s(n) W_j(n + s) U_s(n)^+

s is no step, or one step along or against an axis, and U_s is the link of that step.
"""

import math
from functools import cache

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.stencils import Inputs, columns
from l2hmc.layers.arguments import MOST_CHANNELS, group_named, links_and_weights, whole_number
from l2hmc.ops import Array, Arrays
from l2hmc.ops.matrices import dagger
from l2hmc.ops.scalars import Arithmetic, Scalars


@cache
def _transport(group: Group) -> Stencil:
    """It carries the matrices at the two ends of a link to the other end."""

    def carried(arithmetic: Arithmetic, inputs: Inputs, _: Scalars) -> list[Scalars]:
        link, start, end = inputs
        u, times = group.complex_matrix(arithmetic, link), arithmetic.product
        return [times(times(u, end), dagger(u)), times(times(dagger(u), start), u)]

    width = 2 * group.colours**2
    return Stencil(
        carried, (Operand(group.link_width), columns(width, 2, 1)), (columns(width, 2, 3),)
    )


def _neighbours(lattice: Lattice, x: Array, w: Array, channels: int) -> Array:
    """A field with an entry for each step and channel."""
    geometry, count, terms = lattice.geometry, 2 * len(lattice.shape) * channels, []
    for mu, channel in np.ndindex(len(lattice.shape), channels):
        ends = (geometry.origin, geometry.link(mu, mu, 1).offset)
        read = [Place(end, channel, channels) for end in ends]
        written = [
            Place(end, (2 * mu + n) * channels + channel, count) for n, end in enumerate(ends)
        ]
        terms.append([geometry.link(mu), *read, *written])
    return lattice.apply(_transport(lattice.group), geometry.pattern(terms), [x, w])


class Convolution:
    def __init__(self, group: str, in_channels: int, out_channels: int) -> None:
        self._group = group_named(group)
        self._in = whole_number("in_channels", in_channels, 1, MOST_CHANNELS)
        self._out = whole_number("out_channels", out_channels, 1, MOST_CHANNELS)

    def init(self, rng: np.random.Generator) -> Arrays:
        """The kernel is [out, step, in]. Its steps are none, +t, -t, +x, -x and so on."""
        shape = (self._out, 1 + 2 * self._group.dimensions, self._in)
        kernel = rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))
        return {"kernel": kernel, "bias": np.zeros(self._out)}

    def __call__(self, weights: Arrays, x: Array, w: Array) -> Array:
        """w is complex [chain, channel, *latvolume, N, N], without the last two axes in U(1)."""
        links, weights = links_and_weights(self._group, x, weights)
        lattice, ops, group = links.lattice, links.lattice.ops, self._group
        axes = {"channel": (self._in,), "*latvolume": lattice.shape, "N, N": group.link_shape}
        field = lattice.packing.pack(ops.as_real(links.beside("w", w, axes, is_complex=True)))
        batch, _, width, lanes = field.shape
        parts = (field, _neighbours(lattice, links.field(), field, self._in))
        by_block = (batch * lattice.geometry.blocks, -1, width * lanes)
        inputs = ops.concat([ops.reshape(a, by_block) for a in parts], 1)
        mixed = ops.reshape(weights["kernel"], (self._out, -1)) @ inputs
        unit = np.eye(group.colours)[..., None] * [1, 0]
        bias = weights["bias"][:, None] * ops.asarray(unit.repeat(lanes), lattice.dtype)
        return lattice.packing.unpack_matrices(ops.reshape(mixed + bias, (batch, -1, width, lanes)))
