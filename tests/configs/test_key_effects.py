"""Every key changes what a run does."""

import logging
import warnings
from functools import cache

import numpy as np
import pytest
import torch

from l2hmc.configs import get_experiment
from l2hmc.configs.validate import defaults
from l2hmc.errors import ConfigError
from l2hmc.experiment.chains import Stepper
from support import DENSE, SHIFT, SMALL

CONVOLVED = (DENSE, "conv=default")
DIFFUSED = ("diffusion.moves=1", "diffusion.fit_steps=0", "dynamics.latvolume=[2,2]")
PLATEAU = ("learning_rate.schedule=plateau", "learning_rate.patience=0", "steps.nepoch=6")
# A changed key, and the settings under which it matters.
CHANGES = {
    "precision=float32": (),
    "seed=2": (),
    "rng=portable": (),
    "start=cold": (),
    "nchains=3": (),
    "steps.nera=3": (),
    "steps.nepoch=2": (),
    "steps.extend_last_era=2": (),
    "steps.therm=3": (),
    "steps.test=5": (),
    "steps.log=2": (),
    "annealing_schedule.beta_init=1.5": (),
    "annealing_schedule.beta_final=3": (),
    "dynamics.latvolume=[4,4]": (),
    "dynamics.nchains=4": (),
    "dynamics.integrator=omf2": (),
    "dynamics.nleapfrog=1": (),
    "dynamics.eps=0.1": (),
    "dynamics.eps_fixed=true": (),
    "dynamics.eps_hmc=0.1": (),
    "dynamics.merge_directions=false": (),
    "dynamics.use_separate_networks=false": (),
    "dynamics.use_split_xnets=false": (DENSE,),
    "dynamics.use_ncp=false": (DENSE,),
    "dynamics.verbose=true": (),
    "hmc.integrator=omf2": (),
    "hmc.nleapfrog=1": (),
    "hmc.jitter=0": (),
    "network.kind=dense": (),
    "network.basis_size=3": (),
    "network.units=[5]": (DENSE,),
    "network.activation_fn=tanh": (DENSE,),
    "network.dropout_prob=0.5": (DENSE,),
    "network.use_batch_norm=true": (DENSE,),
    "conv.filters=[2,2]": CONVOLVED,
    "conv.sizes=[2,2]": CONVOLVED,
    "conv.pool=[1,2]": CONVOLVED,
    **{f"net_weights.{side}.{head}=0.5": (DENSE,) for side in "xv" for head in "stq"},
    "loss.charge=sin": (),
    "loss.charge_weight=0.1": (),
    "loss.plaq_weight=1": (),
    "loss.aim_weight=1": (SHIFT,),
    "network.patch=3": (),
    "net_weights.x.t=0.3": (SHIFT,),
    "winding=2": (),
    "diffusion.moves=2": DIFFUSED,
    "diffusion.nsteps=3": DIFFUSED,
    "diffusion.fit_steps=20": DIFFUSED,
    "loss.rmse_weight=1": (),
    "loss.aux_weight=1": (),
    "loss.dh_weight=2": (),
    "loss.use_mixed_loss=true": (),
    "loss.use_log_loss=false": (),
    "learning_rate.lr_init=0.1": (),
    "learning_rate.warmup=6": (),
    "learning_rate.schedule=linear": (),
    "learning_rate.clip_norm=0.01": (),
    "learning_rate.lr_final=0.004": (),
    "optimizer.name=sgd": (),
    "optimizer.weight_decay=5": (),
    "optimizer.momentum=0.9": ("optimizer.name=sgd",),
    "optimizer.groups=[{match:log_*,lr_scale:0.1}]": (),
    "optimizer.reference_batch=2": (),
    "gradient_accumulation_steps=2": (),
    "annealing_schedule.betas=[1,1.2,2]": ("steps.nera=3",),
    "annealing_schedule.dynamic=true": ("steps.nera=5",),
    "annealing_schedule.patience=0": ("steps.nera=12", "annealing_schedule.dynamic=true"),
    "steps.window=3": PLATEAU,
    "learning_rate.monitor=acc": PLATEAU,
    "learning_rate.mode=max": PLATEAU,
}
# These change no sampled number, and have tests of their own, here or beside their code.
TESTED_ELSEWHERE = {
    *("stages", "callbacks", "network.custom", "loss.terms", "profile"),
    *(f"learning_rate.{key}" for key in ("patience", "cooldown", "factor", "min_delta", "min_lr")),
    *("learning_rate.verbose", "optimizer.collapse_acceptance"),
    *("format", "name", "outdir", "load", "save", "restore", "checkpoint_seconds", "framework"),
    *("compile", "threads", "device", "print_config", "ignore_warnings", "debug_mode", "width"),
    *("use_wandb", "init_wandb", "init_aim", "aim_repo", "use_tb", "tracker_timeout"),
    *(key for key in defaults() if key.startswith("wandb.setup.")),
    *("backend", "ranks", "port", "compression", "ds_config_path"),
    "compare_winding",
    *("steps.print", "hmc.tune_seconds", "dynamics.group"),
    *(
        "c1",
        "kernels",
        "flow.time",
        "flow.step",
        "flow.every",
        "save_gauge.every",
        "save_gauge.format",
    ),
}


