"""Tells a run whose charge is frozen which sampler to use for its theory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from l2hmc.analysis.flow import LEAST_SQUARED_CHARGE, expected_squared_charge
from l2hmc.groups import GROUPS


def for_a_frozen_charge(record: Mapping[str, Any]) -> dict[str, str]:
    """The best samplers, in order, with the settings that select each."""
    has_quarks = bool(record["quarks"])
    if GROUPS[record["group"]].abelian:
        learned = {"eval": "network=determinant samplers=[eval]"} if has_quarks else {}
        return learned | {"winding": "samplers=[winding]"}
    rival = {} if has_quarks else {"tempering": "samplers=[tempering]"}
    return {"eval": "network=bias samplers=[eval]"} | rival


def _has_room(record: Mapping[str, Any], sampler: Mapping[str, Any]) -> bool:
    """Whether the lattice is large enough for the charge to vary."""
    group, volume = GROUPS[record["group"]], math.prod(record["latvolume"])
    if group.abelian or not (sampler["E"] and sampler["flow_time"]):
        return group.abelian
    flow = (sampler["E"]["mean"], sampler["flow_time"])
    return expected_squared_charge(group, *flow, volume) >= LEAST_SQUARED_CHARGE


def advice(record: Mapping[str, Any], samplers: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """It speaks if the charge is frozen in all of a run's samplers, and none of them is a best."""
    timed = [own for own in samplers.values() if own["seconds"] and not own["failure"]]
    if (
        record["boundary"] == "open"
        or not timed
        or not all(own["frozen"] and _has_room(record, own) for own in timed)
    ):
        return
    best = for_a_frozen_charge(record)
    tried = {name for name in samplers if name != "eval" or record["network"] in best.get(name, "")}
    if tried.isdisjoint(best):
        yield f"If Q stays frozen in a longer run, use {', or '.join(best.values())}."
