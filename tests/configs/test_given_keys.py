"""What a user gives is used, warned of or refused, even where it equals the default."""

import json
from pathlib import Path

import pytest

from l2hmc.cli.settings import composed_config
from l2hmc.configs import get_config
from l2hmc.configs.schema.defaults import presets
from l2hmc.errors import ConfigError
from support import BIAS, SU3, histories, quick_config

BETA_INIT, BETA_FINAL, BETAS = (
    f"annealing_schedule.{name}" for name in ("beta_init", "beta_final", "betas")
)


def test_without_training_the_given_beta_and_chains_are_measured(command, capsys):
    typed = ["experiment=su3", "steps.nera=0", f"{BETA_INIT}=5.7", "dynamics.nchains=1"]
    short = ["steps.test=2", "steps.therm=0", "flow.time=0", "dynamics.latvolume=[2,3,2,4]"]
    short += ["hmc.integrator=omf2", "hmc.nleapfrog=1", "dynamics.eps_hmc=0.1"]
    command(*typed, *short, "outdir=run")
    assert json.loads(Path("run/summary.json").read_text())["beta"] == 5.7
    assert histories("run")["hmc"].sizes["chain"] == 1
    said = capsys.readouterr().out
    assert "beta_init=5.7 is the beta that is measured at" in said and "no effect" not in said
    assert "dynamics.nchains=1 is the number of measured chains" in said
    command(*typed, *short, "outdir=run", "steps.test=3")
    assert histories("run")["hmc"].sizes["draw"] == 3
    assert "no effect" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        (["network=equivariant", "network.units=[4]"], "=[4] has no effect on network=equivariant"),
        (["network.activation_fn=tanh"], "set network=dense"),
        (["conv=default"], "conv.pool=[2,2] have no effect"),
        (["network=dense", "steps.nera=0"], "network.kind=dense has no effect"),
        (["steps.nera=0", "learning_rate.lr_init=0.008"], "lr_init=0.008 has no effect with steps"),
        (["steps.nera=0", "dynamics.nleapfrog=9"], "The keys of HMC are hmc.nleapfrog"),
        (["steps.nera=0", f"{BETA_INIT}=2", "beta=3"], "The run measures at beta=3"),
        (["steps.nera=0", "dynamics.nchains=2", "nchains=3"], "measures nchains=3"),
        (["steps.nera=1", f"{BETA_INIT}=2"], "one era, which trains at beta=6"),
        (["samplers=[hmc]", "steps.nera=3"], "because samplers has no eval"),
        (["learning_rate.patience=9"], "without learning_rate.schedule=plateau"),
        (["optimizer.momentum=0.9"], "without optimizer.name=sgd"),
        (["heatbath.overrelax=2"], "without heatbath in samplers"),
        (["tempering.defect=2"], "without tempering in samplers"),
        (["flow.time=1"], "on dynamics.group=U1"),
        (["save_gauge.format=h5"], "without save_gauge.every"),
        (["ds_config_path=a.json"], "without backend=deepspeed"),
        (["port=1234"], "port=1234 has no effect"),
        (["compression=fp16"], "no effect on one process"),
        (["wandb.setup.project=p"], "without use_wandb=true"),
        (["use_wandb=true", "wandb.setup.sync_tensorboard=true"], "without use_tb=true"),
        (["default_mode=true"], "the preset mode="),
        (["skip=[plaq]"], "skip names plaq, but no history"),
        (["load=u1-16x16-beta6", "dynamics.nleapfrog=7"], "load brings dynamics.nleapfrog=2"),
        (["load=u1-16x16-beta6", "network=dense"], "load brings network.kind=equivariant"),
        (["load=u1-16x16-beta6", "bias.cycles=2"], "without network=bias"),
        ([*SU3, "action=dbw2", "c1=-0.1"], "action=dbw2 has no effect"),
        ([*SU3, "network=dense", "net_weights.x.s=2"], "on dynamics.group=SU3"),
        ([*BIAS, "bias.step_size=0.1"], "without bias.move=hmc"),
        (
            [*BIAS, "learning_rate.lr_init=0.1", "dynamics.eps=0.1"],
            "have no effect on network=bias",
        ),
        (["stages=[{},{steps:{nera:0,nepoch:5}}]"], "in stage 02-stage2, steps.nepoch=5 has no"),
        (["stages=[{nchains:2},{nchains:3}]", "nchains=4"], "nchains=4 has no effect"),
    ],
)
def test_an_idle_key_is_named(warned, typed, said):
    found = warned(*typed)
    assert said in found and len(found.splitlines()) == 1


@pytest.mark.slow
def test_shipped_presets_and_keys_in_use_draw_no_warning(warned):
    cases = [[f"{group}={name}"] for group in ("experiment", "mode") for name in presets()[group]]
    cases += [
        ["experiment=su3", "steps.nera=0", "beta=5.7"],
        ["mode=test", "samplers=[hmc]", "action=wilson", "conv=none"],
        ["network=dense", "conv=default", "network.units=[4]"],
        ["load=u1-16x16-beta6", "steps.nera=0", "dynamics.nleapfrog=2"],
        ["sweep=scaling", "steps.nepoch=400"],
    ]
    assert [case for case in cases if warned(*case)] == []


def test_a_list_of_betas_yields_only_to_what_was_given():
    for preset in ("mode=default", "experiment=su3"):
        config = get_config([preset, f"{BETAS}=[1,2]"])
        assert (config.steps.nera, config.annealing_schedule.beta_init, config.beta) == (2, 1, 2)
    for default in (f"{BETA_FINAL}=6", f"{BETA_INIT}=4", "steps.nera=3"):
        with pytest.raises(ConfigError, match=r"betas=\[1.0,2.0\] needs"):
            get_config([f"{BETAS}=[1,2]", default])


def test_the_command_line_overrides_a_file_whichever_key_holds_beta():
    assert quick_config(f"{BETA_FINAL}=6", file=["beta=5"]).beta == 6
    assert quick_config("beta=5", file=[f"{BETA_FINAL}=6"]).beta == 5
    assert quick_config("beta=3", f"{BETA_INIT}=5").annealing_schedule.beta_init == 5
    with pytest.raises(ConfigError, match="contradicts"):
        quick_config(file=["beta=5", f"{BETA_FINAL}=6"])
    assert get_config(["beta=5", f"name=b${{{BETA_FINAL}}}"]).name == "b5.0"


def test_su3_has_defaults_of_its_own():
    plain = ["dynamics.group=SU3", "dynamics.latvolume=[4,4,4,4]"]
    assert get_config(plain) == get_config(["experiment=su3"])
    # A typed value wins, even the one that is U(1)'s default.
    assert get_config([*plain, "steps.test=4000", "mode=test"]).steps.test == 4000
    assert get_config([*plain, "mode=test"]).nchains == 8
    with pytest.raises(ConfigError, match="dynamic"):  # its one beta leaves nothing to anneal
        quick_config(*SU3, "annealing_schedule.dynamic=true")


def test_the_keys_of_a_users_preset_count_as_given(warned, monkeypatch):
    monkeypatch.setattr("sys.argv", ["l2hmc"])
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/base.yaml").write_text("# @package _global_\nnchains: 128\n")
    Path("own/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [base, _self_]\n"
        "dynamics: {group: SU3, latvolume: [2, 3, 2, 4]}\nnetwork: {dropout_prob: 0.1}\n"
    )
    config = composed_config(["--config-dir", "own", "experiment=mine"])
    assert (config.nchains, config.dynamics.nchains) == (128, 8)
    assert "network.dropout_prob=0.1 has no effect" in warned(config=config)
