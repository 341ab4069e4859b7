import json

import numpy as np
import pytest
import xarray as xr

from l2hmc.analysis.gains import best_other, compare, verdict
from l2hmc.analysis.summary import column_estimates, is_figure, summarise_sampler
from l2hmc.analysis.warnings import warnings_for
from support import SU3

EXACT = {"plaqs": 0.5, "Q2": 2 / 3}


def charges(chains, draws, rate, seed=0):
    """Redrawn from (-1, 0, 1) at this rate, so that tau_int = 1 / rate - 1/2."""
    rng = np.random.default_rng(seed)
    latest = np.maximum.accumulate(np.arange(draws) * (rng.random((chains, draws)) < rate), axis=1)
    return np.take_along_axis(rng.integers(-1, 2, (chains, draws)), latest, axis=1).astype(float)


def analyse(charge, seconds=1.0, force_evals=10, drift=0.0, dH=lambda noise: 0 * noise):
    noise = np.random.default_rng(1).normal(size=charge.shape)
    plaqs = 0.5 + 0.01 * noise + drift * np.exp(-np.arange(charge.shape[1]) / 5)
    columns = {"intQ": charge, "plaqs": plaqs, "acc": np.ones_like(noise), "dH": dH(noise)}
    history = xr.Dataset({name: (("chain", "draw"), a) for name, a in columns.items()})
    summary = summarise_sampler(history, seconds, force_evals, EXACT)
    json.dumps(summary, allow_nan=False)
    return summary, " ".join(warnings_for("x", history, summary, EXACT))


def test_gains_weigh_tau_int_by_each_cost():
    learned, quiet = analyse(charges(64, 2000, 0.4), seconds=4, force_evals=50)
    hmc, _ = analyse(charges(64, 4000, 1 / 20.5), seconds=4, force_evals=10)
    assert not quiet
    expected = {"per_trajectory": 10, "per_second": 5, "per_force_eval": 2}
    for name, gain in compare(learned, hmc).items():
        assert abs(gain["mean"] - expected[name]) < 3 * gain["error"] < 0.2 * expected[name]
    rate = learned["ess_Q_per_second"]
    assert abs(rate["mean"] - 64 * 2000 / (2 * 2) / 4) < 3 * rate["error"]


def test_the_verdict_is_against_the_best_other_sampler():
    rates = {"slow": 0.02, "trained": 0.2, "fast": 0.5, "frozen": 0}
    samplers = {name: analyse(charges(32, 1000, rate))[0] for name, rate in rates.items()}
    for name, sampler in samplers.items():
        sampler["gain_over"] = {other: compare(sampler, samplers[other]) for other in samplers}
        sampler |= {"trained": name == "trained", "best_other": best_other(samplers, name, "Q")}
    found = verdict(samplers, "Q", train_seconds=5)
    assert (found["sampler"], found["against"]) == ("trained", "fast")
    assert found["gain"]["per_second"]["mean"] == pytest.approx(1.5 / 4.5, rel=0.2)
    assert found["break_even_samples"] is None
    samplers["trained"]["trained"] = False
    assert [verdict(samplers, "Q", 0)[key] for key in ("sampler", "against")] == ["fast", "trained"]


def test_every_scalar_column_has_a_mean_an_error_and_a_tau_int():
    fast, slow = charges(32, 3000, 1.0), charges(32, 3000, 0.05, seed=1)
    thinned = np.where(np.arange(3000) % 3, np.nan, slow)
    columns = {"plaqs": fast, "slow": slow, "thinned": thinned, "fixed": 0 * fast + 2}
    history = xr.Dataset({name: (("chain", "draw"), a) for name, a in columns.items()})
    found = column_estimates(history.assign_attrs(flow_every=3))
    for name, tau in (("plaqs", 0.5), ("slow", 19.5), ("thinned", 19.5)):
        assert abs(found[f"tau_int_{name}"]["mean"] - tau) < 3 * found[f"tau_int_{name}"]["error"]
        assert found[name]["error"] == pytest.approx(np.sqrt(2 / 3 * 2 * tau / fast.size), rel=0.1)
    assert found["fixed"] == {"mean": 2, "error": 0} and found["tau_int_fixed"] is None
    assert column_estimates(history.assign(plaqs=history["fixed"]))["fixed"] is None


def test_no_column_of_a_user_can_take_a_key_of_the_summary(make):
    experiment = make(*SU3, "steps.nera=0", "nchains=2")
    entry = experiment.run()["samplers"]["hmc"]
    assert all(map(is_figure, entry.keys() - set(experiment.evaluate("hmc"))))


def stuck_beside_moving(stuck, moving):
    return np.r_[np.zeros((stuck, 1000)), charges(moving, 1000, 0.5)]


@pytest.mark.parametrize(
    "charge",
    [
        np.zeros((4, 1000)),
        np.ones((1, 1000)),
        np.arange(4.0)[:, None] * np.ones(1000),
        stuck_beside_moving(3, 1),
        stuck_beside_moving(1, 7),
    ],
)
def test_frozen_chains_get_a_bound_and_no_figure(charge):
    frozen, said = analyse(charge)
    assert frozen["frozen"] and "frozen" in said
    assert frozen["tau_int_Q"] is frozen["ess_Q_per_second"] is frozen["Q2"] is None
    moving, _ = analyse(charges(16, 1000, 0.5))
    gain = compare(moving, frozen)
    assert gain["per_second"] is None and 0 < gain["above"]["per_second"] < np.inf
    assert compare(frozen, moving)["per_second"] is None


def test_the_bound_on_tau_int_holds():
    found, _ = analyse(charges(64, 200, 1 / 500.5))
    assert found["frozen"] and 150 < found["bounds"]["tau_int_Q_above"] < 500


def test_short_and_unthermalised_runs_are_flagged():
    assert "too short" in analyse(charges(64, 100, 0.03))[1]
    assert "look unthermalised" in analyse(charges(16, 400, 0.5), drift=0.05)[1]
    assert "misses the exact" in analyse(2 * charges(16, 400, 0.5))[1]


def test_an_energy_change_that_is_too_low_is_flagged():
    charge = charges(16, 400, 0.5)
    assert not analyse(charge, dH=lambda noise: 0.125 + 0.5 * noise)[1]
    assert "exp(-dH) is 1.1" in analyse(charge, dH=lambda noise: 0.5 * noise)[1]


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 1), (3, 7), (1, 500)])
def test_tiny_runs_are_summarised(shape):
    found, _ = analyse(charges(*shape, 0.9))
    assert (found["tau_int_Q"] is None) == (shape[1] < 100)


def test_chains_without_a_tau_int_may_remember_their_common_start():
    charge = charges(32, 100, 0.012)
    history = xr.Dataset(dict.fromkeys(("intQ", "plaqs"), (("chain", "draw"), charge)))
    known, unknown = (summarise_sampler(history, 1.0, 1, exact) for exact in (EXACT, {}))
    assert known["tau_int_Q"] is None and known["Q2"]
    assert unknown["frozen"] and unknown["Q2"] is None
