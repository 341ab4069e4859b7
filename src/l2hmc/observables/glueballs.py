"""Operators that create a 0++ glueball at rest: spatial loops, in all their orientations."""

import math
from collections.abc import Sequence

import numpy as np

from l2hmc.lattice import stencils
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.paths import by_signs, orientations, parse_path, signs
from l2hmc.lattice.smearing import smeared
from l2hmc.observables.protocol import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.storage.columns import Column

_LOOPS = {"plaquette": "x y -x -y", "rectangle": "x x y -x -x -y", "twisted": "x y z -x -y -z"}
_RHO = 0.14  # of the stout smearing


class GlueballOperators(Observable):
    """Each loop is measured after each of the numbers of smearing `steps`."""

    def __init__(self, lattice: Lattice, steps: Sequence[int]) -> None:
        self._lattice, self._steps = lattice, sorted(set(steps))
        every = (orientations(parse_path(text), len(lattice.shape)) for text in _LOOPS.values())
        self._paths = [tuple(path for path in own if all(mu for mu, _ in path)) for own in every]
        coords = {
            "glueball_smearing": np.array(self._steps),
            "glueball_loop": np.arange(len(_LOOPS)),
            "t": np.arange(lattice.shape[0]),
        }
        long_name = f"mean {', '.join(_LOOPS)} loop of each time slice, after stout steps in space"
        self.columns = {"glueball_operators": Column(long_name, tuple(coords), coords=coords)}

    def measure(self, x: Array) -> Arrays:
        lattice, found = self._lattice, []
        for steps in np.diff(self._steps, prepend=0).tolist():
            x = smeared(lattice, x, "stout", steps, _RHO, spatial=True)
            means = []
            for paths in self._paths:
                sums = sum(
                    lattice.apply(
                        stencils.action(lattice.group, signs(own[0])), lattice.loops(own), [x]
                    )
                    for own in by_signs(paths)
                )
                count = len(paths) * math.prod(lattice.shape[1:])
                means.append(1 - lattice.by_slice(sums)[0] / count)
            found.append(lattice.ops.stack(means))
        return {"glueball_operators": lattice.ops.stack(found)}
