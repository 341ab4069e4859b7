"""APE and stout smearing: each link moves towards the sum of its staples."""

from l2hmc.group import su3
from l2hmc.group.su3 import Arithmetic, Complex, Scalars
from l2hmc.kernels.stencil import Stencil
from l2hmc.lattice.paths import PLAQUETTES, Paths, signs
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops import Array

USUAL_WEIGHTS = {"ape": 0.5, "stout": 0.1}

_SPATIAL_PLAQUETTES = tuple(path for path in PLAQUETTES if path[0][0] != 0)
# A matrix that is close to singular grows by a factor of 1.5 in each round of the projection.
_ROUNDS, _MOST_CHECKS = 3, 20
_SQUARED_TOLERANCE = {"float32": 1e-8, "float64": 1e-20}


def _staples(arithmetic: Arithmetic, links: list[Scalars], _: Scalars) -> list[Scalars]:
    """For each link of a plaquette, the other three, from its start to its end."""
    bottom, right, top, left = links
    lower, upper = arithmetic.product(bottom, right), arithmetic.product(left, top)
    return [
        arithmetic.product(upper, su3.dagger(right)),
        arithmetic.product(su3.dagger(bottom), upper),
        arithmetic.product(su3.dagger(left), lower),
        arithmetic.product(lower, su3.dagger(top)),
    ]


def _towards_su3(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    """A Newton-Schulz step towards the polar factor, and a turn towards determinant 1.

    Unlike the Gram-Schmidt process, both commute with gauge transformations.
    """
    (matrix,) = inputs
    cubed = arithmetic.product(matrix, arithmetic.product(su3.dagger(matrix), matrix))
    rows = su3.entries([1.5 * a - 0.5 * b for a, b in zip(matrix, cubed, strict=True)])
    minors = [minor.conj() for minor in su3.third_row(rows[0], rows[1])]
    re, im = su3.dot(minors, rows[2])
    # The phase of 2 + det is about a third of that of det.
    turn = Complex(2 + re, -im).scaled(arithmetic.inverse_root((2 + re) * (2 + re) + im * im))
    return [su3.from_entries([[turn.times(entry) for entry in row] for row in rows])]


_STAPLES = Stencil(_staples, (0,) * 4, (18,), 18)
_TOWARDS_SU3 = Stencil(_towards_su3, (0,), (18,), 18)


def smeared(
    lattice: SU3Lattice, x: Array, kind: str, steps: int, weight: float, spatial: bool
) -> Array:
    """The links after these steps. A `spatial` smearing leaves the time links out."""
    planes = _SPATIAL_PLAQUETTES if spatial else PLAQUETTES
    for _ in range(steps):
        x = (_ape_step if kind == "ape" else _stout_step)(lattice, x, weight, planes)
    return x


def _stout_step(lattice: SU3Lattice, x: Array, rho: float, planes: Paths) -> Array:
    """Morningstar and Peardon, hep-lat/0311018. It is an Euler step of the Wilson flow."""
    engine, ops = lattice.engine, lattice.engine.ops_for(x)
    force, pattern = (
        stencils.force(signs(planes[0])),
        lattice.pattern(stencils.force_pattern, planes),
    )
    generator = engine.apply(force, pattern, [x], ops.asarray([-6 * rho], lattice.dtype))
    pattern = lattice.pattern(stencils.link_pattern, 2)
    return engine.apply(stencils.DRIFT, pattern, [x, generator], ops.asarray([1.0], lattice.dtype))


def _ape_step(lattice: SU3Lattice, x: Array, alpha: float, planes: Paths) -> Array:
    """The projection onto SU(3) of (1 - alpha) U + alpha times the mean of the staples."""
    ops, count = lattice.engine.ops_for(x), 6 if planes is PLAQUETTES else 4
    staples = lattice.apply(_STAPLES, [x], stencils.force_pattern, planes)
    kept = [1 - alpha * (mu > 0 or planes is PLAQUETTES) for mu in range(4)]
    factors = ops.asarray(kept * lattice.geometry.blocks, lattice.dtype)[:, None, None]
    x = factors * x + (alpha / count) * staples
    for _ in range(_MOST_CHECKS):
        with lattice.engine.batch(x):
            for _ in range(_ROUNDS):
                before, x = x, lattice.apply(_TOWARDS_SU3, [x], stencils.link_pattern, 1)
        change = ops.to_numpy(ops.sum(ops.reshape((x - before) ** 2, (-1,)), 0))
        if not change > _SQUARED_TOLERANCE[lattice.dtype] * x.shape[1]:
            break
    return x
