"""The names of l2hmc.configs, used as docs/migrating.md says."""

import dataclasses
import json
import socket
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

from l2hmc import configs as c
from l2hmc.errors import ConfigError
from l2hmc.lattice import measure
from support import code_blocks, phase_point


def by_hand(framework="pytorch", **changes):
    return c.ExperimentConfig(
        c.wandbConfig(c.wandbSetup()),
        c.Steps(2, 2, 3),
        framework,
        c.LossConfig(use_mixed_loss=True, charge_weight=0.01),
        c.NetworkConfig([4], "tanh", 0.0, False),
        c.ConvolutionConfig(),
        c.NetWeights({"s": 0, "t": 1, "q": 1}, c.NetWeight(1, 1, 0.5)),
        c.DynamicsConfig(3, "U1", [4, 6], 1, eps_hmc=0.2),
        c.LearningRateConfig(1e-3),
        c.AnnealingSchedule(1.0, 2.0),
        **{"compile": False, "seed": 1, "hmc": {"nleapfrog": 2, "integrator": "omf2"}} | changes,
    )


def test_a_config_built_by_hand_runs_in_either_twin(framework, caplog):
    twin = import_module(f"l2hmc.experiment.{framework}.experiment").Experiment
    experiment = twin(by_hand(), skip="p4x4")
    assert (experiment.config.framework, experiment.config.network.kind) == (framework, "dense")
    assert ("no effect" in caplog.text) == (framework != "pytorch")
    assert experiment.train()["beta"].values.tolist() == [1, 1, 2, 2]
    history = experiment.evaluate(job_type="eval", eval_steps=2, x=phase_point()[0])
    assert dict(history.sizes) == {"chain": 3, "draw": 2} and "p4x4" not in history
    with pytest.raises(ConfigError, match="before building"):
        experiment.config.annealing_schedule.update(beta_final=3)


def test_it_is_the_config_of_the_same_keys():
    words = c.dict_to_list_of_overrides(by_hand().to_dict())
    assert c.get_config(words) == by_hand() and isinstance(c.get_config(), c.ExperimentConfig)
    assert isinstance(c.get_config().dynamics, c.DynamicsConfig)
    assert c.ExperimentConfig() == c.get_config()
    with pytest.raises(ConfigError, match=r"dynamics.nchains=0"):
        c.DynamicsConfig(0)
    with pytest.raises(ConfigError, match=r"did you mean steps\.nepoch"):
        c.Steps(nepochs=3)
    with pytest.raises(TypeError, match="once"):
        c.Steps(1, nera=2)


def test_only_the_arguments_of_a_group_count_as_given(warned):
    idle = c.ExperimentConfig(steps=c.Steps(0), loss=c.LossConfig(aux_weight=0), conv=None)
    assert warned(config=idle).startswith("loss.aux_weight=0.0 has no effect")
    assert not warned(config=c.ExperimentConfig(steps=c.Steps(0), loss=c.get_config().loss))


def test_hydra_builds_it(warned):
    with initialize_config_dir(str(c.CONF_DIR), version_base="1.3"):
        stored = instantiate(compose("experiment_config", ["steps.nera=1", "beta=3"]))
        tree = compose("config", ["steps.nera=1", "beta=3"])
    assert stored == c.get_config(["steps.nera=1", "beta=3"])
    assert c.get_experiment(tree).config.beta == 3
    tree.network.units = [5]
    assert "network.units=[5] has no effect" in warned(config=tree)
    named = {"dynamics": {"_target_": "l2hmc.configs.DynamicsConfig", "nchains": 5}}
    assert c.dict_to_list_of_overrides(named) == ["dynamics.nchains=5"]


@dataclasses.dataclass
class Mine(c.BaseConfig):
    size: int
    label: str = "1e3"


