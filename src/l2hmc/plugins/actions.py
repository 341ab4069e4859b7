"""Users' own action terms, behind the protocol of the built-in ones."""

from functools import partial

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.ops import Array
from l2hmc.plugins.blocks import Block, blamed_on, build

# Its work cannot be counted. NumPy takes about as long as this many of the kernels' Wilson forces.
_USUAL_WORK = 30


class UserAction(Action):
    """An object whose `value` and `force` work on NumPy links. No gradient passes through it."""

    def __init__(self, block: Block, lattice: Lattice) -> None:
        self.lattice, self._blamed = lattice, partial(blamed_on, "action_terms", block)
        with self._blamed():
            self._target = build(block)

    def _call(self, method: str, x: Array, shape: tuple[int, ...]) -> np.ndarray:
        links = self.lattice.links_to_numpy(x)
        with self._blamed():
            result, shape = np.asarray(getattr(self._target, method)(links)), (len(links), *shape)
            if result.shape != shape or result.dtype.kind not in "fiu":
                raise ValueError(
                    f"{method} returned {result.dtype} {list(result.shape)}, "
                    f"and must return real {list(shape)}"
                )
        return result

    def value(self, x: Array) -> Array:
        return self.lattice.ops.asarray(self._call("value", x, ()), "float64")

    def force(self, x: Array) -> Array:
        lattice = self.lattice
        return lattice.momenta_from_numpy(self._call("force", x, lattice.momentum_shape))

    def work(self) -> float:
        return _USUAL_WORK * plaquette_action(self.lattice).work()