def fingerprint(overrides):
    experiment = get_experiment([*SMALL, "save=false", *overrides])
    stages = [experiment.train(), experiment.evaluate("eval"), experiment.evaluate("hmc")]
    return [(list(history), history["dH"].values.tolist()) for history in stages]


baseline = cache(fingerprint)


def test_every_key_is_covered():
    assert {change.split("=")[0] for change in CHANGES} | TESTED_ELSEWHERE == set(defaults())


def test_the_fingerprint_is_repeatable():
    assert fingerprint(()) == baseline(())


@pytest.mark.parametrize("change", CHANGES)
def test_key_changes_the_histories(change):
    assert fingerprint((*CHANGES[change], change)) != baseline(CHANGES[change])


@pytest.mark.plots
def test_keys_of_the_display(make, capsys):
    make("steps.nera=0").run()
    plain = capsys.readouterr().out
    make("steps.nera=0", "print_config=true", "width=40", "steps.print=3", "name=[b]$x_$").run()
    changed = capsys.readouterr().out
    for text in ("latvolume:", "hmc 3/10", "[b]$x_$: U1"):
        assert text in changed and text not in plain
    assert "─" * 41 in plain and "─" * 41 not in changed


def test_a_step_without_a_row_shows_the_latest_one(make, capsys):
    make("steps.log=2", "steps.print=4").train()
    assert "train 4/6 beta=1 loss=" in capsys.readouterr().out


@pytest.mark.parametrize("on", [True, False])
def test_debug_mode_and_ignore_warnings(make, monkeypatch, capsys, on):
    observe = Stepper.observe

    def noisy(*arguments):
        warnings.warn("from a library", stacklevel=1)
        logging.getLogger("l2hmc.test").debug("a detail")
        return observe(*arguments)

    monkeypatch.setattr(Stepper, "observe", noisy)
    with warnings.catch_warnings(record=True, action="always") as caught:
        make(f"ignore_warnings={on}", f"debug_mode={on}").evaluate(eval_steps=1)
    assert any("from a library" in str(warning.message) for warning in caught) != on
    assert ("a detail" in capsys.readouterr().out) == on


def test_threads_and_device(make, framework):
    for count in (2, 1):
        make(f"threads={count}")
        assert torch.get_num_threads() == count
    x = np.zeros((1, 2, 4, 6))
    assert make(f"framework={framework}", "device=CPU").propose(x, x, 1)[0].shape == x.shape
    with pytest.raises(ConfigError, match="device=cuda:99"):
        make(f"framework={framework}", "device=cuda:99")


def test_tune_seconds_is_the_budget_of_the_tuner(make, monkeypatch):
    from l2hmc.experiment import pilot

    budgets, tune = [], pilot.tune
    monkeypatch.setattr(pilot, "tune", lambda *a, **k: budgets.append(a[2]) or tune(*a, **k))
    make("hmc.nleapfrog=null", "hmc.tune_seconds=0.01").evaluate("hmc", eval_steps=1)
    assert budgets == [0.01]
