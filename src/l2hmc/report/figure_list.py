"""Which figures a run has: the shared ones that its data allow, and its samplers' own."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from l2hmc.analysis.flow import flowed_draws
from l2hmc.analysis.polyakov import has_polyakov_loop
from l2hmc.analysis.replicas import by_replica
from l2hmc.figures import Shown, charge, health, mesons, physics
from l2hmc.report.symbols import ensemble_label
from l2hmc.samplers.built_in import BuiltIn


def run_figures(
    histories: Mapping[str, xr.Dataset],
    summary: Mapping[str, Any],
    record: Mapping[str, Any],
    declared: Sequence[type[BuiltIn]],
) -> dict[str, Callable[[], Figure]]:
    """How to draw every figure that the histories allow, by its name."""
    plots: list[partial[Figure]] = []
    entries, slow = summary["samplers"].items(), summary["compared_on"]
    labels = {"files": {"label": ensemble_label(record)}}
    whole = [
        Shown(name, n, histories[name], entry | labels.get(name, {}))
        for n, (name, entry) in enumerate(entries)
    ]
    if whole:
        timed = [shown._replace(history=flowed_draws(shown.history)[0]) for shown in whole]
        flowed = [s._replace(history=flowed_draws(by_replica(s.history))[0]) for s in whole]
        if all(shown.summary["seconds"] for shown in whole):
            plots.append(partial(charge.charge_traces, timed, slow))
        plots.append(partial(charge.charge_history, timed, slow))
        working = [shown for shown in flowed if not shown.summary.get("failure")]
        moving = [shown for shown in working if not shown.summary["frozen"]]
        if moving and all(shown.summary.get("flow_time", 1) for shown in whole):
            plots.append(partial(charge.charge_histogram, moving, summary["exact"]))
        if measured := moving if slow == "Q" else working:
            plots.append(partial(charge.autocorrelations, measured, slow))
        plots.append(partial(health.thermalisation, whole, record))
        if with_energy := [shown for shown in whole if "dH" in shown.history]:
            plots.append(partial(health.energy_change, with_energy))
        if working and all(shown.history.sizes.get("flow_time", 0) > 1 for shown in whole):
            plots.append(partial(physics.flow_curves, working))
        if looped := [shown for shown in whole if has_polyakov_loop(shown.history)]:
            plots.append(partial(physics.polyakov_loop, looped))
        if static := [shown for shown in whole if shown.summary.get("potential")]:
            plots.append(partial(physics.effective_potential, static[0]))
            plots.append(partial(physics.static_potential, static, summary["exact"]))
        if glueballs := [shown for shown in whole if shown.summary.get("glueball_mass")]:
            plots.append(partial(physics.effective_glueball_mass, glueballs))
        if sliced := [shown for shown in whole if shown.summary.get("slice_ranges")]:
            plots.append(partial(physics.time_slices, sliced))
        if hadrons := [
            s for s in whole if any(own["pion"][0] for own in s.summary.get("mesons", ()))
        ]:
            plots += [
                partial(mesons.pion_correlator, hadrons),
                partial(mesons.effective_masses, hadrons),
            ]
    for kind in declared:
        own = [
            s for s in whole if next((k for k in declared if k.recognises(s.history)), None) is kind
        ]
        plots += kind.figures(own[0]) if own else []
    if "train" in histories:
        plots.append(partial(health.training_curves, histories["train"]))
    traced = [history for history in histories.values() if "leapfrog" in history.dims]
    if traced:
        plots.append(partial(health.along_trajectory, traced[-1]))
    return {plot.func.__name__: plot for plot in plots}
