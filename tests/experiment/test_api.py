import json
import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

from l2hmc.configs import as_config
from l2hmc.errors import ConfigError
from l2hmc.lattice import measure
from l2hmc.report import read_run
from l2hmc.storage.checkpoint import read_checkpoint
from support import DENSE, histories, phase_point

PER_CHAIN = {
    "plaqs",
    "intQ",
    "sinQ",
    "p4x4",
    "dQint",
    "dQsin",
    "acc",
    "acc_mask",
    "sumlogdet",
    "dH",
}


def test_run_folder(make, framework):
    experiment = make(
        f"framework={framework}", "outdir=run", "seed=null", "steps.extend_last_era=2"
    )
    assert not Path("run").exists()
    train = experiment.train()
    returned = {"train": train} | {job: experiment.evaluate(job) for job in ("eval", "hmc")}
    for stage, stored in histories("run").items():
        xr.testing.assert_identical(stored, returned[stage])
        assert all(stored[name].attrs["long_name"] for name in stored)
        assert all(stored[name].dims == ("chain", "draw") for name in PER_CHAIN)
    assert all(train[name].dims == ("draw",) for name in ("loss", "loss_charge", "beta", "lr"))
    assert train["beta"].values.tolist() == [1] * 3 + [2] * 6
    assert train["era"].values.tolist() == [0] * 3 + [1] * 6
    assert train["epoch"].values.tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 5]
    hmc = returned["hmc"]
    assert dict(hmc.sizes) == {"chain": 6, "draw": 8}
    assert np.array_equal(hmc["dQint"][:, 1:], abs(np.diff(hmc["intQ"])))

    assert as_config(yaml.safe_load(Path("run/config.yaml").read_text())) == experiment.config
    assert isinstance(experiment.config.seed, int)
    summary = json.loads(Path("run/summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["format"] == 2 and summary["train_seconds"] > 0
    assert set(summary["verdict"]["gain"]) >= {"per_second", "per_force_eval", "per_trajectory"}
    assert not {"gain", "winding", "break_even_samples"} & summary.keys()
    assert summary["samplers"]["hmc"]["acceptance"] == pytest.approx(hmc["acc"].mean())
    assert [sampler["force_evals"] for sampler in summary["samplers"].values()] == [5, 4]
    assert "train 9/9" in Path("run/run.log").read_text()


@pytest.mark.parametrize(
    ("overrides", "stages"),
    [
        (["steps.nera=0"], ["hmc"]),
        (["steps.test=0"], ["train"]),
        (["steps.nera=0", "steps.test=0"], []),
        (
            [
                "nchains=1",
                "dynamics.nchains=1",
                "dynamics.nleapfrog=1",
                "steps.nera=1",
                "steps.test=1",
            ],
            ["eval", "hmc", "train"],
        ),
    ],
)
@pytest.mark.plots
def test_which_stages_run(make, overrides, stages):
    summary = make("outdir=run", *overrides).run()
    assert list(histories("run")) == stages
    assert not (summary["verdict"] and summary["verdict"]["gain"]["per_second"])
    moves = any(not sampler["frozen"] for sampler in summary["samplers"].values())
    figures = 4 * ("hmc" in stages) + 2 * moves + ("train" in stages)
    assert len(list(Path("run/plots").glob("*.png"))) == figures


def test_a_cold_start_without_thermalisation_is_flagged(make):
    summary = make(
        "steps.nera=0", "start=cold", "steps.therm=0", "steps.test=200", "nchains=32"
    ).run()
    assert any("unthermalised" in warning for warning in summary["warnings"])


def test_evaluating_with_arguments_leaves_the_folder_alone(make):
    experiment = make("outdir=run", "dynamics.eps=1e-9", "annealing_schedule.betas=[1,2]")
    history = experiment.evaluate("hmc", beta=0.5, nchains=3, eval_steps=4)
    assert dict(history.sizes) == {"chain": 3, "draw": 4} and history.attrs["beta"] == 0.5
    assert not history.equals(experiment.evaluate("hmc", beta=0.5, nchains=3, eval_steps=4))
    x = phase_point(2)[0]
    np.testing.assert_allclose(experiment.evaluate(x=x)["plaqs"][:, 0], measure(x).plaqs, atol=1e-6)
    assert not Path("run").exists()


def test_steps_by_hand(make, framework):
    trainer, x = make(f"framework={framework}").trainer, phase_point()[0]
    for step in (trainer.train_step, trainer.eval_step, lambda s: trainer.hmc_step(s, 0.1, 4)):
        moved, metrics = step((x, 2))
        assert set(metrics) >= PER_CHAIN
        np.testing.assert_allclose(metrics["plaqs"], measure(moved).plaqs)
        assert not np.array_equal(moved, step((x, 2))[0])


def test_a_run_without_the_learned_sampler_builds_no_network(make):
    plain = make(DENSE, "steps.nera=0", "outdir=plain")
    plain.run()
    assert not read_checkpoint(Path("plain/checkpoint.h5")).has_weights
    x, v = phase_point()
    np.testing.assert_equal(make("load=plain", "seed=5").propose(x, v, 2), plain.propose(x, v, 2))


def test_results_and_experiments_print_as_one_short_line(make):
    experiment = make("outdir=run", "steps.nera=0")
    experiment.run()
    for thing in (experiment, experiment.trainer, read_run("run"), make("stages=[{},{}]")):
        assert re.fullmatch(r"<(Experiment|Trainer|Run) .{10,250}>", repr(thing))
    assert "hmc 8" in repr(read_run("run"))


def test_bad_arguments_are_named(make):
    experiment, (x, v) = make(), phase_point()
    for call, said in [
        (lambda: experiment.evaluate("test"), "'eval' or 'hmc'"),
        (lambda: experiment.evaluate(beta=np.nan), "finite"),
        (lambda: experiment.evaluate(x=x, nchains=9), "only 3 chains"),
        (lambda: experiment.propose(x[0], v, 1), r"x is .*\[chain, 2, 4, 6\]"),
        (lambda: experiment.propose(x, v[:2], 1), "3 chains, and v 2"),
        (lambda: experiment.trainer.hmc_step((x, 1), -0.1, 3), "-0.1"),
    ]:
        with pytest.raises(ConfigError, match=said):
            call()


def test_load_brings_the_weights_and_their_architecture(make):
    trained = make(DENSE, "network.units=[5]", "network.use_batch_norm=true", "outdir=first")
    trained.train()
    assert np.any(trained.simulation.trained.arrays()["buffers/vnet.norm.mean"])
    x, v = phase_point()
    for source in ("first", "first/checkpoint.h5"):
        loaded = make(f"load={source}", "seed=9", "steps.nera=0", "dynamics.nleapfrog=7")
        np.testing.assert_equal(loaded.propose(x, v, 2), trained.propose(x, v, 2))
    assert list(loaded.run()["samplers"]) == ["eval", "hmc"]
    with pytest.raises(ConfigError, match=r"needs dynamics.latvolume=\[4,6\]"):
        make("load=first", "dynamics.latvolume=[8,8]")
    with pytest.raises(ConfigError, match="no such checkpoint"):
        make("load=nowhere")


def test_equivariant_weights_load_at_another_volume(make):
    small = make("outdir=small", spread=0.2)
    small.train()
    tile = lambda a: np.tile(a, (1, 1, 2, 2))  # noqa: E731
    x, v = phase_point()
    large = make("load=small", "dynamics.latvolume=[8,12]").propose(tile(x), tile(v), 2)
    np.testing.assert_allclose(large[0], tile(small.propose(x, v, 2)[0]), atol=1e-12)
