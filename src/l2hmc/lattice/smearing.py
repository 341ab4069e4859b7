"""APE and stout smearing: each link moves towards the sum of its staples."""

from functools import cache

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.stencil import Operand, Stencil
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import path_action
from l2hmc.lattice.paths import Paths
from l2hmc.lattice.stencils import Inputs, columns
from l2hmc.ops import Array
from l2hmc.ops.scalars import Arithmetic, Scalars

_USUAL_WEIGHTS = {"ape": 0.5, "stout": 0.1}

# A matrix that is close to singular grows by a factor of 1.5 in each round of the projection.
_ROUNDS, _MOST_CHECKS = 3, 20
_SQUARED_TOLERANCE = {"float32": 1e-8, "float64": 1e-20}


@cache
def _staples(group: Group) -> Stencil:
    """For each link of a plaquette, the other three from its start to its end, as a matrix."""

    def staples(arithmetic: Arithmetic, links: Inputs, _: Scalars) -> list[Scalars]:
        (bottom, right, top, left), inverse = links, group.inverse
        lower = group.multiply(arithmetic, bottom, right)
        upper = group.multiply(arithmetic, left, top)
        pairs = [
            (upper, inverse(right)),
            (inverse(bottom), upper),
            (inverse(left), lower),
            (lower, inverse(top)),
        ]
        return [group.to_matrix(arithmetic, group.multiply(arithmetic, *pair)) for pair in pairs]

    return Stencil(staples, (columns(group.link_width, 4),), (columns(group.matrix_width, 4),))


@cache
def _conversions(group: Group) -> list[Stencil]:
    """From links to matrices, from matrices towards the group, and from those to links."""
    link, matrix = Operand(group.link_width), Operand(group.matrix_width)
    steps = [
        (group.to_matrix, link, matrix),
        (group.towards_group, matrix, matrix),
        (group.from_matrix, matrix, link),
    ]
    return [
        Stencil(lambda arithmetic, a, _, f=f: [f(arithmetic, a[0])], (read,), (write,))  # type: ignore[misc]
        for f, read, write in steps
    ]


def smeared(
    lattice: Lattice, x: Array, kind: str, steps: int, weight: float | None, spatial: bool
) -> Array:
    """The links after these steps. A `spatial` smearing leaves the time links out."""
    planes = tuple(path for path in lattice.plaquettes if path[0][0] or not spatial)
    for _ in range(steps if planes else 0):
        x = (_ape_step if kind == "ape" else _stout_step)(
            lattice, x, weight or _USUAL_WEIGHTS[kind], planes
        )
    return x


def _stout_step(lattice: Lattice, x: Array, rho: float, planes: Paths) -> Array:
    """Morningstar and Peardon, hep-lat/0311018. It is an Euler step of the Wilson flow."""
    return lattice.drift(x, path_action(lattice, planes, -rho / lattice.group.force_scale).force(x))


def _ape_step(lattice: Lattice, x: Array, alpha: float, planes: Paths) -> Array:
    """The projection onto the group of (1 - alpha) U + alpha times the mean of the staples."""
    ops, (to_matrix, towards_group, from_matrix) = lattice.ops, _conversions(lattice.group)
    counts = np.bincount([mu for path in planes for mu, _ in path])  # of each direction's staples
    kept = np.tile(1 - alpha * (counts > 0), lattice.geometry.blocks)[:, None, None]
    staples = lattice.apply(_staples(lattice.group), lattice.loops(planes), [x])
    matrices = ops.asarray(kept, lattice.dtype) * lattice.entrywise(to_matrix, x)
    matrices = matrices + (alpha / int(counts.max())) * staples
    links = len(lattice.shape) * lattice.geometry.volume // lattice.geometry.lanes
    for _ in range(_MOST_CHECKS):
        for _ in range(_ROUNDS):
            before, matrices = matrices, lattice.entrywise(towards_group, matrices)
        if not ops.has_values(matrices):
            continue
        change = ops.stop_gradient(matrices - before)
        squares = ops.to_numpy(lattice.dot(change, change)).sum()
        if not squares > _SQUARED_TOLERANCE[lattice.dtype] * links:
            break
    return lattice.entrywise(from_matrix, matrices)
