"""The heat bath finds the true distribution from a hot start, and serves a whole run."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.warnings import correlated_files
from l2hmc.build.theory import exact_values
from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge
from l2hmc.samplers.pilot import Pilot
from l2hmc.storage.checkpoint import read_checkpoint
from support import SU3, assert_same_histories, documented, fastest, histories, pull

FIXED = ["samplers=[heatbath]", "heatbath.overrelax=2", "heatbath.updates=1"]
HOT = [*FIXED, "start=hot", "steps.therm=40"]
UNFLOWED = [*SU3, *HOT, "flow.time=0", "flow.every=1000"]


def plaquette(experiment, job, chains, draws):
    found = gamma_method(experiment.evaluate(job, nchains=chains, eval_steps=draws)["plaqs"]).mean
    return found["mean"], found["error"]


def assert_agree(first, second, most):
    error = np.hypot(first[1], second[1])
    assert abs(first[0] - second[0]) < 3.5 * error and error < most


@pytest.mark.parametrize(
    ("settings", "chains", "draws", "published", "most"),
    [
        (["beta=6", "dynamics.latvolume=4x4x4x4"], 4, 1200, (0.59692, 16e-5), 3e-4),
        (
            ["beta=6", "dynamics.latvolume=8x8x8x8", "precision=float32"],
            1,
            800,
            (0.59416, 13e-5),
            3.2e-4,
        ),
        (
            ["beta=2.6", "dynamics.latvolume=4x4x4x4", "action=iwasaki"],
            4,
            150,
            (0.67215, 18e-5),
            5e-4,
        ),
    ],
)
def test_published_plaquettes(make, settings, chains, draws, published, most):
    assert_agree(plaquette(make(*UNFLOWED, *settings), "heatbath", chains, draws), published, most)


@pytest.mark.parametrize(
    ("settings", "eps", "most"),
    [
        pytest.param(
            ["beta=0.9", "action=dbw2", "dynamics.latvolume=5x4x6x3"],
            0.25,
            1.2e-3,
            marks=pytest.mark.slow,
        ),
        (["beta=0.5", "dynamics.latvolume=5x4x6x3"], 0.8, 4e-4),
    ],
)
@pytest.mark.slow
def test_it_agrees_with_hmc(make, settings, eps, most):
    hmc = ["hmc.integrator=omf4", f"dynamics.eps_hmc={eps}", "hmc.nleapfrog=5", "steps.therm=16"]
    experiment = make(*UNFLOWED, *settings, *hmc, "precision=float32", "heatbath.thermalise=20")
    assert_agree(*(plaquette(experiment, job, 4, 120) for job in ("heatbath", "hmc")), most)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_both_ends_of_the_range_of_beta(make, precision):
    settings = [*UNFLOWED, f"precision={precision}", "start=cold", "steps.therm=15"]
    assert_agree(plaquette(make(*settings, "beta=0"), "heatbath", 16, 50), (0, 0), 1e-3)
    # At weak coupling each of the 8 x 3 degrees of freedom of a site holds 1/2 of the action.
    mean, error = plaquette(
        make(*settings, "beta=1e4", "dynamics.latvolume=4x4x4x4"), "heatbath", 4, 40
    )
    assert (1 - mean) * 1e4 == pytest.approx(2, abs=0.02) and error < 1e-6


@pytest.mark.parametrize(
    ("framework", "beta", "volume", "precision"),
    [("pytorch", 0, "2x3", 64), ("pytorch", 1, "4x4", 32), ("tensorflow", 2, "5x3", 64)],
)
def test_u1_has_its_exact_values(make, framework, beta, volume, precision):
    pytest.importorskip(framework.removeprefix("py"), reason="the tensorflow extra is missing")
    settings = [f"beta={beta}", f"dynamics.latvolume={volume}", f"precision={precision}"]
    experiment = make(*fastest(framework), *HOT, *settings)
    history = experiment.evaluate("heatbath", nchains=512, eval_steps=100)
    exact = exact_values(experiment.config, beta)
    for (distance, error), most in (
        (pull(history["plaqs"], exact["plaqs"]), 0.0015),
        (pull(history["intQ"], exact["Q2"], np.square), 0.012),
    ):
        assert distance < 4 and error < most


def test_u1_in_float32_at_the_largest_beta(make):
    experiment = make(*FIXED, "beta=1e4", "precision=float32", "dynamics.latvolume=6x6")
    exact = exact_values(experiment.config, 1e4)["plaqs"]
    assert_agree(plaquette(experiment, "heatbath", 256, 40), (exact, 0), 3e-7)


@pytest.mark.parametrize("group", [SU3, []], ids=["SU3", "U1"])
def test_frameworks_and_resuming_change_no_link(make, framework, group):
    settings = [*group, *HOT, "steps.therm=2", "heatbath.thermalise=2", "rng=portable", "nchains=2"]
    make(*settings, "outdir=whole").run()
    make(*settings, "outdir=parts", "steps.test=3").run()
    # A load makes the run use its framework.
    assert not isinstance(
        make(*settings, "load=whole").simulation.noise.links("hot", 1, 1), np.ndarray
    )
    other = make(*settings, f"framework={framework}", "load=whole").evaluate("heatbath")
    xr.testing.assert_allclose(other, histories("whole")["heatbath"], rtol=1e-9)
    make(*settings, "outdir=parts").run()
    assert_same_histories("whole", "parts", ["heatbath"])


def test_it_can_join_a_trained_run_and_keeps_its_weights_and_settings(make):
    settings = [*SU3, "outdir=run", "nchains=2", "steps.test=2", "steps.nepoch=1"]
    make(*settings).run()
    before = read_checkpoint(Path("run/checkpoint.h5"))
    summary = make(*settings, *FIXED).run()
    assert list(summary["samplers"]) == ["heatbath", "eval", "hmc"]
    assert summary["samplers"]["heatbath"]["sweeps"] == 3
    after = read_checkpoint(Path("run/checkpoint.h5")).arrays
    assert all(np.array_equal(a, after[name]) for name, a in before.arrays.items())
    with pytest.raises(ConfigError, match=r"heatbath.overrelax=5 \(it was 2\)"):
        make(*settings, *FIXED, "heatbath.overrelax=5").run()
    with pytest.raises(ConfigError, match="add eval to samplers"):
        make(*settings, *FIXED, "outdir=other").train()


def test_the_portable_engine_can_use_it(make):
    experiment = make(
        *UNFLOWED,
        "kernels=false",
        "beta=6",
        "dynamics.latvolume=4x4x4x4",
        "steps.therm=0",
        "heatbath.thermalise=30",
    )
    assert plaquette(experiment, "heatbath", 4, 2)[0] == pytest.approx(0.597, abs=0.01)


def test_it_thermalises_the_start_of_another_sampler(make):
    settings = [*SU3, "start=hot", "beta=6", "steps.therm=0", "dynamics.eps_hmc=1e-9"]
    first = [
        make(*settings, f"heatbath.thermalise={n}").evaluate("hmc", eval_steps=1)["plaqs"].mean()
        for n in (0, 30)
    ]
    assert first == pytest.approx([0, 0.61], abs=0.04)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ([*SU3, "c1=-0.331"], "passes through one link twice"),
        ([*SU3, "action_terms=[{path:x y -x -y,coefficient:1,symmetric:false}]"], "symmetric"),
        ([*SU3, "action_terms=[{path:x x y z -x -y -x -z,coefficient:1}]"], "limit is 800"),
        (documented("mine.DoubleCharge"), "with a _target_"),
    ],
)
def test_what_it_cannot_sample_is_refused_at_once(make, examples, settings, said):
    with pytest.raises(ConfigError, match=said):
        make(*settings, "samplers=[hmc,heatbath]")


class Model(Pilot):
    """A sweep takes a millisecond and a flow 100. E relaxes in `sweeps`, or less if `best`."""

    def __init__(self, best, sweeps, tuning):
        self._ranks, self._flow_every = tuning.ranks, tuning.flow_every
        self._measurer = tuning.measurer
        self.nchains, self._rng = 2000, np.random.default_rng(0)
        self._best, self._sweeps, self._energy = best, sweeps, self._rng.normal(size=2000)

    def timed(self, transition):
        faster = 6 if transition._overrelax == self._best else 1
        memory = np.exp(-faster * transition.sweeps / self._sweeps)
        fresh = np.sqrt(1 - memory**2) * self._rng.normal(size=self.nchains)
        self._energy = memory * self._energy + fresh
        return 1e-3 * transition.sweeps

    def measure(self):
        return {"E": 1e-3 * self._energy}

    def measuring_seconds(self, flow):
        return 0.1 if flow else 0.0


@pytest.fixture
def tuned(make, monkeypatch):
    def settings(best, sweeps, *more):
        pilot = "l2hmc.samplers.heatbath.sampler.Pilot"
        monkeypatch.setattr(pilot, lambda tuning, *_: Model(best, sweeps, tuning))
        experiment, notes = make(*SU3, "samplers=[heatbath]", "hmc.tune_seconds=0.1", *more), {}
        experiment.samplers.prepare("heatbath", 6.0, 1, notes)
        return notes["settings"]

    return settings


@pytest.mark.parametrize(("best", "expected"), [(9, 9), (1, 1), (None, 4)])
def test_the_tuner_finds_the_best_overrelaxation(tuned, best, expected):
    found = tuned(best, 100)
    assert found["overrelax"] == expected and found["tuned"] == ["overrelax", "updates"]


@pytest.mark.parametrize(("sweeps", "every"), [(30, 1), (100, 1), (400, 1), (100, 10)])
def test_the_tuner_finds_the_draw_with_the_most_samples_a_second(tuned, sweeps, every):
    def rate(updates):
        return np.tanh(5 * updates * every / (2 * sweeps)) / (5 * updates * every + 100)

    found = tuned(None, sweeps, "heatbath.overrelax=4", f"flow.every={every}")["updates"]
    assert rate(found) > 0.97 * rate(np.arange(1, 1000)).max()


def test_draws_of_a_frozen_chain_stay_short_enough_to_be_many(tuned):
    assert 90 < tuned(None, 1e6, "heatbath.overrelax=4")["updates"] <= 101


@pytest.mark.slow
def test_the_ensemble_preset_writes_files_and_loads_no_framework():
    script = (
        "import sys, l2hmc.cli as c; c.main(); assert not {'torch', 'tensorflow'} & {*sys.modules}"
    )
    settings = "experiment=ensemble beta=5.8 dynamics.latvolume=[4,4,4,4]"
    settings += " steps.test=11 hmc.tune_seconds=0.1 flow.time=0.1 outdir=run"
    done = subprocess.run(
        [sys.executable, "-c", script, *settings.split()], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"heat bath: overrelax \d, updates \d+ \(the tuner", done.stdout)
    first, *others, last = map(read_gauge, sorted(Path("run/heatbath/gauge").glob("*.nersc")))
    assert len(others) == 9
    assert first.plaqs == pytest.approx(0.573, abs=0.025) and last.metadata["beta"] == 5.8


def test_files_that_are_saved_too_often_draw_a_warning():
    sampler = {"label": "heat bath", "tau_int_Q": {"mean": 10, "error": 1}}
    assert "Raise save_gauge.every" in next(correlated_files(sampler, 5))
    assert not [*correlated_files(sampler, 20), *correlated_files(sampler, 0)]
