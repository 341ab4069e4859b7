"""The learned proposal, whatever its layers are, and the transition that it makes."""

from typing import NamedTuple, Protocol

import numpy as np

from l2hmc.lattice.noise import Noise
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, to_host
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.metropolis import (
    TRAJECTORY_COLUMNS,
    Metropolis,
    Proposal,
    TrajectoryTransition,
)
from l2hmc.samplers.protocol import State, Statistics
from l2hmc.storage.columns import Column

TRACE_COLUMNS = {
    "energy": Column("Hamiltonian after each layer", ("leapfrog",), averaged=False),
    "logdet": Column("log-Jacobian after each layer", ("leapfrog",), averaged=False),
}


class Layout(NamedTuple):
    """What every stack of layers is built from."""

    integrator: str  # the scheme that the untrained layers follow
    steps: int  # of that scheme
    eps: float  # the first step size
    eps_fixed: bool  # whether the step sizes stay untrained
    merged: bool  # whether a proposal runs the layers there and back
    separate: bool  # whether each layer has weights of its own
    traced: bool  # whether the energy is recorded after each layer

    @property
    def layers(self) -> int:
        """A step of the integrator has a layer for each of its drifts."""
        return self.steps * len(INTEGRATORS[self.integrator].drifts)

    def with_step_sizes(self, weights: Weights, **counts: int) -> Weights:
        """Adds the logarithms of the step sizes, as an array of each name and length."""
        steps = {name: np.full(count, np.log(self.eps)) for name, count in counts.items()}
        if self.eps_fixed:
            return Weights(weights.params, weights.buffers | steps)
        return Weights(weights.params | steps, weights.buffers)


class Layers(Protocol):
    """A stack of invertible leapfrog layers."""

    extra_forces: int = 0  # the force evaluations of one `run` beyond those of its layers

    def init(self, rng: np.random.Generator) -> Weights:
        """The first weights, in NumPy."""

    def parameter_count(self) -> int: ...

    def draw_dropout(self, noise: Noise, nchains: int) -> Arrays:
        """The dropout masks of one training trajectory."""
        return {}

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        """Computes from the weights all that `run` needs and that does not depend on the chains."""

    def place(self, plan: Arrays, noise: Noise) -> Arrays:
        """Moves the plan's learned shift, if it has one, to a random place on the lattice."""
        return plan

    def shift_alone(self, plan: Arrays, x: Array) -> Array:
        """The links after only the learned shift, if there is one."""
        return x

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        """Applies the layers or their inverse. Merged layers run there, flip v, and run back."""

    def moments(self, weights: Arrays, x: Array, v: Array, beta: Array) -> Arrays:
        """The batch means of the activations that are normalised, and of their squares."""
        return {}


class LearnedMap:
    """Makes a reversible proposal of the layers.

    Merged layers are their own inverse. Otherwise each chain draws a direction, and both are
    computed for all chains so that the shapes stay fixed.
    """

    def __init__(self, metropolis: Metropolis, layers: Layers, layout: Layout) -> None:
        self.metropolis, self.lattice, self.layers = metropolis, metropolis.lattice, layers
        self._merged = layout.merged
        runs = 1 if layout.merged else 2
        self.force_evals = 2 * layout.layers + runs * (1 + layers.extra_forces)
        self.columns = TRAJECTORY_COLUMNS | (TRACE_COLUMNS if layout.traced else {})

    def plans(self, weights: Arrays) -> list[Arrays]:
        """The plan of each direction that a proposal may take."""
        directions = (True,) if self._merged else (True, False)
        return [self.layers.plan(weights, forward) for forward in directions]

    def draw(self, noise: Noise, nchains: int, training: bool) -> Arrays:
        """The random numbers that a proposal needs besides the momenta."""
        draws = self.layers.draw_dropout(noise, nchains) if training else {}
        return draws if self._merged else draws | {"direction": noise.uniform("direction", nchains)}

    def propose(
        self, plans: list[Arrays], x: Array, v: Array, beta: Array, draws: Arrays
    ) -> Proposal:
        """The image of (x, v), in each chain's own direction."""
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


class LearnedLeapfrog(TrajectoryTransition):
    """The learned map with fixed weights, and a Metropolis step. It is exact for any weights."""

    name = "learned leapfrog"

    def __init__(self, learned: LearnedMap, plans: list[Arrays]) -> None:
        self._map, self._plans, self._lattice = learned, plans, learned.lattice
        self.statistics, self.force_evals = learned.columns, learned.force_evals

    def _drawn(self, x: Array, noise: Noise) -> tuple[list[Arrays], Arrays]:
        plans = [self._map.layers.place(plan, noise) for plan in self._plans]
        return plans, self._map.draw(noise, self._lattice.nchains(x), training=False)

    def _coupling(self, beta: float) -> Array:
        return self._lattice.ops.asarray(beta, "float64")

    def propose(self, x: Array, v: Array, beta: float, noise: Noise) -> Proposal:
        plans, draws = self._drawn(x, noise)
        return self._map.propose(plans, x, v, self._coupling(beta), draws)

    def retrace(self, x: Array, end: Proposal, beta: float, noise: Noise) -> Proposal:
        plans, draws = self._drawn(x, noise)
        opposite = {name: 1 - direction for name, direction in draws.items()}
        return self._map.propose(plans, end.x, end.v, self._coupling(beta), opposite)

    @np.errstate(over="ignore", invalid="ignore")  # such a proposal is rejected
    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        count = self._lattice.nchains(state.x)
        v, uniform = noise.momenta(count), noise.uniform("accept", count)
        end, decide = self.propose(state.x, v, beta, noise), self._map.metropolis.after_trajectory
        x, record = decide(state.x, v, end, self._coupling(beta), uniform)
        return state._replace(x=x), to_host(self._lattice.ops, record)
