"""A swap is no change of the charge."""

import numpy as np
import pytest
import xarray as xr

from l2hmc.analysis.replicas import by_replica
from l2hmc.analysis.summary import summarise_sampler
from l2hmc.samplers.replicas import too_few_round_trips


def history(flip, replicas=8, draws=40000, trips=0.1):
    """Each draw is from a random replica, whose charge of 1 or -1 flips with this chance a draw."""
    rng = np.random.default_rng(0)
    charges = rng.choice([-1, 1], replicas) * (-1) ** np.cumsum(
        rng.random((draws, replicas)) < flip, 0
    )
    rungs = rng.permuted(np.tile(np.arange(replicas), (draws, 1)), axis=1)
    scalars = {"intQ": charges[rungs == 0] * 1.0, "plaqs": rng.random(draws)}
    scalars |= {"swap_rate": rng.random(draws), "round_trips": rng.random(draws) < trips}
    columns = {name: (("chain", "draw"), a[None]) for name, a in scalars.items()}
    columns["rung"] = (("chain", "draw", "replica"), rungs[None])
    columns["swap_acc"] = (("chain", "draw", "pair"), np.ones((1, draws, replicas - 1)))
    return xr.Dataset(columns)


def analysed(made, **known):
    summary = summarise_sampler(made, 1.0, 0, {}, **known) | {"label": "tempering"}
    return summary, " ".join(too_few_round_trips(made, summary))


def test_tau_int_is_that_of_the_replicas_changes():
    summary, warned = analysed(history(1e-3))
    # In the order of time, rho(t) = exp(-2 flip t) / replicas.
    assert summary["tau_int_Q"]["mean"] == pytest.approx(1 / (2 * 1e-3 * 8), rel=0.3)
    assert summary["Q_changes"] == pytest.approx(8 * 40, rel=0.15) and not warned


def test_replicas_that_keep_their_charges_are_frozen():
    summary, _ = analysed(history(0.0, draws=2000))
    assert summary["frozen"] and summary["Q_changes"] == 0 and summary["Q2"] is None
    summary, _ = analysed(history(5e-4, 32, 2000))
    assert summary["frozen"] and summary["Q_changes"] > 20


def test_too_few_round_trips_draw_a_warning():
    assert "round trips are too few" in analysed(history(0.05, draws=1000, trips=0.01))[1]


def test_replicas_that_may_remember_their_start_give_no_estimate():
    short = history(2e-3, 32, 2000)
    summary, _ = analysed(short)
    assert summary["remembers_start"] and summary["frozen"] and summary["intQ"] is None
    assert analysed(short, forgot_start=True)[0]["intQ"]


def test_regrouping_keeps_the_draws_between_two_flows_together():
    made = history(0.1, draws=103).assign_attrs(flow_every=5)
    made["plaqs"][0] = np.arange(103)
    order = by_replica(made)["plaqs"].values[0]
    assert sorted(order) == list(range(103)) != list(order)
    assert (order % 5 == np.arange(103) % 5).all()
