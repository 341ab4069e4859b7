"""Going on with a run, and the calls with which scripts steer one."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.configs import get_config, get_experiment
from l2hmc.errors import ConfigError
from l2hmc.lattice import measure
from l2hmc.observables.measurer import Measurer
from l2hmc.report import read_run
from l2hmc.storage.checkpoint import read_checkpoint
from support import (
    BIAS,
    SMALL,
    SU3,
    after_calls,
    assert_same_histories,
    histories,
    phase_point,
    quick_config,
)

EXTRA = """
class FirstLink:
    def __call__(self, x):
        return {"first_link": x[:, 0, 0, 0]}
"""


def go_on(*changes):
    return get_experiment(quick_config("outdir=run", *changes))


@pytest.mark.slow
def test_the_outdir_and_a_change_are_the_whole_command(make, command, capsys):
    make("outdir=made", "steps.test=3", r"name=\${x}", "seed=null", "restore=false").run()
    Path("made").rename("beta=2, moved")
    command("outdir=beta=2, moved", "steps.test=8")
    assert "no effect" not in capsys.readouterr().out
    stored = get_config(["outdir=beta=2, moved"])
    assert (stored.name, stored.steps.test) == ("${x}", 8)
    make("outdir=whole", f"seed={stored.seed}").run()
    assert_same_histories("whole", "beta=2, moved")
    for change in ("beta=6", "dynamics.latvolume=[16,16]", "mode=test"):  # defaults and presets too
        with pytest.raises(ConfigError, match="cannot resume"):
            command("outdir=beta=2, moved", change)


@pytest.mark.slow
def test_a_run_with_stages_goes_on_too(make):
    make("outdir=run", "stages=[{name:1},{steps:{nera:0}}]", "steps.test=2").run()
    stages = go_on("steps.test=3").run()["stages"].values()
    assert [stage["samplers"]["eval"]["draws"] for stage in stages] == [3, 3]


def test_the_full_command_mends_a_damaged_config(make):
    make("outdir=run", "steps.nera=0").run()
    Path("run/config.yaml").write_text("steps: [")
    make("outdir=run", "steps.nera=0").run()
    assert go_on().config.dynamics.latvolume == (4, 6)


@pytest.mark.slow
def test_samplers_are_added_with_settings_of_their_own():
    first = ["dynamics.latvolume=[8,8]", "steps.test=3", "steps.therm=0", "steps.nera=0"]
    go_on(*first, "samplers=[heatbath]", "heatbath.overrelax=1", "compile=false", "nchains=2").run()
    before = histories("run")["heatbath"]
    fixed = ["hmc.integrator=omf2", "hmc.nleapfrog=2", "dynamics.eps_hmc=0.1"]
    assert go_on("samplers=[hmc]", *fixed).run()["samplers"]["hmc"]["force_evals"] == 5
    assert go_on("samplers=[eval]", "steps.nera=1").config.patch == 8
    learned = ["network=dense", "steps.nera=1", "steps.nepoch=1", "dynamics.nchains=2"]
    assert set(go_on("samplers=[eval]", *learned).run()["samplers"]) == {"eval", "hmc", "heatbath"}
    xr.testing.assert_identical(histories("run")["heatbath"], before)
    for change in ("hmc.nleapfrog=3", "network.units=[3]"):
        with pytest.raises(ConfigError, match="cannot resume"):
            go_on(change)


@pytest.mark.slow
def test_an_added_observable_is_measured_on_the_same_draws(make, examples):
    make("outdir=run", "hmc.nleapfrog=null", "hmc.tune_seconds=0.05", "save_gauge.every=7").run()
    before = histories("run")
    summary = go_on("observables=[{_target_:mine.FirstLink}]", "steps.test=9").run()
    after = histories("run")
    for name in ("eval", "hmc"):
        xr.testing.assert_identical(after[f"{name}-earlier-1"], before[name])
        xr.testing.assert_equal(after[name].isel(draw=slice(8))[list(before[name])], before[name])
        assert (
            np.isfinite(after[name]["first_link"]).all()
            and "first_link" in summary["samplers"][name]
        )
        assert len(list(Path("run", name, "gauge").iterdir())) == 12
    go_on("steps.test=10", "steps.nera=3").run()  # the training goes on with its own columns
    assert histories("run")["train"].sizes["draw"] == 9 and not Path("run/hmc-earlier-2").exists()
    with pytest.raises(ConfigError, match=r"cannot resume .* observables"):
        go_on("observables=[]")


@pytest.mark.plots
@pytest.mark.slow
def test_keep_and_skip_choose_the_columns(make):
    whole = make().evaluate("hmc")
    config = quick_config("outdir=run", file=SMALL)
    experiment = get_experiment(config, keep=["sinQ", "loss"], skip="plaqs")
    assert set(experiment.train()) == {"sinQ", "loss"}
    xr.testing.assert_identical(experiment.evaluate("hmc"), whole[["sinQ"]])
    assert go_on("steps.test=9").run()["samplers"]["eval"]["plaqs"]
    assert set(histories("run")["eval"]) == {"sinQ", "plaqs", "intQ"}
    assert set(whole) - set(make("skip=[dH,p4x4]").evaluate("hmc")) == {"dH", "p4x4"}
    with pytest.raises(ConfigError, match="both name acc"):
        make("keep=[acc]", "skip=[acc]")


def test_a_short_history_of_su3_has_what_its_figures_need(make):
    make(*BIAS, "keep=Q", "steps.nera=1", "steps.nepoch=1", "steps.test=2", "outdir=run").run()
    assert "p4x4" not in histories("run")["eval"]
    assert read_run("run").summary["samplers"]["eval"]["total_round_trips"] is not None


def test_without_build_networks_hmc_needs_no_weights():
    experiment = get_experiment(quick_config("outdir=run", file=SMALL), build_networks=False)
    experiment.evaluate("hmc")
    assert not read_checkpoint(Path("run/checkpoint.h5")).has_weights
    assert experiment.train().sizes["draw"] == 6


def script(experiment):
    first = experiment.train(nera=2, nepoch=2, beta=1.5)
    second = experiment.train(nepoch=1, beta={"0": 0.5, "1": 3.0}, x=phase_point(6)[0] / 9)
    return first, second


@pytest.mark.slow
def test_train_takes_its_eras_betas_and_links(make, monkeypatch):
    experiment = make("outdir=whole", "dynamics.eps=0.01")
    first, second = script(experiment)
    assert first["beta"].values.tolist() == [1.5] * 4 and second["beta"].values.tolist() == [0.5, 3]
    given = measure(phase_point(6)[0] / 9).plaqs
    np.testing.assert_allclose(second["plaqs"][:, 0], given, atol=0.02)
    assert experiment.train()["step"].values.tolist() == list(range(6))
    assert experiment.run()["train_seconds"] > 0

    for calls in (3, 3):  # a script that was killed is run again
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            after_calls(patch, Measurer, "advance", calls + 1, lambda: 1 / 0)
            script(again := make("outdir=parts", "dynamics.eps=0.01", "checkpoint_seconds=0"))
            again.run()
    again = make("outdir=parts", "dynamics.eps=0.01")
    xr.testing.assert_identical(script(again)[0], first)
    again.run()
    assert_same_histories("whole", "parts")
    assert again.train(nera=1, nepoch=1)["step"].values.tolist() == [6]
    for arguments, said in [({"nera": 0}, "no era"), ({"x": np.zeros((2, 2, 4, 6))}, "2 chains")]:
        with pytest.raises(ConfigError, match=said):
            again.train(**arguments)


def test_the_bias_trains_in_courses_too(make):
    experiment = make(*BIAS, "steps.nera=0")
    experiment.train(nera=1, nepoch=1, beta=1)
    assert experiment.train(nera=1, nepoch=2)["beta"].values.tolist() == [2, 2]


def test_evaluate_takes_the_settings_of_hmc(make, caplog):
    experiment = make("hmc.integrator=null", "outdir=run")
    history = experiment.evaluate(job_type="hmc", eps=0.05, nleapfrog=7)
    found = [history.attrs[key] for key in ("integrator", "eps", "nleapfrog")]
    assert found == ["leapfrog", 0.05, 7] and history["acc"].mean() > 0.98
    assert not Path("run").exists() and experiment.config.hmc.nleapfrog == 3
    experiment.evaluate("eval", eps=0.1, eval_steps=1)
    assert "eps and nleapfrog have no effect" in caplog.text


def test_a_stored_su3_run_keeps_the_defaults_that_it_began_with(make):
    begun = ["loss.rmse_weight=0", "loss.charge_weight=1"]
    make(*SU3, *begun, "outdir=run", "steps.nera=0", "steps.test=0").run()
    assert make(*SU3, "outdir=run").config.loss.charge_weight == 1
