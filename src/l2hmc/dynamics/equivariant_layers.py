"""Leapfrog layers with learned step sizes and a learned, gauge-equivariant force."""

import numpy as np

from l2hmc.configs.schema import Config
from l2hmc.dynamics.learned import Layers, with_step_sizes
from l2hmc.dynamics.metropolis import Proposal
from l2hmc.dynamics.randomness import Noise
from l2hmc.dynamics.splitting import Splitting
from l2hmc.lattice.protocol import Lattice
from l2hmc.network.equivariant import EquivariantNetwork
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays


class EquivariantLayers(Layers):
    """Layer k is half of kick k, drift k, and half of kick k + 1.

    Neighbouring halves share their force, so a layer costs one evaluation, as in HMC. The learned
    part of the force is the translation t of the momentum update; there is no scaling.
    """

    def __init__(self, lattice: Lattice, config: Config) -> None:
        self._lattice, self._dynamics = lattice, config.dynamics
        self._weight = config.net_weights.v.t
        self._splitting = Splitting(lattice, traced=config.dynamics.verbose)
        self._network = EquivariantNetwork(
            lattice.ops,
            lattice.dtype,
            kicks=config.dynamics.nleapfrog + 1,
            basis_size=config.network.basis_size,
            separate=config.dynamics.use_separate_networks,
            half=config.half,
            merged=config.dynamics.merge_directions,
        )

    def init(self, rng: np.random.Generator) -> Weights:
        count = self._dynamics.nleapfrog
        weights = Weights(self._network.init(), {})
        return with_step_sizes(weights, self._dynamics, log_xeps=count, log_veps=count + 1)

    def parameter_count(self) -> int:
        return sum(a.size for a in self._network.init().values()) + 2 * self._dynamics.nleapfrog + 1

    def draw_dropout(self, noise: Noise, nchains: int) -> Arrays:
        return {}

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        ops, dtype, count = self._lattice.ops, self._lattice.dtype, self._dynamics.nleapfrog
        # Undoing a layer with v flipped is running it mirrored, and flipping v at the end.
        kicks, sign = list(range(count + 1)), 1.0
        if self._dynamics.merge_directions:
            kicks += kicks[-2::-1]
        elif not forward:
            kicks, sign = kicks[::-1], -1.0
        drifts = [0, *map(min, kicks, kicks[1:])]
        inner = np.ones(len(kicks) - 2)

        def steps(name: str, indices: list[int], factors: np.ndarray) -> Array:
            return ops.exp(ops.take(weights[name], indices)) * ops.asarray(sign * factors, dtype)

        schedule = {
            "drift": steps("log_xeps", drifts, np.r_[0, inner, 1]),
            "kick": steps("log_veps", kicks, np.r_[0.5, inner, 0.5]),
            "profile": ops.take(self._network.apply(weights, self._weight), kicks),
        }
        if self._dynamics.verbose:
            schedule["closing"] = ops.asarray(np.r_[0, inner / 2, 1], dtype)
        return schedule

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        proposal = self._splitting.run(plan, x, v, beta)
        return proposal._replace(v=-proposal.v) if self._dynamics.merge_directions else proposal

    def moments(self, weights: Arrays, x: Array, v: Array, beta: Array) -> Arrays:
        return {}
