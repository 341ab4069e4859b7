"""A user's function of the links, in the place of the lump height."""

from collections.abc import Callable, Sequence

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels.compiled import Call, Field
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.lumps import Lumps, Smearing
from l2hmc.ops import Array, Arrays
from l2hmc.samplers.bias.potential import LEVEL_STEP, LEVELS

_LEVELS_A_DEVIATION = 1.5 * LEVEL_STEP


class Coordinate:
    """`function(weights, x)` takes links of the run's `lattice` in the public layout.

    Its usual value has the middle level, and the levels reach 20 standard deviations each way.
    """

    def __init__(
        self, lattice: Lattice, function: Callable[[Arrays, Array], Array], arrays: Arrays
    ) -> None:
        self._lattice, self._function, self.scale = lattice, function, np.array([0.0, 1.0])
        self.restore(arrays)
        compiled = lattice.ops.compile if lattice.host is not lattice else lambda f: f
        self._values, self._forces = compiled(self._value), compiled(self._force)

    def restore(self, arrays: Arrays) -> None:
        self.arrays, lattice = arrays, self._lattice
        self._weights = {name: lattice.ops.asarray(a, lattice.dtype) for name, a in arrays.items()}

    def calibrate(self, mean: float, deviation: float) -> None:
        if not 0 < deviation < np.inf:
            raise ConfigError(f"bias.coordinate must vary, and its deviation is {deviation:g}")
        self.scale = np.array([mean, deviation])

    def level_of(self, values: np.ndarray) -> np.ndarray:
        return LEVELS.mean() + _LEVELS_A_DEVIATION * (values - self.scale[0]) / self.scale[1]

    def value_of(self, levels: np.ndarray) -> np.ndarray:
        return self.scale[0] + self.scale[1] * (levels - LEVELS.mean()) / _LEVELS_A_DEVIATION

    def _value(self, weights: Arrays, x: Array) -> Array:
        return self._function(weights, self._lattice.packing.unpack_links(x))

    def _force(self, weights: Arrays, x: Array) -> tuple[Array, Array]:
        return self._lattice.force_of(lambda y: (found := self._value(weights, y), found), x)

    def values(self, x: Array) -> np.ndarray:
        """For links of the run's framework: [chain] in float64."""
        return self._lattice.ops.to_numpy(self._values(self._weights, x)).astype(np.float64)

    def values_and_force(self, x: Array) -> tuple[np.ndarray, Array]:
        try:
            force, values = self._forces(self._weights, x)
        except (RuntimeError, ValueError) as error:
            raise ConfigError(
                f"bias.coordinate needs a gradient for the moves of HMC: {error}"
            ) from error
        return self._lattice.ops.to_numpy(values).astype(np.float64), force


class CoordinateLevels(Lumps):
    """Its levels are those of the coordinate. The smearing only serves its `charges`."""

    def __init__(
        self, coordinate: Coordinate, lattice: Lattice, smearing: Smearing, chains: int
    ) -> None:
        super().__init__(lattice, smearing, chains)
        self._coordinate = coordinate

    def _of_the_run(self) -> Array:
        lattice, x = self._lattice, self.taken()
        return x if lattice.framework is lattice.ops else lattice.framework.adopt(x)

    def levels(self, first: Sequence[Call] = ()) -> np.ndarray:
        if first:
            self._engine.run(first)
        return self._coordinate.level_of(self._coordinate.values(self._of_the_run()))

    def levels_and_gradient(self) -> tuple[np.ndarray, Field]:
        coordinate, lattice = self._coordinate, self._lattice
        values, force = coordinate.values_and_force(self._of_the_run())
        force = lattice.framework.stop_gradient(force) * float(
            _LEVELS_A_DEVIATION / coordinate.scale[1]
        )
        own = force if lattice.framework is lattice.ops else lattice.framework.to_numpy(force)
        return coordinate.level_of(values), self._engine.working_copy(self._engine.view(own))

    def heights(self, levels: np.ndarray) -> np.ndarray:
        return self._coordinate.value_of(levels)

    def mean_actions(self) -> np.ndarray:
        super().levels()
        return super().mean_actions()

    def charges(self) -> np.ndarray:
        super().levels()
        return super().charges()