OBJECTS = [
    lambda: by_hand(name="1e3 ${x}\N{NO-BREAK SPACE}\N{SNAKE}", ds_config={"a": {"b": 1e-8}}),
    lambda: c.DynamicsConfig(2, "su3", [4, 2, 2, 2]),
    lambda: c.Steps(2, 100, 5),
    lambda: c.AnnealingSchedule(betas=[1, 2]),
    lambda: c.NetWeights(x={"s": 0}),
    lambda: c.NetWeight(0, 1, 2),
    lambda: c.NetworkConfig(),
    lambda: c.ConvolutionConfig([3]),
    lambda: c.LossConfig(True),
    lambda: c.LearningRateConfig(1e-5),
    lambda: c.wandbConfig(c.wandbSetup("1e3", tags=["007"], settings={"console": "off"})),
    lambda: c.InputSpec((3, 2, 4, 4)),
    lambda: c.OptimizerConfig("Adam", {"lr": 1e-8}),
    c.EnvConfig,
    c.FlopsProfiler,
    lambda: Mine(3),
]


@pytest.mark.parametrize("build", OBJECTS)
def test_every_config_is_saved_and_read_back(build):
    config = build()
    assert config.asdict() == config.get_config() == config.to_dict()
    assert json.loads(config.to_json()).keys() == config.to_dict().keys()
    assert all(config[key] == getattr(config, key) for key in config.to_dict())
    assert config.get("nothing", 3) == 3
    Path(config.to_str()).mkdir(parents=True)
    for name in ("saved.json", "saved.yaml"):
        config.to_file(name)
        assert type(config).from_file(name) == config


def test_from_file_also_fills_an_object():
    c.Steps(7, 40, 1).to_file("steps")
    steps = c.Steps(1, 1, 1)
    steps.from_file("steps")
    assert steps == c.Steps(7, 40, 1)
    c.DiffusionConfig(np.sum, 2, np.zeros(2), 1.0, sigma=0.5).to_file("diffusion.json")
    loaded = c.DiffusionConfig(np.mean, 1, 0, 1).from_file("diffusion.json")
    assert (loaded.dim, loaded.sigma, loaded.log_likelihood_fn) == (2, 0.5, np.mean)
    for kind in (c.LossConfig, Mine):
        with pytest.raises(ConfigError, match="nera"):
            kind.from_file("steps")
    with pytest.raises(ConfigError, match="cannot read"):
        c.Steps.from_file("nowhere")


def test_shapes_are_those_of_the_arrays():
    u1, su3 = c.DynamicsConfig(3, "U1", [4, 6]), c.DynamicsConfig(2, "SU3", [2, 3, 4, 5])
    assert (u1.dim, u1.nt, u1.nx, u1.xdim) == (2, 4, 6, 48)
    assert u1.xshape == u1.vshape == phase_point()[0].shape
    assert (su3.dim, su3.ny, su3.nz, su3.xdim) == (4, 4, 5, 4 * 120 * 9)
    assert (su3.xshape, su3.vshape) == ((2, 4, 2, 3, 4, 5, 3, 3), (2, 4, 2, 3, 4, 5, 8))
    for dynamics in (u1, su3, c.DynamicsConfig(1, "U1", [3, 3])):
        spec = c.InputSpec(dynamics.xshape)
        assert (spec.xdim, spec.vshape) == (dynamics.xdim, dynamics.vshape)
        assert spec.vdim == np.prod(dynamics.vshape[1:])


def test_steps_and_convolutions_fill_what_is_left_out():
    steps = c.Steps(nera=3, nepoch=100, test=1, log=None)
    assert (steps.total, steps.training, steps.log, steps.print) == (300, 300, 5, 5)
    assert (steps.update(nera=5).total, steps.nera, c.Steps(1, 7, 1).log) == (500, 3, 1)
    conv = c.ConvolutionConfig(filters=[4, 8])
    assert conv.sizes == conv.pool == (2, 2) and c.NetworkConfig().kind == "equivariant"


