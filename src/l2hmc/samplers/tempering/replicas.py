"""The replicas of a batch of chains, and the swaps between them.

A replica is one field, which wanders over the rungs of a ladder of actions. Rung 0 has the true one.
"""

from collections.abc import Callable, Sequence

import numpy as np

from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array
from l2hmc.samplers.protocol import REPLICA_LINKS, State, Statistics
from l2hmc.storage.columns import Column

COLUMNS = {
    "swap_rate": Column("swaps accepted"),
    "swap_acc": Column("probability of accepting a swap with the next rung", ("pair",)),
    "round_trips": Column("round trips completed", tabled=False),
    "rung": Column("rung of each replica", ("replica",), averaged=False),
}

# The legs of a round trip: not yet on rung 0, on the way to the last rung, and on the way back.
_WAITING, _OUTWARD, _HOMEWARD = range(3)


def to_fields(lattice: Lattice, x: Array, chains: int) -> np.ndarray:
    """A view of a batch of links as NumPy fields [chain, replica, ...], in the lattice's layout."""
    batch = np.moveaxis(lattice.ops.to_numpy(x), lattice.chain_axis, 0)
    return batch.reshape(chains, -1, *batch.shape[1:])


def to_batch(lattice: Lattice, fields: np.ndarray) -> Array:
    """The inverse of `to_fields`."""
    batch = np.moveaxis(fields.reshape(-1, *fields.shape[2:]), 0, lattice.chain_axis)
    return lattice.ops.asarray(batch, lattice.dtype)


def replicated(lattice: Lattice, state: State, size: int) -> State:
    """A state whose replicas are all copies of its links."""
    chains = lattice.nchains(state.x)
    extra = {
        REPLICA_LINKS: to_fields(lattice, state.x, chains).repeat(size - 1, 1),
        "_labels": np.tile(np.arange(size), (chains, 1)),
        "_legs": np.full((chains, size), _WAITING),
        "_rounds": np.zeros(chains, int),
    }
    return State(state.x, state.extra | extra)


class Replicas:
    """A working copy for one step. A swap exchanges the `rungs` of two `fields`, and moves no link.

    All arrays are [chain, slot, ...].
    """

    def __init__(self, lattice: Lattice, state: State) -> None:
        self._lattice, self._extra, chains = lattice, state.extra, lattice.nchains(state.x)
        first = to_fields(lattice, state.x, chains)
        self.fields = np.concatenate([first, state.extra[REPLICA_LINKS]], 1)
        self._labels, self._legs = state.extra["_labels"], state.extra["_legs"].copy()
        self._rounds, size = int(state.extra["_rounds"][0]), self._labels.shape[1]
        self.rungs = np.tile(np.arange(size), (chains, 1))
        self._accepted, self._tried = np.zeros((chains, size - 1)), np.zeros(size - 1)
        self._trips = np.zeros(chains)

    def sort(self) -> None:
        """Moves each field into the slot of its rung."""
        order = np.arange(len(self.rungs))[:, None], np.argsort(self.rungs)
        if (order[1] != np.arange(self.rungs.shape[1])).any():
            self.fields, self.rungs = self.fields[order], self.rungs[order]
            self._labels, self._legs = self._labels[order], self._legs[order]

    def swap(
        self, actions: Callable[[np.ndarray], np.ndarray], rngs: Sequence[np.random.Generator]
    ) -> None:
        """Offers swaps to the even pairs of neighbouring rungs, or in the next call to the odd ones.

        `actions(rungs)` is S of each field if it were on that rung, up to a term that all rungs
        share. Alternating keeps a replica moving one way (Syed et al., arXiv:1905.02939).
        """
        chain, size = np.arange(len(self.rungs))[:, None], self.rungs.shape[1]
        pairs, slots = np.arange(self._rounds % 2, size - 1, 2), np.argsort(self.rungs)
        lower, upper = (chain, slots[:, pairs]), (chain, slots[:, pairs + 1])
        offered = self.rungs.copy()
        offered[lower], offered[upper] = pairs + 1, pairs
        change = actions(offered) - actions(self.rungs)
        chance = np.nan_to_num(np.exp(-np.maximum(change[lower] + change[upper], 0)))
        taken = np.stack([rng.random(len(pairs)) for rng in rngs]) < chance
        self.rungs[lower], self.rungs[upper] = pairs + taken, pairs + ~taken
        self._accepted[:, pairs] += chance
        self._tried[pairs] += 1
        self._rounds += 1

        self._legs[(self.rungs == size - 1) & (self._legs == _OUTWARD)] = _HOMEWARD
        self._trips += self._legs[self.rungs == 0] == _HOMEWARD
        self._legs[self.rungs == 0] = _OUTWARD

    def result(self) -> tuple[State, Statistics]:
        """The state after the step, and the values of `COLUMNS`."""
        self.sort()
        extra = {
            REPLICA_LINKS: self.fields[:, 1:],
            "_labels": self._labels,
            "_legs": self._legs,
            "_rounds": np.full(len(self.rungs), self._rounds),
        }
        rates = self._accepted.T / self._tried[:, None]
        statistics = {
            "swap_rate": rates.mean(0),
            "swap_acc": rates.astype(np.float32),
            "round_trips": self._trips,
            "rung": np.argsort(self._labels).T.astype(np.int16),
        }
        return State(to_batch(self._lattice, self.fields[:, :1]), self._extra | extra), statistics
