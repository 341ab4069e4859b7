"""The winding hop of U(1): add or subtract one quantum of flux, spread over the whole lattice."""

from l2hmc.dynamics.metropolis import link_metropolis
from l2hmc.dynamics.randomness import Noise
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array


class WindingHop:
    name = "winding"

    def __init__(self, lattice: Lattice) -> None:
        self._lattice, self._field = lattice, lattice.winding_field()
        self._compiled = lattice.ops.compile(self._hop)

    def _hop(self, x: Array, beta: Array, uniforms: Array) -> tuple[Array, Array]:
        lattice, (coin, uniform) = self._lattice, self._lattice.ops.unstack(uniforms)
        sign = 2 * lattice.ops.astype(coin < 0.5, lattice.dtype) - 1
        return link_metropolis(lattice, x, lattice.drift(x, sign * self._field), 0.0, beta, uniform)

    def __call__(self, x: Array, beta: Array, noise: Noise) -> tuple[Array, Array]:
        return self._compiled(x, beta, noise.uniform("hop", self._lattice.nchains(x), (2,)))
