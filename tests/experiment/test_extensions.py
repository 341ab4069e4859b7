"""Stages, users' own parts, and the commands that look at a configuration."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from l2hmc.cli import check, plan
from l2hmc.configs import get_config
from l2hmc.configs.compose import read_overrides
from l2hmc.errors import ConfigError
from l2hmc.experiment.planning import budget_lines
from l2hmc.group import u1
from l2hmc.storage.checkpoint import read_checkpoint
from support import DENSE, SMALL, SU3, histories, run_command

DOCS = Path(__file__).parents[2] / "docs"
FAULTY = """

class Centred(Linear):
    def apply(self, ops, params, features, vector):
        return super().apply(ops, params, features, vector - ops.mean(vector, 1)[:, None])


class Noisy(Linear):
    calls = 0

    def apply(self, ops, params, features, vector):
        self.calls += 1
        return super().apply(ops, params, features, vector + self.calls)


class Broken(Linear):
    def apply(self, ops, params, features, vector):
        return 1 / 0
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


@pytest.fixture
def documented(monkeypatch):
    """The overrides of the manual's examples, with their code in the launch folder."""
    Path("mine.py").write_text("\n\n".join(blocks("extending.md", "python")) + FAULTY)
    Path("mine.yaml").write_text("\n".join(blocks("extending.md", "yaml")))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    return read_overrides(Path("mine.yaml"))


def test_the_documented_extensions_take_effect(make, framework, documented, capsys):
    compiled = f"compile={framework == 'tensorflow'}"
    make(f"framework={framework}", compiled, *documented, "outdir=run").run()
    assert re.search(r"hmc: \d+ jumps", capsys.readouterr().out)
    train = histories("run")["train"]
    assert (train["loss_term0"] < 0).all() and train["sumlogdet"].any()
    assert read_checkpoint(Path("run/checkpoint.h5")).group("params")["vnet.s"].any()
    with pytest.raises(ConfigError, match=r"needs network\.custom"):
        make("load=run")


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ("callbacks=[{_target_:mine.Nothing}]", "_target_: mine.Nothing"),
        ("loss.terms=[{_target_:mine.Acceptance,wieght:1}]", "unexpected keyword(.|\n)*wieght: 1"),
        ("network.custom={_target_:mine.Broken}", "ZeroDivisionError(.|\n)*_target_: mine.Broken"),
    ],
)
def test_a_failure_shows_its_block(make, documented, block, said):
    with pytest.raises(ConfigError, match=said):
        make(block).train()


@pytest.mark.parametrize("case", [[], [DENSE], [*SU3, "flow.time=0.2", "dynamics.eps=0.1"]])
def test_check_passes_exact_samplers(framework, case, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    overrides = {word.split("=")[0]: word for word in [*SMALL, "dynamics.nleapfrog=1", *case]}
    check.main([*overrides.values(), f"framework={framework}"])
    assert capsys.readouterr().out.count("ok  ") == 6 and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("network", "fault"), [("Centred", "independent chains"), ("Noisy", "inverse")]
)
def test_check_fails_a_network_that_is_not_exact(documented, network, fault, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    with pytest.raises(SystemExit, match="did not pass"):
        check.main([*SMALL, f"network.custom={{_target_:mine.{network}}}"])
    assert re.search(f"FAILED +{fault}", capsys.readouterr().out)


def test_check_passes_the_default_run_and_fails_a_wrong_jacobian(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    check.main(["threads=1"])
    scale = u1.scale
    monkeypatch.setattr(u1, "scale", lambda *given: (scale(*given)[0], 2 * scale(*given)[1]))
    with pytest.raises(SystemExit):
        check.main([*SMALL, DENSE])
    assert re.search("FAILED +log-Jacobian", capsys.readouterr().out)


def test_stages_pass_on_their_weights_and_resume(make, framework):
    Path("stages.yaml").write_text(blocks("training.md", "yaml")[-1])
    settings = [
        f"framework={framework}",
        "outdir=run",
        "seed=null",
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
    plain = make(f"framework={framework}").evaluate("hmc")
    assert (
        make(f"framework={framework}", "profile=true", "outdir=run").evaluate("hmc").equals(plain)
    )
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
    monkeypatch.setattr("l2hmc.experiment.planning._PILOT_SECONDS", 100)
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
    assert not list(Path().iterdir())
    needed = re.search(r"hmc: .*steps\.test of about (\d+)", said)[1]
    hmc = make("steps.nera=0", "nchains=128", f"steps.test={needed}").run()["samplers"]["hmc"]
    assert hmc["Q2"]["error"] == pytest.approx(0.01, rel=0.35)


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