def test_a_schedule_lays_out_the_betas_that_training_uses():
    assert c.AnnealingSchedule(2.5).beta_final == 2.5
    schedule = c.AnnealingSchedule(1, 4)
    assert schedule.setup(4, 10) == {"0": 1, "1": 2, "2": 3, "3": 4}
    assert schedule.betas == (1, 2, 3, 4) and schedule.setup(nera=3)["1"] == 2.5
    schedule.update(beta_final=5)
    assert schedule.betas == (1, 3, 5)
    config = c.ExperimentConfig(steps=c.Steps(5), annealing_schedule=schedule)
    assert list(config.annealing_schedule.setup().values()) == [1, 2, 3, 4, 5]
    with pytest.raises(ConfigError, match="the 2 eras of betas"):
        c.AnnealingSchedule(betas=[1, 2]).setup(3)


def test_the_annealer_repeats_a_dynamic_run(make):
    experiment = make("annealing_schedule.dynamic=true", "steps.nera=9", "steps.nepoch=3")
    history = experiment.train()
    betas, losses = (history[name].values.reshape(9, 3) for name in ("beta", "loss"))
    annealer = c.Annealear(experiment.config.annealing_schedule, 1)
    for era in range(8):
        annealer.start_epoch(era, betas[era, 0])
        for loss in losses[era]:
            annealer.update(loss)
        assert annealer.end_epoch(losses[era] if era % 2 else None) == betas[era + 1, 0]
    assert len(set(np.sign(np.diff(betas[:, 0])))) > 1
    strict = c.Annealear(experiment.config.annealing_schedule, 0, min_delta=1)
    strict.start_epoch(0, 1.5)
    assert [strict.end_epoch(era) for era in ([3, 1], [3, 2.5])] == [1.625, 1.5]


def test_the_environment_is_read_without_a_name_server(monkeypatch):
    for name in ("gethostbyname", "gethostbyaddr", "getfqdn", "getaddrinfo"):
        monkeypatch.delattr(socket, name)
    for name, value in {"WORLD_SIZE": 4, "RANK": 3, "LOCAL_RANK": 1, "PBS_NODEFILE": "n"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("API_TOKEN", "hunter2")
    config = by_hand(gradient_accumulation_steps=2)
    assert (config.rank(), config.env.local_rank, config.env.nodefile) == (3, 1, "n")
    assert (config.micro_batch_size, config.global_batch_size, config.xdim) == (3, 24, 48)
    assert "hunter2" not in config.env.to_json() + config.to_json()


def test_records_and_helpers(make):
    experiment, state = make(), c.State(*phase_point(), 2.0)
    proposed = c.State(*experiment.propose(*state)[:2], state.beta)
    states = c.MonteCarloStates(state, proposed, proposed)
    x, row = experiment.trainer.hmc_step(states.out, 0.1, 2)
    metrics = measure(x)
    assert isinstance(metrics, c.LatticeMetrics) and isinstance(metrics.charges, c.Charges)
    for name in ("plaqs", "sinQ", "intQ", "p4x4"):
        np.testing.assert_allclose(metrics.asdict()[name], row[name])
    assert c.flatten_dict({"a": {"b": 1, "c": {"d": 2}}}) == {"a/b": 1, "a/c/d": 2}
    assert c.list_to_str([16, 16]) == "16-16"
    assert (
        c.get_jobdir(by_hand(outdir="run"), "eval") == Path("run/eval")
        and Path("run/eval").is_dir()
    )
    folders = {by_hand(framework).get_checkpoint_dir() for framework in ("pt", "tf")}
    assert len(folders) == 2 and all(
        c.CHECKPOINTS_DIR in f.parents and not f.exists() for f in folders
    )
    for words in (c.FP16_SYNONYMS, c.BF16_SYNONYMS, c.FP32_SYNONYMS, c.FP64_SYNONYMS):
        for word in words:
            assert c.PT_DTYPES[word] == getattr(torch, c.ExperimentConfig(precision=word).precision)
    assert {by_hand(word).framework for word in c.SYNONYMS["tensorflow"]} == {"tensorflow"}


def test_the_script_of_the_manual_runs(caplog):
    found = {}
    exec(code_blocks("migrating.md", "python")[0], found)
    assert found["history"].sizes["draw"] == 10 and "no effect" not in caplog.text
