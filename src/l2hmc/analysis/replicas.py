"""Histories of a tempered sampler, whose draws come from replicas that take turns on rung 0.

A swap makes Q jump although no field has changed its charge. In the order of time the true, slow
decorrelation is a faint tail that the Gamma method misses. So errors come from another order.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

_SWAP_COLUMNS = ("rung", "swap_acc", "swap_rate", "round_trips")
_FEWEST_ROUND_TRIPS = 20
# With fewer changes of charge, a replica is still at its start, or may well remember it.
_FROZEN_CHANGES, _FEWEST_CHANGES = 2, 10


def is_tempered(history: xr.Dataset) -> bool:
    return {*_SWAP_COLUMNS} <= {*history} and "replica" in history["rung"].dims


def by_replica(history: xr.Dataset) -> xr.Dataset:
    """Each chain's draws with those of replica 0 first, then those of replica 1, and so on.

    The coordinate `drawn_from` names each draw's replica. Any other history is returned as it is.
    """
    if not is_tempered(history):
        return history
    every, labels = history.attrs.get("flow_every", 1), history["rung"].values.argmin(-1)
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
    jumps = np.diff(charge.values) * (np.diff(charge["drawn_from"].values) == 0)
    return np.pad(jumps, [(0, 0), (1, 0)]).cumsum(1)


def replicas_are_frozen(history: xr.Dataset, changes: int) -> bool:
    """Replicas share their start, so their spread means nothing until each has changed."""
    return is_tempered(history) and changes < _FROZEN_CHANGES * _replicas(history)


def _replicas(history: xr.Dataset) -> int:
    return history.sizes["chain"] * history.sizes["replica"]


def replica_warnings(history: xr.Dataset, sampler: Mapping[str, Any]) -> Iterator[str]:
    if not is_tempered(history):
        return
    replicas, trips = _replicas(history), sampler["total_round_trips"]
    if trips < (needed := max(replicas, _FEWEST_ROUND_TRIPS)):
        yield (
            f"{sampler['label']}: {trips} round trips are too few to trust Q, which needs at "
            f"least {needed}. Raise steps.test."
        )
    elif 0 < (changes := sampler["Q_changes"]) < _FEWEST_CHANGES * replicas:
        yield (
            f"{sampler['label']}: Q changed only {changes} times in {replicas} replicas, so they "
            "may still remember their start. Raise steps.therm and steps.test."
        )
