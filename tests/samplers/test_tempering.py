"""Tempering finds the true distribution, also where the heat bath is frozen, and tunes itself."""

import logging
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erfc

from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.replicas import by_replica
from l2hmc.build.theory import exact_values
from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge
from l2hmc.groups import GROUPS
from l2hmc.lattice.defect import Defect
from l2hmc.lattice.exact import charge_distribution
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.preflight import memory
from l2hmc.samplers import State
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.samplers.tempering import tuning
from l2hmc.samplers.tempering.ladder import Ladder
from l2hmc.samplers.tempering.tempered import Tempered
from support import SMALL, SU3, assert_same_histories, histories, pull, quick_config


def fixed(ladder, defect=2, local=4, cycles=1):
    keys = {"ladder": ladder, "defect": defect, "local": local, "cycles": cycles}
    return ["samplers=[tempering]", *(f"tempering.{key}={a}" for key, a in keys.items())]


def mean(history, name, transform=None):
    found = gamma_method(by_replica(history)[name], transform).mean
    return found["mean"], found["error"]


def distance(first, second):
    return abs(first[0] - second[0]) / np.hypot(first[1], second[1])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(16, 16), (12, 20)])
def test_u1_has_the_exact_distribution_of_the_charge_from_a_cold_start(make, shape):
    settings = ["beta=7", "start=cold", f"dynamics.latvolume={list(shape)}", "steps.therm=120"]
    experiment = make(*fixed([1, 0.6, 0.36, 0.17, 0], 3), *settings, "precision=float32")
    history = by_replica(experiment.evaluate("tempering", nchains=48, eval_steps=350))
    for charge, chance in zip(*charge_distribution(7, np.prod(shape)), strict=True):
        if abs(charge) <= 2:
            sigmas, error = pull(history["intQ"] == charge, chance)
            assert sigmas < 3.5 and error < 0.015
    sigmas, error = pull(history["plaqs"], exact_values(experiment.config, 7)["plaqs"])
    assert sigmas < 3.5 and error < 1e-4


@pytest.mark.slow
def test_the_wilson_plaquette(make):
    settings = [*SU3, "beta=6", "dynamics.latvolume=4x4x4x4", "flow.time=0", "steps.therm=20"]
    experiment = make(*settings, *fixed([1, 0.85, 0.7, 0.55, 0.4, 0.25, 0.1, 0]), "start=hot")
    found = mean(experiment.evaluate("tempering", nchains=2, eval_steps=900), "plaqs")
    assert distance(found, (0.59692, 16e-5)) < 3.5 and found[1] < 4e-4


@pytest.mark.parametrize("kind", ["heat bath", "HMC"])
def test_any_family_of_actions_can_be_tempered_with_any_transition(make, kind):
    simulation, chains, beta = make("dynamics.latvolume=6x6").simulation, 128, 8.0
    lattice, defect = simulation.lattice, Defect((6, 6), 2)
    factors = (1, 0.55, 0.25, 0)
    actions = [simulation.action.weighted(defect.weights(np.full(chains, c))) for c in factors]
    if kind == "HMC":
        dynamics = [MolecularDynamics(action, 0.1) for action in actions]
        transitions = [each.hmc(HmcSettings("leapfrog", 0.1, 5)) for each in dynamics]
    else:
        transitions = [HeatBath(Sweeps(action), 1, 1) for action in actions]
    tempered, noise, rows = Tempered.of(lattice, actions, transitions), simulation.noise, []
    state = tempered.start(State(noise.links("cold", beta, chains), {}), beta, noise)
    for index in range(220):
        state, _ = tempered.step(state, beta, noise.at(index))
        rows.append(simulation.measurer.measure(state.x))
    exact = exact_values(simulation.config, beta)
    for name, values, most in (("plaqs", "plaqs", 5e-4), ("Q2", "intQ", 0.006)):
        chain_means = np.mean([row[values] ** (1 + (name == "Q2")) for row in rows[60:]], 0)
        error = chain_means.std() / np.sqrt(chains)
        assert abs(chain_means.mean() - exact[name]) < 3.5 * error < 3.5 * most


@pytest.mark.parametrize("group", [SU3, []], ids=["SU3", "U1"])
def test_resuming_threads_and_frameworks_change_no_link(make, framework, group):
    settings = [*group, *fixed([1, 0.9, 0.8, 0.6, 0.5], local=3), "rng=portable", "nchains=2"]
    settings += ["heatbath.thermalise=1", "save_gauge.every=7"]
    make(*settings, "outdir=whole").run()
    make(*settings, "outdir=parts", "steps.test=3").run()
    make(*settings, "outdir=parts", "threads=2").run()
    assert_same_histories("whole", "parts", ["tempering"])
    history = histories("whole")["tempering"]
    assert len(np.unique(history["rung"][..., 0])) > 2
    # A load makes the run use its framework.
    other = make(*settings, f"framework={framework}", "load=whole").evaluate("tempering")
    xr.testing.assert_allclose(other, history, rtol=1e-6)
    saved = [read_gauge(path).plaqs for path in sorted(Path("whole/tempering/gauge").iterdir())]
    assert saved == pytest.approx(history["plaqs"][:, ::7].values.ravel())


