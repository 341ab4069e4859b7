"""The replicas of a batch of chains, and the swaps between them.

A replica is a field that wanders over the rungs of a ladder of actions. Rung 0 has the true action.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.replicas import replica_count
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.samplers.protocol import REPLICA_LINKS, State, Statistics, Transition
from l2hmc.storage.columns import Column

COLUMNS = {
    "swap_rate": Column("swaps accepted"),
    "swap_acc": Column("probability of accepting a swap with the next rung", ("pair",)),
    "round_trips": Column("round trips completed", tabled=False),
    "rung": Column("rung of each replica", ("replica",), averaged=False),
}

# The legs of a round trip: not yet on rung 0, on the way to the last rung, and on the way back.
_WAITING, _OUTWARD, _HOMEWARD = range(3)
_FEWEST_ROUND_TRIPS = 20


def too_few_round_trips(history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]:
    """A warning on a history with replicas, whose part of the summary is `entry`."""
    trips = entry["total_round_trips"]
    if trips < (needed := max(replica_count(history), _FEWEST_ROUND_TRIPS)):
        mend = f"which needs at least {needed}. Raise steps.test."
        yield f"{trips} round trips are too few to trust Q, {mend}"


def accepting(rise: np.ndarray) -> np.ndarray:
    """The Metropolis probability min(1, exp(-rise)). A rise that is NaN is rejected."""
    return np.nan_to_num(np.exp(-np.maximum(rise, 0)))


def to_fields(lattice: Lattice, x: Array, chains: int) -> np.ndarray:
    """A view of a batch of links as NumPy fields [chain, replica, ...], in the lattice's layout."""
    batch = lattice.chains_first(lattice.ops.to_numpy(x))
    return batch.reshape(chains, -1, *batch.shape[1:])


def to_batch(lattice: Lattice, fields: np.ndarray) -> Array:
    """The inverse of `to_fields`."""
    batch = lattice.chains_first(fields.reshape(-1, *fields.shape[2:]))
    return lattice.ops.asarray(batch, lattice.dtype)


def replicated(lattice: Lattice, state: State, size: int) -> State:
    """A state whose replicas are all copies of its links."""
    chains = lattice.nchains(state.x)
    extra = {
        REPLICA_LINKS: to_fields(lattice, state.x, chains).repeat(size, 1),
        "_rungs": np.tile(np.arange(size), (chains, 1)),
        "_legs": np.full((chains, size), _WAITING),
        "_rounds": np.zeros(chains, int),
    }
    return State(state.x, state.extra | extra)


class Replicas:
    """A working copy for one step. A swap exchanges the `rungs` of two `fields`, and moves no link.

    Both arrays are [chain, replica, ...].
    """

    def __init__(self, lattice: Lattice, state: State) -> None:
        self._lattice, self._extra = lattice, state.extra
        self.fields, self.rungs, self._legs = (
            state.extra[name].copy() for name in (REPLICA_LINKS, "_rungs", "_legs")
        )
        # Another transition of a sequence may have moved the links since the last step.
        self.put([0], state.x)
        self._rounds, (chains, size) = int(state.extra["_rounds"][0]), self.rungs.shape
        self._accepted, self._tried = np.zeros((chains, size - 1)), np.zeros(size - 1)
        self._trips = np.zeros(chains)

    def _on(self, rungs: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Indexes the replicas on these rungs, as [chain, rung]."""
        return np.arange(len(self.rungs))[:, None], np.argsort(self.rungs)[:, rungs]

    def links(self, rungs: Sequence[int]) -> Array:
        """A batch that holds, chain after chain, the fields on these rungs."""
        return to_batch(self._lattice, self.fields[self._on(rungs)])

    def put(self, rungs: Sequence[int], x: Array) -> None:
        """The inverse of `links`."""
        self.fields[self._on(rungs)] = to_fields(self._lattice, x, len(self.rungs))

    def update(
        self, rungs: Sequence[int], transition: Transition, beta: float, noise: Noise
    ) -> Statistics:
        """Makes a step of a transition that takes these rungs' `links`."""
        state = State(self.links(rungs), {})
        state, statistics = transition.step(state, beta, noise.for_replicas(len(rungs)))
        self.put(rungs, state.x)
        return statistics

    def translate(self, rung: int, rngs: Sequence[np.random.Generator]) -> None:
        """Moves each field on this rung by a random lattice vector."""
        for chain, replica in np.argwhere(self.rungs == rung):
            field, geometry = self.fields[chain, replica], self._lattice.geometry
            field[...] = geometry.translated(field, rngs[chain].integers(geometry.shape))

    def swap(
        self, actions: Callable[[np.ndarray], np.ndarray], rngs: Sequence[np.random.Generator]
    ) -> None:
        """Offers swaps to the even pairs of neighbouring rungs, and next time to the odd ones.

        `actions(rungs)` is S of each field if it were on that rung, up to a term that all rungs
        share. Alternating keeps a replica moving one way (Syed et al., arXiv:1905.02939).
        """
        size = self.rungs.shape[1]
        pairs = np.arange(self._rounds % 2, size - 1, 2)
        self._rounds += 1
        if not len(pairs):  # two rungs have no odd pair
            return
        lower, upper = self._on(pairs), self._on(pairs + 1)
        offered = self.rungs.copy()
        offered[lower], offered[upper] = pairs + 1, pairs
        change = actions(offered) - actions(self.rungs)
        chance = accepting(change[lower] + change[upper])
        taken = np.stack([rng.random(len(pairs)) for rng in rngs]) < chance
        self.rungs[lower], self.rungs[upper] = pairs + taken, pairs + ~taken
        self._accepted[:, pairs] += chance
        self._tried[pairs] += 1

        self._legs[(self.rungs == size - 1) & (self._legs == _OUTWARD)] = _HOMEWARD
        self._trips += self._legs[self.rungs == 0] == _HOMEWARD
        self._legs[self.rungs == 0] = _OUTWARD

    def state(self) -> State:
        extra = {
            REPLICA_LINKS: self.fields,
            "_rungs": self.rungs,
            "_legs": self._legs,
            "_rounds": np.full(len(self.rungs), self._rounds),
        }
        return State(self.links([0]), self._extra | extra)

    def statistics(self) -> Statistics:
        """The values of `COLUMNS`."""
        rates = self._accepted.T / self._tried[:, None]
        return {
            "swap_rate": rates.mean(0),
            "swap_acc": rates.astype(np.float32),
            "round_trips": self._trips,
            "rung": self.rungs.T.astype(np.int16),
        }
