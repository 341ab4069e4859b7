"""Stages, presets, profiling and planning."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from l2hmc.cli import plan
from l2hmc.configs import get_config
from l2hmc.configs.compose.words import read_overrides
from l2hmc.errors import ConfigError
from l2hmc.observables.measurer import Measurer
from l2hmc.preflight.plan import budget_lines, prediction_lines
from l2hmc.runs.sampling import Sampling
from l2hmc.storage.checkpoint import read_checkpoint
from support import DENSE, SMALL, SU3, code_blocks, run_command


@pytest.mark.slow
def test_stages_pass_on_their_weights_and_resume(make):
    Path("stages.yaml").write_text(code_blocks("training.md", "yaml")[-1])
    settings = [
        "outdir=run",
        "seed=null",
        "steps.test=2",
        *read_overrides(Path("stages.yaml")),
    ]
    summary = make(*settings).run()
    assert list(summary["stages"]) == ["01-small", "02-refine", "03-b5", "04-b6", "05-b7"]
    assert [stage["beta"] for stage in summary["stages"].values()] == [2, 6, 5, 6, 7]
    small, refined, last = (
        read_checkpoint(Path("run", s, "checkpoint.h5")) for s in ("01-small", "02-refine", "05-b7")
    )
    assert small.arrays["chains/train"].shape[2:] == (8, 8) and refined.arrays[
        "chains/train"
    ].shape[2:] == (4, 6)
    np.testing.assert_equal(last.group("params"), refined.group("params"))
    assert not np.array_equal(small.arrays["params/log_xeps"], refined.arrays["params/log_xeps"])
    assert make(*settings).run() == summary == json.loads(Path("run/summary.json").read_text())
    with pytest.raises(ConfigError, match="cannot resume"):
        make(*settings, "steps.nera=3")


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        ("[{},{name:b,steps:{nera:-1}}]", "in stage 2(.|\n)*steps.nera=-1"),
        ("[{network:{units:[3]}}]", "not network.units"),
        ("[{},{dynamics:{latvolume:[8,8]}}]", "only network=equivariant"),
    ],
)
def test_a_bad_stage_is_refused_before_the_first_runs(make, stages, said):
    with pytest.raises(ConfigError, match=said):
        make(DENSE, f"stages={stages}")


def test_profile_writes_a_trace_and_changes_no_number(make, framework, capsys):
    settings = [f"framework={framework}", "kernels=false"]
    plain = make(*settings).evaluate("hmc")
    assert make(*settings, "profile=true", "outdir=run").evaluate("hmc").equals(plain)
    assert any(path.stat().st_size > 1000 for path in Path("run/profile/hmc").rglob("*.*"))
    assert len(re.findall(r"\d%  \w", capsys.readouterr().out)) == 8


def test_a_budget_is_balanced_in_whole_numbers():
    config = get_config(["steps.nepoch=100", "dynamics.nchains=6", "gradient_accumulation_steps=2"])
    short, over = ("\n".join(budget_lines(config, budget)) for budget in (600, 250))
    for text in ("batch: 12", "steps: 400", "falls short of the budget of 600 by 200"):
        assert text in short
    for text in ("nera=5 (+2)", "nepoch=150 (+50)", "nchains=9 (+3)", "accumulation_steps=3 (+1)"):
        assert text in short
    assert "overruns" in over and over.count("no whole number") == 4
    assert "meets" in list(budget_lines(config, 400))[-1]


def test_plan_predicts_the_trajectories_for_an_error(make, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    monkeypatch.setattr("l2hmc.preflight.plan._TRIAL_SECONDS", 100)
    plan.main(
        [
            *(word for word in SMALL if not word.startswith(("steps.test", "nchains"))),
            "steps.test=200",
            "target_error=0.01",
            "budget=6",
        ]
    )
    said = capsys.readouterr().out
    assert "meets the budget" in said and re.search(r"predicted: \d+ s and \d\.\d+ GB", said)
    assert not list(Path().iterdir()) and "within 30%" in said
    needed = re.search(r"hmc: .*steps\.test of about (\d+)", said)[1]
    hmc = make("steps.nera=0", "nchains=128", f"steps.test={needed}").run()["samplers"]["hmc"]
    assert hmc["Q2"]["error"] == pytest.approx(0.01, rel=0.35)


def test_plan_adds_up_each_part_of_a_run_on_a_counting_clock(make, monkeypatch):
    """A step takes 1 s and a flow 4 s. Thermalisation has no flows, and the turns count too."""
    clock, step, measure = [0.0], Sampling.step, Measurer.measure

    def ticking(function, seconds):
        def tick(*arguments):
            clock[0] += seconds(*arguments)
            return function(*arguments)

        return tick

    monkeypatch.setattr(Sampling, "step", ticking(step, lambda *_: 1))
    monkeypatch.setattr(Measurer, "measure", ticking(measure, lambda _, x, flow=True: 4 * flow))
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    settings = [*SU3, "nchains=1", "samplers=[hmc,heatbath]", "steps.therm=200", "steps.test=100"]
    settings += ["heatbath.overrelax=0", "heatbath.updates=1", "flow.every=2"]
    make(*settings).run()
    real, lines = clock[0], prediction_lines(make(*settings).samplers, 1, 0.01, 0.0)
    assert int(re.search(r"predicted: (\d+)", " ".join(lines))[1]) == pytest.approx(real, rel=0.06)


def test_plan_says_when_it_is_rough(make, monkeypatch):
    monkeypatch.setattr("l2hmc.preflight.plan._TRIAL_SECONDS", 0.01)
    *_, last = prediction_lines(make("steps.adaptive=true").samplers, 1, 0.01, 0.0)
    assert "rough" in last and "steps.test" in last
    sweeping = make("samplers=[heatbath]", "heatbath.overrelax=1")
    *_, last = prediction_lines(sweeping.samplers, 1, 0.01, 0.0)
    assert "off by 50%" in last and "heatbath.updates" in last


@pytest.mark.slow
def test_optuna_maximises_the_samples_a_second():
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper", reason="the optuna extra is missing")
    Path("mine/experiment").mkdir(parents=True)
    preset = "# @package _global_\r\nnchains: 32\r\nlearning_rate:\r\n  clip_norm: 5e-1\r\n"
    Path("mine/experiment/saved.yaml").write_text(preset, encoding="utf-8-sig")
    swept = ("dynamics.eps=", "dynamics.nleapfrog", "steps.test", "nchains")
    fixed = [word for word in SMALL if not word.startswith(swept)]
    done = run_command(
        *("-m", "--config-dir", "mine", "experiment=saved", "sweep=optuna", *fixed),
        *("steps.test=300", "hydra.sweeper.n_trials=2", "outdir=search"),
    )
    assert done.returncode == 0, done.stderr
    samplers = [
        json.loads(p.read_text())["samplers"]["eval"] for p in Path("search").glob("*/summary.json")
    ]
    best = re.search(r"best_value: (.*)", Path("search/optimization_results.yaml").read_text())[1]
    assert [sampler["chains"] for sampler in samplers] == [32, 32]
    assert float(best) == max(sampler["ess_Q_per_second"]["mean"] for sampler in samplers)


@pytest.mark.parametrize("preset", ["mode=debug", "experiment=papers"])
def test_presets_run(make, preset):
    experiment = make(preset)
    assert experiment.run()["samplers"]["eval"]["acceptance"] > 0
    assert (experiment.config.network.kind == "dense") == (preset == "experiment=papers")
