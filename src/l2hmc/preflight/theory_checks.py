"""Tests of the action and the observables."""

from collections.abc import Callable, Iterator

import numpy as np

from l2hmc.analysis.findings import Finding, within
from l2hmc.build.simulation import Simulation
from l2hmc.lattice.fields import Lattice
from l2hmc.ops import Array

_STEP = 3e-4  # of the finite differences


def force_miss(
    lattice: Lattice, value: Callable[[Array], Array], force: Array, x: Array, direction: Array
) -> np.ndarray:
    """The force along a direction less differences of the fourth order, over the force's size."""
    to_numpy = lattice.ops.to_numpy

    def rise(step: float) -> np.ndarray:
        ahead, behind = (value(lattice.drift(x, direction, s)) for s in (step, -step))
        return to_numpy(ahead - behind)

    slope = (8 * rise(_STEP) - rise(2 * _STEP)) / (12 * _STEP)
    size = np.sqrt(to_numpy(lattice.dot(force, force))) + 1
    return (to_numpy(lattice.dot(force, direction)) - slope) / size


def check(simulation: Simulation) -> Iterator[Finding]:
    lattice, action, noise = simulation.lattice, simulation.action, simulation.noise.at("check")
    x, to_numpy = noise.links("hot", 0.0, 2), lattice.ops.to_numpy
    miss = force_miss(lattice, action.value, action.force(x), x, noise.momenta(2))
    yield within("action: force against finite differences", [miss], 1e-7)

    turned = lattice.gauge_transformed(noise.generator("gauge"), lattice.links_to_numpy(x))
    fields = (x, lattice.project(lattice.links_from_numpy(turned)))
    first, second = (to_numpy(action.value(field)) for field in fields)
    yield within("action: gauge invariance", [(first - second) / (abs(first) + 1)])

    before, after = map(simulation.measurer.measure, fields)
    changes = {name: (a - after[name]) / (abs(a) + 1) for name, a in before.items()}
    failed = [name for name, change in changes.items() if not within(name, [change]).passed]
    yield within(f"{', '.join(failed) or 'observables'}: gauge invariance", changes.values())
