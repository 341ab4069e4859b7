"""The learned proposal, whatever its layers are."""

from typing import Protocol

import numpy as np

from l2hmc.configs.schema import Dynamics
from l2hmc.dynamics.integrators import INTEGRATORS
from l2hmc.dynamics.metropolis import Proposal
from l2hmc.dynamics.randomness import Noise
from l2hmc.lattice.protocol import Lattice
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays


class Layers(Protocol):
    """A stack of invertible leapfrog layers."""

    extra_forces: int = 0  # in one `run`, beyond those of its layers

    def init(self, rng: np.random.Generator) -> Weights:
        """The first weights, in NumPy."""

    def parameter_count(self) -> int: ...

    def draw_dropout(self, noise: Noise, nchains: int) -> Arrays:
        """The masks that hold for one training trajectory."""

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        """The part of `run` that does not depend on the chains."""

    def place(self, plan: Arrays, noise: Noise) -> Arrays:
        """The plan for one measured trajectory: what is local in it goes to a random place."""
        return plan

    def shift_alone(self, plan: Arrays, x: Array) -> Array:
        """The links after only the learned shift, if there is one."""
        return x

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        """The layers or their inverse; with `merge_directions`, there and back with v flipped."""

    def moments(self, weights: Arrays, x: Array, v: Array, beta: Array) -> Arrays:
        """Batch means of the normalised activations, and of their squares."""


def layer_count(config: Dynamics) -> int:
    """A step of the integrator has a layer for each of its drifts."""
    return config.nleapfrog * len(INTEGRATORS[config.integrator].drifts)


def with_step_sizes(weights: Weights, config: Dynamics, **counts: int) -> Weights:
    """Adds the logarithms of the step sizes: trained, unless `eps_fixed` holds."""
    steps = {name: np.full(count, np.log(config.eps)) for name, count in counts.items()}
    if config.eps_fixed:
        return Weights(weights.params, weights.buffers | steps)
    return Weights(weights.params | steps, weights.buffers)


class LearnedSampler:
    def __init__(self, lattice: Lattice, layers: Layers, config: Dynamics) -> None:
        self.lattice, self.layers = lattice, layers
        self._merged = config.merge_directions
        # Unmerged, both directions are computed for every chain, which keeps the shapes fixed.
        self.force_evals = 2 * layer_count(config) + (1 + layers.extra_forces) * (
            1 if self._merged else 2
        )

    def plans(self, weights: Arrays) -> list[Arrays]:
        directions = (True,) if self._merged else (True, False)
        return [self.layers.plan(weights, forward) for forward in directions]

    def draw(self, noise: Noise, nchains: int, training: bool) -> Arrays:
        """What a proposal needs beside the momenta."""
        draws = self.layers.draw_dropout(noise, nchains) if training else {}
        return draws if self._merged else draws | {"direction": noise.uniform("direction", nchains)}

    def propose(
        self, plans: list[Arrays], x: Array, v: Array, beta: Array, draws: Arrays
    ) -> Proposal:
        dropout = {name: mask for name, mask in draws.items() if name != "direction"}
        ahead = self.layers.run(plans[0], x, v, beta, True, dropout)
        if self._merged:
            return ahead
        behind = self.layers.run(plans[1], x, v, beta, False, dropout)
        forward, where = draws["direction"] < 0.5, self.lattice.ops.where
        return Proposal(
            self.lattice.select(forward, ahead.x, behind.x),
            self.lattice.select(forward, ahead.v, behind.v),
            where(forward, ahead.logdet, behind.logdet),
            {name: where(forward, ahead.trace[name], behind.trace[name]) for name in ahead.trace},
        )
