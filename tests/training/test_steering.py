import os
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from l2hmc.build.theory import exact_values
from l2hmc.errors import ConfigError, Interrupted
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.training import loop
from support import DENSE, SHIFT, SU3, SWITCHES, needs_tensorflow, phase_point, pull

GROUPS = "optimizer.groups=[{match:log_*eps,lr_scale:0.1},{match:vnet.*,weight_decay:0.0}]"


def assert_same_weights(first, second):
    found = second.simulation.trained.snapshot()
    for name, value in first.simulation.trained.snapshot().items():
        assert_allclose(found[name], value, rtol=1e-8, atol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    "case",
    [
        [SHIFT, "loss.aux_weight=0.5", "dynamics.merge_directions=false"],
        [*SWITCHES["dense regularised"], "loss.use_mixed_loss=true"],
        [*SU3, "loss.charge=sin"],
        pytest.param([SHIFT, "framework=tensorflow"], marks=needs_tensorflow),
    ],
)
def test_micro_batches_train_as_one_batch_does(make, case):
    shared = [
        "rng=portable",
        "steps.nera=1",
        "steps.nepoch=2",
        "dynamics.nleapfrog=1",
        *case,
    ]
    whole = make(*shared, "dynamics.nchains=32")
    parts = make(*shared, "dynamics.nchains=8", "gradient_accumulation_steps=4")
    xr.testing.assert_allclose(whole.train(), parts.train(), rtol=1e-8, atol=1e-8)
    assert_same_weights(whole, parts)


def test_native_micro_batches_have_their_own_numbers(make):
    history = make("gradient_accumulation_steps=2", "start=cold").train()
    assert len(np.unique(history["dH"][:, 0])) == 12


@needs_tensorflow
@pytest.mark.parametrize("name", [["adam"], ["adamw"], ["sgd"], ["sgd", "optimizer.momentum=0.9"]])
def test_the_frameworks_optimizers_agree(make, name):
    shared = [DENSE, "dynamics.nleapfrog=1", "rng=portable", GROUPS, "optimizer.weight_decay=3"]
    shared += [f"optimizer.name={name[0]}", *name[1:], "optimizer.reference_batch=3"]
    twins = [make(f"framework={twin}", *shared, spread=0.1) for twin in ("pt", "tf")]
    for twin in twins:
        for _ in range(2):
            twin.trainer.train_step((phase_point(6)[0], 2.0))
    assert_same_weights(*twins)


def test_groups_decay_and_batch_scaling_set_each_update(make, framework):
    settings = [
        "optimizer.name=sgd",
        "optimizer.weight_decay=2",
        "optimizer.reference_batch=2",
        GROUPS,
    ]
    model = make(
        f"framework={framework}", DENSE, *settings, "learning_rate.clip_norm=0", spread=0.1
    ).simulation.trained
    before = model.snapshot()
    names = [name.removeprefix("params/") for name in before if name.startswith("params/")]
    model.update({name: 0 * model.weights()[name] + 1 for name in names}, {}, 0.01)
    for name, scale, decay in [
        ("log_xeps", 0.1, 0),
        ("vnet.t.kernel", 1, 0),
        ("xnet0.t.bias", 1, 0),
        ("xnet0.t.kernel", 1, 2),
    ]:
        old = before[f"params/{name}"]
        assert_allclose(
            model.snapshot()[f"params/{name}"], old - 0.01 * 3 * scale * (1 + decay * old)
        )
    with pytest.raises(ConfigError, match=r"match=vnet\.\* gets no parameter"):
        make(GROUPS)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.slow
def test_half_precision_trains_and_stays_exact(make, framework, precision):
    shared = [f"framework={framework}", "start=hot"]
    shared += [
        DENSE,
        "dynamics.nleapfrog=1",
        "dynamics.eps=0.3",
        "network.units=[4]",
        "steps.therm=30",
    ]
    half, single = (make(*shared, f"precision={p}", spread=0.12) for p in (precision, "fp32"))
    x, v = phase_point(6)
    assert 1e-6 < abs(half.propose(x, v, 2)[0] - single.propose(x, v, 2)[0]).max() < 0.05
    norms = [e.trainer.train_step((x, 2.0))[1]["grad_norm"] for e in (half, single)]
    assert norms[0] == pytest.approx(norms[1], rel=0.1)
    history = half.evaluate(nchains=1024, eval_steps=12)
    assert half.simulation.lattice.dtype == "float32" and history["dH"].dtype == np.float64
    assert pull(history["plaqs"], exact_values(half.config, 2.0)["plaqs"])[0] < 4
    assert pull(history["acc"] - 2.0 * (history["dH"] < 0), 0)[0] < 4


