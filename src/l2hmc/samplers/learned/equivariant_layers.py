"""Leapfrog layers with learned step sizes, a learned force, and a learned shift half way."""

import math
from typing import NamedTuple

import numpy as np

from l2hmc.lattice.noise import Noise
from l2hmc.lattice.view import NetworkView
from l2hmc.network.equivariant import EquivariantNetwork
from l2hmc.network.shift import PatchShift
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, Carry
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.learned.leapfrog import Layers, Layout
from l2hmc.samplers.learned.splitting import Splitting
from l2hmc.samplers.metropolis import Metropolis, Proposal

# The heading is the sign of a standard normal number, but 0 where that is small: a fifth of the
# trajectories go without the shift, so a poor one cannot stall the chain. Its steps are smooth.
_DEAD_ZONE, _SHARPNESS = 0.25, 1000.0


class EquivariantOptions(NamedTuple):
    basis_size: int  # the coefficients of the learned force
    force_weight: float  # the factor on the learned part of the force
    patch: int  # the side of the learned shift; 0 for none
    shift_weight: float  # the factor on the shift
    half: str | None  # the half-precision type of the coefficients, if any


class EquivariantLayers(Layers):
    """Layer k is half of kick k, drift k, and half of kick k + 1.

    Neighbouring halves share their force, so a layer costs one evaluation, as in HMC. The learned
    part of the force is the translation t of the momentum update; there is no scaling.
    The learned step sizes multiply the coefficients of the layout's integrator.

    The shift is the translation t of one link update. It goes forwards or backwards as the momenta
    decide, so it is a shear like any other drift, and flipping them undoes it.
    """

    def __init__(self, metropolis: Metropolis, layout: Layout, options: EquivariantOptions) -> None:
        lattice = self._lattice = metropolis.lattice
        self._view, self._layout, self._count = NetworkView(lattice), layout, layout.layers
        self._weight, self._shift_weight = options.force_weight, options.shift_weight
        self._splitting = Splitting(metropolis, layout.traced)
        self._network = EquivariantNetwork(
            lattice.ops,
            lattice.dtype,
            kicks=self._count + 1,
            basis_size=options.basis_size,
            separate=layout.separate,
            half=options.half,
            merged=layout.merged,
        )
        self._components, self._shift = math.prod(lattice.momentum_shape), None
        if options.patch:
            channels = self._components // math.prod(lattice.shape)
            self._shift = PatchShift(
                lattice.ops, lattice.dtype, channels, options.patch, lattice.shape
            )
            self.extra_forces = 1  # the shift cuts a kick in two, and each part needs a force

    def init(self, rng: np.random.Generator) -> Weights:
        count = self._count
        weights = Weights(self._network.init() | (self._shift.init() if self._shift else {}), {})
        return self._layout.with_step_sizes(weights, log_xeps=count, log_veps=count + 1)

    def parameter_count(self) -> int:
        count = sum(a.size for a in self._network.init().values())
        return count + 2 * self._count + 1 + (self._shift.parameter_count if self._shift else 0)

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        ops, dtype, count = self._lattice.ops, self._lattice.dtype, self._count
        # Undoing a layer with v flipped is running it mirrored, and flipping v at the end.
        kicks, sign = list(range(count + 1)), 1.0
        if self._layout.merged:
            kicks += kicks[-2::-1]
        elif not forward:
            kicks, sign = kicks[::-1], -1.0
        drifts = [0, *map(min, kicks, kicks[1:])]
        steps = self._layout.steps * (2 if self._layout.merged else 1)
        unit = INTEGRATORS[self._layout.integrator].schedule(steps)
        closing = np.r_[0, np.full(len(kicks) - 2, 0.5), 1]
        rows = np.c_[kicks, drifts, unit.kicks, unit.drifts, closing]
        profiles = self._network.apply(weights, self._weight)

        def schedule(rows: np.ndarray) -> Arrays:
            """Looks up the weights for rows of (kick, drift, their two factors, closing part)."""
            kicks, drifts = rows[:, :2].T.astype(int)
            factors = ops.asarray(sign * rows[:, 2:4].T, dtype)
            found = {
                "drift": ops.exp(ops.take(weights["log_xeps"], drifts)) * factors[1],
                "kick": ops.exp(ops.take(weights["log_veps"], kicks)) * factors[0],
                "profile": ops.take(profiles, kicks),
            }
            return found | (
                {"closing": ops.asarray(rows[:, 4], dtype)} if self._layout.traced else {}
            )

        if not self._shift:
            return {"before": schedule(rows)}
        # The middle kick is cut where it passes from closing one layer to opening the next.
        middle = kicks.index(count if self._layout.merged else count // 2)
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
        step = self._view.unflatten(self._lattice.ops.reshape(shift, (-1, 1)))
        return self._lattice.drift(x, step * self._lattice.per_chain(heading))

    def _heading(self, v: Array) -> Array:
        """The direction of each chain's shift: about -1, 0 or 1, and odd in the momenta."""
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
        return (x, -v if self._layout.merged else v), trace

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        return self._splitting.proposal(*self._trajectory(plan, x, v, beta))
