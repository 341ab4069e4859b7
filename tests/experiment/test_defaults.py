"""Defaults that depend on the theory."""

from pathlib import Path

import pytest

from l2hmc.configs import get_config, get_experiment
from l2hmc.configs.compose.words import read_overrides
from l2hmc.errors import ConfigError
from support import BIAS


def test_settings_as_other_codes_write_them():
    def config(text):
        Path("a.yaml").write_text(text)
        return get_config(read_overrides(Path("a.yaml")))

    assert not config("steps: {nera: 0, nepoch: 0}").trains
    assert config("wandb: {setup: {config: null}}") == config("{}")
    assert config("network: {units: [4]}").network.kind == "dense"
    with pytest.raises(ConfigError, match="leaves the eras empty"):
        config("steps: {nepoch: 0}")


@pytest.mark.slow
def test_the_flow_follows_the_scale():
    def flow_time(beta):
        words = ["experiment=ensemble", "dynamics.latvolume=[8,8,8,8]", f"beta={beta}", "seed=1"]
        return get_experiment(words).config.flow.time

    assert 0.5 < flow_time(5.6) < 1.2 < 1.5 < flow_time(5.8) <= 2


@pytest.mark.slow
def test_the_first_steps_of_training_keep_the_acceptance_on_a_large_lattice():
    words = ["experiment=su3", "dynamics.latvolume=[8,8,8,8]", "dynamics.nchains=2", "seed=1"]
    words += ["steps.nepoch=16", "flow.time=0", "heatbath.thermalise=60", "precision=float32"]
    assert get_experiment(words).train()["acc"][:, 1:].mean() > 0.4


@pytest.mark.slow
def test_tempering_thermalises_until_its_replicas_have_forgotten(make):
    settings = ["samplers=[tempering]", "tempering.ladder=[1,0.6,0.3,0]", "tempering.defect=1"]
    settings += ["tempering.local=2", "tempering.cycles=1", "start=cold", "steps.therm=6"]

    def thermalised(*more):
        experiment = make(*settings, "nchains=2", "dynamics.latvolume=[8,8]", *more)
        frozen = experiment.run()["samplers"]["tempering"]["frozen"]
        notes = experiment.progress.stages["tempering"].notes
        return notes["more_thermalising"], notes["forgot_start"], frozen

    more, forgot, frozen = thermalised("beta=1.5", "steps.test=60")
    assert 0 < more < 54 and forgot and not frozen
    assert thermalised("beta=40") == (54, False, True)


@pytest.mark.parametrize(("beta", "advised"), [(5.4, "not frozen"), (20, "too small")])
@pytest.mark.slow
def test_the_bias_says_early_where_the_heat_bath_is_better(make, capsys, beta, advised):
    settings = [*BIAS, f"beta={beta}", "dynamics.latvolume=[4,4,4,6]", "flow.time=0.4"]
    make(*settings, "steps.nera=1", "steps.nepoch=1", "steps.test=0", "hmc.tune_seconds=2").run()
    said = capsys.readouterr().out
    assert said.index(advised) < said.index("use samplers=[heatbath]") < said.index("train 1/1")