def test_the_tuner_evens_the_swap_rates_and_its_choice_is_kept(make, caplog):
    settings = ["samplers=[tempering]", "beta=7", "dynamics.latvolume=8x8", "nchains=24"]
    settings += ["tempering.tune_seconds=1", "outdir=run", "steps.therm=10"]
    found = make(*settings, "steps.test=2").run()["samplers"]["tempering"]["settings"]
    assert found["tuned"] == ["replicas", "defect", "ladder", "local", "cycles"]
    caplog.clear()
    with caplog.at_level(logging.INFO):
        summary = make(*settings, "steps.test=80").run()["samplers"]["tempering"]
    assert summary["settings"] == found and "tuning" not in caplog.text
    rates = histories("run")["tempering"]["swap_acc"].mean(("chain", "draw")).values
    assert len(rates) == found["replicas"] - 1 and np.ptp(rates) < 0.15
    # The rungs fill a vector, even where fewer would swap often enough.
    assert 0.3 < rates.mean() < 0.85 and summary["total_round_trips"] > 50
    with pytest.raises(ConfigError, match=r"cannot resume .* tempering.local=999"):
        make(*settings, "steps.test=90", "tempering.local=999").run()


@pytest.mark.parametrize("best", [(3, 6), (1, 2), (2, 18), None])
def test_the_tuner_takes_the_side_and_share_that_change_the_charge_most(make, monkeypatch, best):
    def trial(_, settings):
        matches = sum(
            a == b for a, b in zip((settings.defect, settings.local), best or (0, 0), strict=True)
        )
        return tuning._Trial(settings, 1000 * 2**matches + settings.local, 1.0)

    monkeypatch.setattr(tuning.Tuner, "_trial", trial)
    monkeypatch.setattr(
        tuning.Tuner, "_balanced", lambda _, side, __: tuning.Settings(side, [1, 0], 6, 1)
    )
    experiment, notes = make("samplers=[tempering]", "tempering.cycles=1"), {}
    experiment.samplers.prepare("tempering", 2.0, 1, notes)
    assert (notes["settings"]["defect"], notes["settings"]["local"]) == (best or (2, 6))


def test_tune_seconds_is_the_budget_of_the_tempering_tuner(make, monkeypatch):
    """Here each step takes a second."""
    steps, step = [], tuning.Pilot.step
    monkeypatch.setattr(tuning.Pilot, "step", lambda *given: steps.append(0) or step(*given))
    monkeypatch.setattr(tuning, "time", type("Clock", (), {"perf_counter": lambda: len(steps)}))
    settings = [*fixed("null"), "tempering.replicas=3"]
    counts = []
    for seconds in (1, 32):
        make(*settings, f"tempering.tune_seconds={seconds}").samplers.prepare("tempering", 2, 1, {})
        counts.append(len(steps) - sum(counts))
    assert counts[1] > counts[0]


def test_the_defect_grows_with_the_scale_unless_there_is_a_bulk_transition(make, monkeypatch):
    def side(beta):
        settings = [*SU3, "dynamics.latvolume=4x12x12x12", "precision=float32", f"beta={beta}"]
        settings += [*fixed([1, 0], "null"), "tempering.tune_seconds=0.01", "heatbath.thermalise=5"]
        make(*settings).samplers.prepare("tempering", beta, 1, notes := {})
        return notes["settings"]["defect"]

    assert [side(5.0), side(8.0)] == [2, 4]
    monkeypatch.setattr(GROUPS["SU3"], "bulk_transition", GROUPS["SU6"].bulk_transition)
    assert side(8.0) == 2


@given(st.floats(0.5, 3), st.floats(0.1, 20), st.integers(4, 64))
def test_the_even_ladder_has_equal_distances(power, length, size):
    factors = np.linspace(1, 0, 400)
    ladder = Ladder.measured(factors.tolist(), erfc(-np.diff(length * factors**power)))
    even = np.array(ladder.even(size))
    assert even[0] == 1 and even[-1] == 0
    assert -np.diff(even**power) == pytest.approx(1 / (size - 1), abs=0.013)


def test_the_number_of_replicas_fills_the_lanes_and_the_threads():
    ladder = Ladder(np.array([1, 0]), np.array([0, 7.0]))
    assert 0.4 < erfc(7 / (ladder.best_size(256, 1, 1, 1) - 1)) < 0.6
    sizes = [
        ladder.best_size(most, 16, 1, threads) for most, threads in ((256, 1), (256, 2), (9, 1))
    ]
    assert sizes == [16, 32, 9]


def test_replicas_count_in_the_memory_estimate(monkeypatch):
    large = [*SMALL, *SU3, "dynamics.latvolume=16x16x16x16", "nchains=1", "samplers=[tempering]"]
    monkeypatch.setattr(memory, "memory_limit", lambda: 16e9)

    def estimate(*more):
        return memory.MemoryEstimate(quick_config(*large, *more))

    most = int(estimate().spare_copies() / 4)
    assert 16 < most < 64 and estimate(f"tempering.replicas={most}").needed_bytes() < 8e9
    with pytest.raises(ConfigError, match="fewer chains, layers or replicas"):
        estimate("tempering.replicas=128").check()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (["tempering.ladder=[0.9,0]"], "start at 1 and fall"),
        (["tempering.ladder=[1,0.5,0.5]"], "start at 1 and fall"),
        (["tempering.ladder=[1,-0.5]"], "no less than 0"),
        (["tempering.ladder=[1,0]", "tempering.replicas=3"], "contradicts the 2 factors"),
        (["tempering.replicas=257"], "less than or equal to 256"),
        (["tempering.defect=7"], "shortest spatial extent is 6"),
        ([*SU3, "c1=-0.331"], "tempering runs on the heat bath, and .* one link twice"),
    ],
)
def test_bad_settings_are_refused(make, settings, said):
    with pytest.raises(ConfigError, match=said):
        make("samplers=[tempering]", *settings)
