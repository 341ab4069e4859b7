"""Leapfrog layers with learned step sizes, a learned force, and a learned shift half way."""

import math

import numpy as np

from l2hmc.configs.schema import Config
from l2hmc.dynamics.integrators import INTEGRATORS
from l2hmc.dynamics.learned import Layers, layer_count, with_step_sizes
from l2hmc.dynamics.metropolis import Proposal
from l2hmc.dynamics.randomness import Noise
from l2hmc.dynamics.splitting import Splitting
from l2hmc.lattice.protocol import Lattice
from l2hmc.network.equivariant import EquivariantNetwork
from l2hmc.network.shift import PatchShift
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, Carry

# The heading is the sign of a standard normal number, but 0 where that is small: a fifth of the
# trajectories go without the shift, so a poor one cannot stall the chain. Its steps are smooth.
_DEAD_ZONE, _SHARPNESS = 0.25, 1000.0
_MOST_INLINED_LAYERS = 3


class EquivariantLayers(Layers):
    """Layer k is half of kick k, drift k, and half of kick k + 1.

    Neighbouring halves share their force, so a layer costs one evaluation, as in HMC. The learned
    part of the force is the translation t of the momentum update; there is no scaling.
    The learned step sizes multiply the coefficients of `dynamics.integrator`.

    The shift is the translation t of one link update. It goes forwards or backwards as the momenta
    decide, so it is a shear like any other drift, and flipping them undoes it.
    """

    def __init__(self, lattice: Lattice, config: Config) -> None:
        self._lattice, self._dynamics = lattice, config.dynamics
        self._weight, self._count = config.net_weights.v.t, layer_count(config.dynamics)
        # A compiled call costs as much as several layers, so a short trajectory is a single one.
        short = self._count <= _MOST_INLINED_LAYERS and not lattice.integrate
        self._splitting = Splitting(lattice, config.dynamics.verbose, inline=short)
        self._run = lattice.ops.compile(self._trajectory) if short else self._trajectory
        self._network = EquivariantNetwork(
            lattice.ops,
            lattice.dtype,
            kicks=self._count + 1,
            basis_size=config.network.basis_size,
            separate=config.dynamics.use_separate_networks,
            half=config.half,
            merged=config.dynamics.merge_directions,
        )
        self._components = math.prod(lattice.momentum_shape)
        self._shift, self._shift_weight = None, config.net_weights.x.t
        if config.patch:
            channels = self._components // math.prod(lattice.shape)
            self._shift = PatchShift(
                lattice.ops, lattice.dtype, channels, config.patch, lattice.shape
            )
            self.extra_forces = 1  # the links have moved, so one kick needs two

    def init(self, rng: np.random.Generator) -> Weights:
        count = self._count
        weights = Weights(self._network.init() | (self._shift.init() if self._shift else {}), {})
        return with_step_sizes(weights, self._dynamics, log_xeps=count, log_veps=count + 1)

    def parameter_count(self) -> int:
        count = sum(a.size for a in self._network.init().values())
        return count + 2 * self._count + 1 + (self._shift.parameter_count if self._shift else 0)

    def draw_dropout(self, noise: Noise, nchains: int) -> Arrays:
        return {}

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        ops, dtype, count = self._lattice.ops, self._lattice.dtype, self._count
        # Undoing a layer with v flipped is running it mirrored, and flipping v at the end.
        kicks, sign = list(range(count + 1)), 1.0
        if self._dynamics.merge_directions:
            kicks += kicks[-2::-1]
        elif not forward:
            kicks, sign = kicks[::-1], -1.0
        drifts = [0, *map(min, kicks, kicks[1:])]
        steps = self._dynamics.nleapfrog * (2 if self._dynamics.merge_directions else 1)
        unit = INTEGRATORS[self._dynamics.integrator].schedule(steps)
        closing = np.r_[0, np.full(len(kicks) - 2, 0.5), 1]
        rows = np.c_[kicks, drifts, unit["kick"], unit["drift"], closing]
        profiles = self._network.apply(weights, self._weight)

        def schedule(rows: np.ndarray) -> Arrays:
            """A row is its kick's and drift's numbers, their factors, and its closing part."""
            kicks, drifts = rows[:, :2].T.astype(int)
            factors = ops.asarray(sign * rows[:, 2:4].T, dtype)
            found = {
                "drift": ops.exp(ops.take(weights["log_xeps"], drifts)) * factors[1],
                "kick": ops.exp(ops.take(weights["log_veps"], kicks)) * factors[0],
                "profile": ops.take(profiles, kicks),
            }
            return found | (
                {"closing": ops.asarray(rows[:, 4], dtype)} if self._dynamics.verbose else {}
            )

        if not self._shift:
            return {"before": schedule(rows)}
        # The middle kick is cut where it passes from closing one layer to opening the next.
        middle = kicks.index(count if self._dynamics.merge_directions else count // 2)
        before, after = rows[: middle + 1].copy(), rows[middle:].copy()
        before[-1, 2] *= rows[middle, 4]
        before[-1, 4] = 1
        after[0, 2:4] = rows[middle, 2] - before[-1, 2], 0
        shift = self._shift.apply(weights, sign * self._shift_weight)
        return {"before": schedule(before), "shift": shift, "after": schedule(after)}

    def place(self, plan: Arrays, noise: Noise) -> Arrays:
        if not self._shift:
            return plan
        return plan | {"shift": self._shift.displaced(plan["shift"], noise.generator("patch"))}

    def _shifted(self, x: Array, shift: Array, heading: Array) -> Array:
        step = self._lattice.ops.reshape(shift, (-1, 1)) * heading
        return self._lattice.drift(x, self._lattice.unflatten(step))

    def _heading(self, v: Array) -> Array:
        lattice, ops = self._lattice, self._lattice.ops
        total = lattice.chain_sum(ops.stop_gradient(v)) / math.sqrt(self._components)
        steps = (ops.tanh(_SHARPNESS * (total + edge)) for edge in (-_DEAD_ZONE, _DEAD_ZONE))
        return ops.astype(sum(steps) / 2, lattice.dtype)

    def shift_alone(self, plan: Arrays, x: Array) -> Array:
        forwards = self._lattice.ops.asarray(np.ones(self._lattice.nchains(x)), self._lattice.dtype)
        return self._shifted(x, plan["shift"], forwards)

    def _trajectory(self, plan: Arrays, x: Array, v: Array, beta: Array) -> tuple[Carry, Arrays]:
        (x, v), trace = self._splitting.advance(plan["before"], x, v, beta)
        if self._shift:
            x = self._shifted(x, plan["shift"], self._heading(v))
            (x, v), later = self._splitting.advance(plan["after"], x, v, beta)
            trace = {
                name: self._lattice.ops.concat([trace[name], a[1:]]) for name, a in later.items()
            }
        return (x, -v if self._dynamics.merge_directions else v), trace

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        return self._splitting.proposal(*self._run(plan, x, v, beta))

    def moments(self, weights: Arrays, x: Array, v: Array, beta: Array) -> Arrays:
        return {}
