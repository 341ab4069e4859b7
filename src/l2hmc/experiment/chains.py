"""Markov chains: their state, and one measured transition under either sampler."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from l2hmc.dynamics.hmc import Hmc, HmcSettings
from l2hmc.dynamics.learned import LearnedSampler
from l2hmc.dynamics.metropolis import Proposal, metropolis
from l2hmc.dynamics.randomness import Noise
from l2hmc.ops import Array, Arrays

Metrics = dict[str, Any]
# (x, v, beta, noise) -> proposal
Propose = Callable[[Array, Array, Array, Noise], Proposal]

SETTLING_TRAJECTORIES = 30


class Move(Protocol):
    """An exact update of the links alone, which follows a trajectory."""

    name: str

    def __call__(self, x: Array, beta: Array, noise: Noise) -> tuple[Array, Array]:
        """The next links, and each chain's probability of acceptance."""


class Chains(NamedTuple):
    x: Array
    observed: Metrics  # of x; flowed observables are those of the last field that was flowed


class Stepper:
    def __init__(self, sampler: LearnedSampler, jitter: float) -> None:
        self.lattice, self._ops = sampler.lattice, sampler.lattice.ops
        self._sampler, self._hmc = sampler, Hmc(sampler.lattice, jitter)
        self._metropolis = self._ops.compile(partial(metropolis, self.lattice))

    def hmc(self, settings: HmcSettings) -> Propose:
        return partial(self._hmc.propose, settings)

    def learned(self, weights: Arrays) -> Propose:
        plans = self._sampler.plans(weights)

        def propose(x: Array, v: Array, beta: Array, noise: Noise) -> Proposal:
            draws = self._sampler.draw(noise, self.lattice.nchains(x), training=False)
            placed = [self._sampler.layers.place(plan, noise) for plan in plans]
            return self._sampler.propose(placed, x, v, beta, draws)

        return propose

    def observe(self, x: Array) -> Chains:
        return Chains(x, self.lattice.measure(x))

    def step(
        self,
        propose: Propose,
        chains: Chains,
        beta: float,
        noise: Noise,
        flow: bool = True,
        moves: Sequence[Move] = (),
    ) -> tuple[Chains, Metrics]:
        count, coupling = self.lattice.nchains(chains.x), self._ops.asarray(beta, "float64")
        v = noise.momenta(count)
        proposal = propose(chains.x, v, coupling, noise)
        uniform = noise.uniform("accept", count)
        x, record = self._metropolis(chains.x, v, proposal, coupling, uniform)
        for index, move in enumerate(moves):
            x, chance = move(x, coupling, noise.at("move", index))
            key = f"{move.name}_acc"
            record[key] = record.get(key, 0.0) + chance / moves.count(move)
        return self.advance(chains, x, record, flow)

    def advance(
        self, chains: Chains, x: Array, record: Arrays, flow: bool
    ) -> tuple[Chains, Metrics]:
        """The chains at `x`, and their history row. Without `flow`, what needs it is NaN."""
        fresh = self.lattice.measure(x, flow)
        row = {
            name: fresh[name] if name in fresh else np.full_like(old, np.nan)
            for name, old in chains.observed.items()
        }
        for jump, charge in (("dQint", "intQ"), ("dQsin", "sinQ")):
            row[jump] = np.abs(row[charge] - chains.observed[charge])
        return Chains(x, chains.observed | fresh), row | self._to_host(record)

    def settle(self, x: Array, beta: float, noise: Noise) -> Array:
        """A short trajectory, always taken. For thermalisation only: it is not exact.

        Far from equilibrium dH grows with the volume, and a Metropolis step would never move.
        """
        settings = HmcSettings("leapfrog", 0.2 * self.lattice.stable_step(beta), 12)
        v = noise.momenta(self.lattice.nchains(x))
        proposal = self._hmc.propose(settings, x, v, self._ops.asarray(beta, "float64"), noise)
        return self.lattice.project(proposal.x)

    def settled(self, x: Array, beta: float, noise: Noise) -> Array:
        for index in range(SETTLING_TRAJECTORIES):
            x = self.settle(x, beta, noise.at("settle", index))
        return x

    def _to_host(self, arrays: Arrays) -> Metrics:
        return {name: self._ops.to_numpy(a).copy() for name, a in arrays.items()}
