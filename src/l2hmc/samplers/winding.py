"""The winding hop of U(1): add or subtract one quantum of flux, spread over the whole lattice."""

import math
from functools import partial

import numpy as np

from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import LoopAction
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.topology import plaquette_sums
from l2hmc.ops import Array, to_host
from l2hmc.samplers.composition import Repeat
from l2hmc.samplers.metropolis import Metropolis
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.storage.columns import Column

COLUMNS = {"winding_acc": Column("hops accepted")}


def winding_field(shape: tuple[int, ...]) -> np.ndarray:
    """Links [1, 2, T, X] of charge 1, whose plaquettes are all 2 pi / V up to whole turns."""
    (length, width), turns = shape, np.zeros((1, 2, *shape))
    turns[0, 1] = np.arange(length)[:, None] / (length * width)
    turns[0, 0, -1] = -np.arange(width) / width
    return 2 * np.pi * turns


def has_closed_hops(action: Action) -> bool:
    """Whether a formula gives the change of this action under any number of hops."""
    return isinstance(action, LoopAction) and action.is_wilson


def winding_hops(action: Action, count: int) -> Transition:
    """Hops that each add the winding field with a random sign, and accept on the action."""
    if has_closed_hops(action):
        return placed(WilsonHops(action.lattice, count), action.lattice)
    return Repeat(placed(WindingHop(Metropolis(action)), action.lattice), count)


class WilsonHops(Transition):
    """The hops of the Wilson action, which need no links until the last one is done.

    k hops turn every plaquette by k a, with a = 2 pi / V. With the sums C and S of the plaquettes'
    cosines and sines, the action is then beta (V - C cos k a + S sin k a).
    """

    name = "winding hop"
    statistics = COLUMNS
    reversible = True

    def __init__(self, lattice: Lattice, count: int) -> None:
        self._lattice, self._count = lattice, count
        self._field = lattice.links_from_numpy(winding_field(lattice.shape))
        self._sums = lattice.ops.compile(partial(plaquette_sums, lattice))
        self._wound = lattice.ops.compile(
            lambda x, k: lattice.project(x + lattice.per_chain(k) * self._field)
        )

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, ops, chains = self._lattice, self._lattice.ops, self._lattice.nchains(state.x)
        _, sines, action = beta * ops.to_numpy(self._sums(state.x))
        cosines = beta * lattice.geometry.volume - action
        coins, uniforms = ops.to_numpy(noise.uniform("hop", chains, (2, self._count)))
        angle = 2 * np.pi / math.prod(lattice.shape)
        # A hop in the direction s raises the action by size * s * sin(phase + (k + s / 2) a).
        size, phase = 2 * np.sin(angle / 2) * np.hypot(cosines, sines), np.arctan2(sines, cosines)
        signs = np.where(coins < 0.5, 1.0, -1.0)
        halfway, factors = phase + signs * angle / 2, size * signs
        rises, limits, windings = np.empty(signs.shape), -np.log1p(-uniforms), np.zeros(chains)
        for hop in range(self._count):
            rises[hop] = factors[hop] * np.sin(halfway[hop] + angle * windings)
            windings += signs[hop] * (rises[hop] < limits[hop])
        x = self._wound(state.x, ops.asarray(windings, lattice.dtype))
        return state._replace(x=x), {"winding_acc": np.exp(-np.maximum(rises, 0)).mean(0)}


class WindingHop(Transition):
    """One hop, for any action."""

    name = "winding hop"
    statistics = COLUMNS
    reversible = True

    def __init__(self, metropolis: Metropolis) -> None:
        self._metropolis, self._lattice = metropolis, metropolis.lattice
        self._field = self._lattice.links_from_numpy(winding_field(self._lattice.shape))
        self._compiled = self._lattice.ops.compile(self._hop)

    def _hop(self, x: Array, beta: Array, uniforms: Array) -> tuple[Array, Array]:
        lattice, (coin, uniform) = self._lattice, self._lattice.ops.unstack(uniforms)
        sign = 2 * lattice.ops.astype(coin < 0.5, lattice.dtype) - 1
        proposed = lattice.drift(x, lattice.per_chain(sign) * self._field)
        return self._metropolis.after_move(x, proposed, 0.0, beta, uniform)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        ops = self._lattice.ops
        uniforms = noise.uniform("hop", self._lattice.nchains(state.x), (2,))
        x, chance = self._compiled(state.x, ops.asarray(beta, "float64"), uniforms)
        return state._replace(x=x), to_host(ops, {"winding_acc": chance})
