"""The learned shift, and the trained samplers that ship with the package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from l2hmc.build.theory import exact_values
from l2hmc.configs import get_experiment
from l2hmc.configs.schema.defaults import shipped
from l2hmc.errors import ConfigError
from support import SHIFT, SU3, fastest, needs_tensorflow, phase_point, pull, su3_point

PLAIN = ["seed=1", "threads=1", "compile=false"]


@pytest.mark.slow
def test_training_finds_a_jump_of_one_unit_from_zero_weights(make):
    settings = ["dynamics.latvolume=[12,10]", "dynamics.nchains=32", "dynamics.eps=0.08"]
    settings += ["annealing_schedule.beta_init=4", "annealing_schedule.beta_final=6"]
    settings += ["network.sweeps=0"]
    experiment = make(*settings, "steps.nepoch=250", "precision=float32", "outdir=small")
    assert not experiment.simulation.trained.arrays()["params/shift"].any()
    assert experiment.train()["collapses"][-1] == 0
    # The weights serve a lattice that is larger than the one they were trained on.
    larger = make(*settings, "dynamics.latvolume=[20,20]", "load=small")
    for sampler in (experiment, larger):
        jumps = sampler.evaluate(nchains=32, eval_steps=40)["dQint"]
        assert (jumps == 1).mean() > 0.2 and (jumps > 1).mean() < 0.01


def test_by_default_only_a_run_that_can_learn_a_shift_has_one(make):
    roomy, long = "dynamics.latvolume=[8,8]", "steps.nepoch=100"
    patches = [make(*case).config.network.patch for case in ([roomy, long], [roomy], [long])]
    assert patches == [8, 0, 0]
    make(roomy, "outdir=run").train()
    assert make(roomy, "outdir=run", "steps.nera=100").config.network.patch == 0


def test_a_useless_shift_does_not_stall_the_chain(make):
    settings = [
        SHIFT,
        "net_weights.x.t=1000",
        "dynamics.eps=0.05",
        "annealing_schedule.beta_final=6",
    ]
    history = make(*settings, spread=0.05).evaluate(nchains=64, eval_steps=50)
    assert history["acc"].mean() == pytest.approx(0.19, abs=0.03)


def test_the_patch_lands_anywhere_and_touches_nothing_else(make):
    trainer = make("network.patch=3", "network.sweeps=0", "dynamics.eps=1e-9", spread=0.3).trainer
    x, places = phase_point(1)[0], set()
    for _ in range(400):
        moved = abs(trainer.eval_step((x, 0.0))[0] - x)[0].sum(0) > 1e-6
        assert moved.sum() in (0, 4)
        places.add(moved.tobytes())
    assert len(places) == 4 * 6 + 1


@pytest.mark.parametrize("merged", [True, False])
def test_a_shift_keeps_su3_invertible(make, framework, merged):
    settings = [f"framework={framework}", *SU3, f"dynamics.merge_directions={merged}"]
    experiment, (x, v) = make(*settings, "network.patch=3", spread=0.3), su3_point()
    y, w, _ = experiment.propose(x, v, 2.0)
    assert_allclose(experiment.propose(y, w, 2.0, forward=False)[0], x, atol=1e-10)
    assert_allclose(np.linalg.det(y), 1, atol=1e-12)
    assert abs(make(*settings, spread=0.3).propose(x, v, 2.0)[0] - y).max() > 0.05


@pytest.mark.parametrize(
    ("framework", "beta"), [("pytorch", 6), pytest.param("tensorflow", 7, marks=needs_tensorflow)]
)
def test_shipped_u1_samplers_are_exact_and_unfrozen(framework, beta):
    settings = [f"load=u1-16x16-beta{beta}", f"annealing_schedule.beta_final={beta}", "start=cold"]
    experiment = get_experiment([*PLAIN, *fastest(framework), *settings, "steps.nera=0"])
    history = experiment.evaluate(nchains=128, eval_steps=200)
    exact = exact_values(experiment.config, beta)
    for (distance, error), most in (
        (pull(history["intQ"], exact["Q2"], np.square), 0.03),
        (pull(history["plaqs"], exact["plaqs"]), 0.00015),
        (pull(np.exp(-history["dH"]), 1.0), 0.015),
    ):
        assert distance < 4 and error < most
    assert (history["dQint"] == 1).mean() > 0.44


def test_shipped_weights_keep_half_their_jumps_on_64x64():
    def squared_jumps(volume, chains):
        settings = [*PLAIN, "load=u1-16x16-beta6", f"dynamics.latvolume={volume}", "steps.therm=0"]
        return (
            get_experiment(settings).evaluate(nchains=chains, eval_steps=50)["dQint"] ** 2
        ).mean()

    assert squared_jumps("64x64", 16) > squared_jumps("16x16", 64) / 2


@pytest.mark.slow
def test_the_shipped_su3_sampler_is_exact():
    settings = ["experiment=su3", "load=su3-4x4x4x4-beta6", "flow.time=0", "steps.therm=60"]
    experiment = get_experiment([*PLAIN, *settings])
    history = experiment.evaluate(nchains=8, eval_steps=150)
    distance, error = pull(history["plaqs"], 0.59692)
    assert distance < 4 and error < 0.001 and pull(np.exp(-history["dH"]), 1.0)[0] < 4


def test_shipped_files_are_small_and_a_wrong_name_lists_them():
    files = list(shipped("checkpoints").glob("*.h5"))
    assert len(files) == 9 and all(file.stat().st_size < 10**6 for file in files)
    with pytest.raises(ConfigError, match="u1-16x16-beta7"):
        get_experiment(["load=u1-16x16-beta8"])