def test_an_overflow_skips_the_step_and_halves_the_loss_scale(make, framework):
    trainer = make(f"framework={framework}", "precision=half").trainer
    trainer.simulation.trained.loss_scale = 2.0**40
    metrics = trainer.train_step((phase_point(6)[0], 2.0))[1]
    assert (
        metrics["skipped"],
        trainer.simulation.trained.updates,
        trainer.simulation.trained.loss_scale,
    ) == (1, 0, 2.0**39)


@pytest.mark.parametrize("guarded", [True, False])
def test_training_returns_to_its_best_weights_after_a_collapse(make, monkeypatch, guarded):
    learn = loop.learn

    def derailed(trained, measurer, chains, beta, noise, lr, flow):
        return learn(
            trained, measurer, chains, beta, noise, 5.0 if noise.path[-1] == 3 else lr, flow
        )

    monkeypatch.setattr(loop, "learn", derailed)
    settings = ["steps.nera=1", "steps.nepoch=10", "learning_rate.schedule=constant"]
    threshold = f"optimizer.collapse_acceptance={0.02 * guarded}"
    history = make(*settings, threshold).train()
    assert history["acc"][:, 4].mean() < 0.02
    assert (history["acc"][:, -3:].mean() > 0.5) == guarded == (history["collapses"][-1] == 1)
    assert history["lr"][-1] == 0.008 / (2 if guarded else 1)


@pytest.mark.parametrize(
    "rule", [["optimizer.name=adamw"], ["optimizer.name=sgd", "optimizer.momentum=0.5"]]
)
def test_each_optimizer_goes_on_from_its_checkpoint(make, framework, rule):
    settings = [f"framework={framework}", *rule, "precision=fp16", "dynamics.nleapfrog=1"]
    first, second = (make(*settings) for _ in range(2))
    state, trained = (phase_point(6)[0], 2.0), first.simulation.trained
    first.trainer.train_step(state)
    second.simulation.resume(Checkpoint({}, trained.counters() | {"calls": 1}, trained.arrays()))
    for experiment in (first, second):
        experiment.trainer.train_step(state)
    np.testing.assert_equal(second.simulation.trained.snapshot(), trained.snapshot())


@pytest.mark.slow
def test_every_rule_survives_a_resume(make, monkeypatch):
    settings = [
        "steps.nera=6",
        "steps.nepoch=4",
        "steps.window=1",
        "precision=fp16",
    ]
    settings += ["annealing_schedule.dynamic=true", "annealing_schedule.patience=0"]
    settings += [
        "learning_rate.schedule=plateau",
        "learning_rate.patience=0",
        "dynamics.nleapfrog=1",
    ]
    settings += ["optimizer.name=sgd", "optimizer.momentum=0.5", "gradient_accumulation_steps=2"]
    settings += ["callbacks=[{_target_:l2hmc.callbacks.Csv}]"]
    whole = make(*settings, "outdir=whole").train()
    assert len(set(whole["lr"].values)) > 1 and len(set(whole["beta"].values)) > 1
    changed = np.flatnonzero(np.diff(whole["beta"])) + 1
    assert (whole["lr"][changed] == 0.008).all(), "a new beta resets the plateau"

    learn, crashed = loop.learn, []

    def troubled(trained, measurer, chains, beta, noise, *rest):
        if noise.path[-1] % 5 == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        if noise.path[-1] == 15 and not crashed:  # after rows that no checkpoint counts
            crashed.append(True)
            raise MemoryError
        return learn(trained, measurer, chains, beta, noise, *rest)

    monkeypatch.setattr(loop, "learn", troubled)
    for _ in range(6):
        with pytest.raises((Interrupted, MemoryError)):
            make(*settings, "outdir=parts").train()
    xr.testing.assert_identical(make(*settings, "outdir=parts").train(), whole)
    table = Path("whole/train/history.csv").read_text()
    assert Path("parts/train/history.csv").read_text() == table and len(table.splitlines()) == 25
