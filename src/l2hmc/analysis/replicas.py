"""Histories of a tempered sampler, whose draws come from replicas that take turns on rung 0.

A swap makes Q jump although no field has changed its charge. In the order of time the true, slow
decorrelation is a faint tail that the Gamma method misses. So errors come from another order.
"""

from typing import Any

import numpy as np
import xarray as xr

_SWAP_COLUMNS = ("rung", "swap_acc", "swap_rate", "round_trips")
_RELAXATIONS, _FEWEST_CHANGES = 4, 10


def is_tempered(history: xr.Dataset) -> bool:
    return {*_SWAP_COLUMNS} <= {*history} and "replica" in history["rung"].dims


def by_replica(history: xr.Dataset) -> xr.Dataset:
    """Each chain's draws with those of replica 0 first, then those of replica 1, and so on.

    The coordinate `drawn_from` names each draw's replica. Any other history is returned as it is.
    """
    if "replica_of_file" in history.coords:
        labels = np.where(history["chain_of_file"] < 0, np.inf, history["replica_of_file"])
    elif is_tempered(history):
        labels = history["rung"].values.argmin(-1)
    else:
        return history
    every = history.attrs.get("flow_every", 1)
    # A flowed draw takes the unflowed ones after it along. An incomplete last group stays last.
    draws = np.arange(labels.shape[1])
    keys = np.where(draws < len(draws) // every * every, labels[:, draws // every * every], np.inf)
    order = np.argsort(keys, kind="stable")

    def regrouped(series: xr.DataArray) -> xr.DataArray:
        return series.copy(data=series.values[np.arange(len(order))[:, None], order])

    moved = {name: regrouped(a) for name, a in history.items() if name not in _SWAP_COLUMNS}
    drawn_from = (("chain", "draw"), np.take_along_axis(labels, order, 1))
    return history.assign(moved).assign_coords(drawn_from=drawn_from)


def without_swaps(charge: xr.DataArray) -> Any:
    """A series whose jumps are those of the charge within one replica, in `by_replica`'s order."""
    if "drawn_from" not in charge.coords:
        return charge
    labels = charge["drawn_from"].values
    jumps = np.diff(charge.values) * (labels[:, 1:] == labels[:, :-1])
    return np.pad(jumps, [(0, 0), (1, 0)]).cumsum(1)


def replica_count(history: xr.Dataset) -> int:
    """Of all chains together. It is 0 without tempering."""
    return history.sizes["chain"] * history.sizes["replica"] if is_tempered(history) else 0


def jumps_to_forget(replicas: int, squared_charge: float) -> float:
    """The squared jumps of all replicas together, after which they have forgotten their start.

    In each relaxation time, the squared jumps of one replica add up to 2 <Q^2>.
    """
    return max(2 * _RELAXATIONS * replicas * squared_charge, _FEWEST_CHANGES)
