"""Markov chains, with the latest values of their observables."""

from typing import NamedTuple

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.observables.measurer import Measurer, Values
from l2hmc.samplers.protocol import REPLICA_LINKS, State
from l2hmc.samplers.replicas import to_batch, to_fields

# The arrays of a checkpoint that hold links, with the axis of their time.
TIME_AXES = {"chains": 2, f"extra.{REPLICA_LINKS}": 3}


class Chains(NamedTuple):
    state: State
    latest: Values  # those that need the flow are from the last draw that was flowed

    @staticmethod
    def at(state: State, measurer: Measurer) -> "Chains":
        return Chains(state, measurer.measure(state.x))

    def moved_to(self, state: State, measurer: Measurer, flow: bool) -> tuple["Chains", Values]:
        """The chains at their next state, and its measurements as a row of the history."""
        latest, row = measurer.advance(self.latest, state.x, flow)
        return Chains(state, latest), row

    def stored(self, lattice: Lattice) -> dict[str, np.ndarray]:
        """The arrays [chain, ...] that a checkpoint keeps, with links in the public layout."""
        extra = dict(self.state.extra)
        if (fields := extra.get(REPLICA_LINKS)) is not None:
            links = lattice.links_to_numpy(to_batch(lattice, fields))
            extra[REPLICA_LINKS] = links.reshape(len(fields), -1, *links.shape[1:])
        return {
            "chains": lattice.links_to_numpy(self.state.x),
            "charges": self.latest["intQ"],
            **{f"extra.{name}": a for name, a in extra.items()},
        }

    @staticmethod
    def restored(arrays: dict[str, np.ndarray], lattice: Lattice, measurer: Measurer) -> "Chains":
        """The inverse of `stored`."""
        extra = {k.removeprefix("extra."): a for k, a in arrays.items() if k.startswith("extra.")}
        if (links := extra.get(REPLICA_LINKS)) is not None:
            batch = lattice.links_from_numpy(links.reshape(-1, *links.shape[2:]))
            extra[REPLICA_LINKS] = to_fields(lattice, batch, len(links))
        chains = Chains.at(State(lattice.links_from_numpy(arrays["chains"]), extra), measurer)
        chains.latest["intQ"] = arrays["charges"]  # the last flow may be older than these links
        return chains
