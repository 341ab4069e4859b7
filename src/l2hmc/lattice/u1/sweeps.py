"""Sweeps of the heat bath and of overrelaxation over U(1) links, for the Wilson action.

A link raises one plaquette P and lowers another, R. Their part of the weight is exp(k cos d), with
d = (P - R) / 2, which moves with the link, and k = 2 beta cos((P + R) / 2), which does not.
Unequal weights of the two plaquettes change k, and shift d by a constant.
"""

import math
from collections.abc import Iterator

import numpy as np

from l2hmc.lattice.u1.action import U1Action
from l2hmc.ops import Array

_TINY = 1e-30  # keeps 0 / 0 away from a link whose weights are both 0


def _groups(shape: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray]]:
    """A direction, and flags [2, T, X, 1] of links along it that share no plaquette."""
    for mu in (0, 1):
        line, extent = np.indices(shape)[1 - mu], shape[1 - mu]
        colours = np.where(line == extent - 1, 1 + extent % 2, line % 2)
        for colour in np.unique(colours):
            flags = np.zeros((2, *shape, 1))
            flags[mu, ..., 0] = colours == colour
            yield mu, flags


class U1Sweeps:
    """Only the links flagged in `moving` [2, T, X, 1] are updated."""

    def __init__(self, action: U1Action, moving: np.ndarray | float = 1.0) -> None:
        lattice, self._weights = action.lattice, action.weights
        self._lattice, self._ops = lattice, lattice.ops
        self._groups = [
            (mu, self._ops.asarray(flags * moving, lattice.dtype))
            for mu, flags in _groups(lattice.shape)
        ]
        self.heat_bath, self.overrelax = self._heat_bath, self._overrelax
        if action.weights is None:  # weights change too often for compiling to pay
            self.heat_bath = lattice.ops.compile(self._heat_bath)
            self.overrelax = lattice.ops.compile(self._overrelax)

    def _sides(self, plaquettes: Array, mu: int) -> tuple[Array, Array]:
        """The values on the plaquettes that each link in direction mu raises and lowers."""
        behind = self._ops.roll(plaquettes, 1, 1 - mu)
        return (behind, plaquettes) if mu else (plaquettes, behind)

    def _coupling_and_angle(self, x: Array, mu: int) -> tuple[Array, Array]:
        """k / beta, which may be negative, and d."""
        ops, (raised, lowered) = self._ops, self._sides(self._lattice.plaquettes(x), mu)
        mean, d = (raised + lowered) / 2, (raised - lowered) / 2
        if self._weights is None:
            return 2 * ops.cos(mean), d
        first, second = self._sides(self._weights, mu)
        even, odd = (first + second) * ops.cos(mean), (first - second) * ops.sin(mean)
        shift = ops.atan(odd / (even + _TINY))
        return even * ops.cos(shift) + odd * ops.sin(shift), d + shift

    def _overrelax(self, x: Array) -> Array:
        """Takes d to -d."""
        for mu, flags in self._groups:
            x = self._lattice.project(x - flags * (2 * self._coupling_and_angle(x, mu)[1]))
        return x

    def _heat_bath(self, x: Array, beta: Array, uniforms: Array) -> Array:
        """Draws d with one try of Best and Fisher's method (Appl. Statist. 28 (1979) 152).

        A link whose try fails stays. That is exact, as the chance of failing depends on k alone.
        `uniforms` holds two numbers for each link, [2, direction, T, X, chain].
        """
        ops = self._ops
        angles, tests = ops.unstack(ops.astype(uniforms, self._lattice.dtype))
        for mu, flags in self._groups:
            coupling, d = self._coupling_and_angle(x, mu)
            signed = beta * coupling
            negative = ops.astype(signed < 0, self._lattice.dtype)
            k = signed * (1 - 2 * negative)
            # The proposal is a wrapped Cauchy distribution of concentration rho.
            tau = 1 + ops.sqrt(1 + 4 * k * k)
            scale = tau + ops.sqrt(2 * tau)
            rho, half = 2 * k / scale, math.pi * (angles[mu] - 0.5)
            tangent = (1 - rho) / (1 + rho) * ops.sin(half) / ops.cos(half)
            c = (1 - rho) ** 2 * scale / 4 + 2 * k * tangent**2 / (1 + tangent**2)
            step = 2 * ops.atan(tangent) + math.pi * negative - d
            taken = ops.where(tests[mu] < c * ops.exp(1 - c), step, ops.zeros_like(step))
            x = self._lattice.project(x + flags * taken)
        return x
