"""The gauge-equivariant network: learned weights on the plaquettes of the force.

Each plaquette's pull is multiplied by 1 + g(u), where u is gauge invariant and g is a polynomial
that changes along the trajectory. Nothing here knows the volume.
"""

import math

import numpy as np

from l2hmc.ops import Array, Arrays, Ops

# Adam moves every number at one rate, and the shared part has furthest to go.
_SHARED_GAIN = 4.0


class EquivariantNetwork:
    """g for each of `kicks` momentum updates, in Bernstein form and zero at the start."""

    def __init__(
        self,
        ops: Ops,
        dtype: str,
        kicks: int,
        basis_size: int,
        separate: bool,
        merged: bool,
        half: str | None,
    ) -> None:
        self._ops, self._separate, self._half = ops, separate, half
        self._shape = (kicks, basis_size)
        # The shared part peaks in mid-trajectory: at the last kick, if the layers are retraced.
        phase = (np.arange(kicks) + 0.5) / kicks * (np.pi / 2 if merged else np.pi)
        self._ramp = ops.asarray(_SHARED_GAIN * np.sin(phase)[:, None] ** 2, dtype)
        self._to_powers = ops.asarray(_bernstein_to_powers(basis_size), dtype)
        self._one = ops.asarray(np.eye(1, basis_size), dtype)

    def init(self) -> dict[str, np.ndarray]:
        params = {"profile.shared": np.zeros(self._shape[1])}
        return params | ({"profile.layers": np.zeros(self._shape)} if self._separate else {})

    def apply(self, params: Arrays, weight: float) -> Array:
        """The power series of 1 + weight g, [kick, power]."""
        bernstein = self._ramp * params["profile.shared"]
        if self._separate:
            bernstein = bernstein + params["profile.layers"]
        if self._half:  # but not the change of basis, whose terms nearly cancel
            bernstein = self._ops.astype(self._ops.astype(bernstein, self._half), "float32")
        return self._one + weight * (bernstein @ self._to_powers)


def _bernstein_to_powers(size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    for row in range(size):
        for power in range(row, size):
            matrix[row, power] = (
                math.comb(size - 1, power) * math.comb(power, row) * (-1) ** (power - row)
            )
    return matrix
