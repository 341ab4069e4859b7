"""Users' own networks, loss terms and callbacks, as docs/extending.md shows them."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.errors import ConfigError
from l2hmc.storage.checkpoint import read_checkpoint
from support import documented, histories, phase_point

pytestmark = pytest.mark.usefixtures("examples")

EXTRA = """
class Broken(Linear):
    def apply(self, ops, params, features, vector):
        return 1 / 0


class Holding(Linear):
    def __init__(self):
        self.layer = torch.nn.Linear(2, 2)


class Regularised(Perceptron):
    def __init__(self, size):
        super().__init__(size)
        self.heads = torch.nn.Sequential(torch.nn.BatchNorm1d(16), torch.nn.Dropout(), self.heads)


class Headless(Perceptron):
    def forward(self, features, vector):
        return vector
"""
BRIEF = ["dynamics.nleapfrog=1", "steps.test=2"]


def test_the_documented_extensions_take_effect(make, framework, capsys):
    settings = documented("mine.Linear", "mine.Acceptance", "mine.CountJumps")
    assert [word.split("=")[0] for word in settings] == [
        "network.custom",
        "loss.terms",
        "callbacks",
    ]
    make(f"framework={framework}", *settings, *BRIEF, "outdir=run").run()
    assert re.search(r"hmc: \d+ jumps", capsys.readouterr().out)
    train = histories("run")["train"]
    assert (train["loss_term0"] < 0).all() and train["sumlogdet"].any()
    assert read_checkpoint(Path("run/checkpoint.h5")).group("params")["vnet.s"].any()
    with pytest.raises(ConfigError, match=r"needs network\.custom"):
        make("load=run")


@pytest.mark.slow
def test_a_native_module_is_trained_checkpointed_and_resumed(make, framework):
    settings = documented("mine.Perceptron" if framework == "pytorch" else "mine_keras")
    settings += [*BRIEF, "annealing_schedule.beta_init=2", "learning_rate.schedule=constant"]
    settings += ["steps.nepoch=1", "dynamics.use_split_xnets=false"]
    whole = make(*settings, "outdir=whole")
    before = whole.simulation.trained.snapshot()
    history, after = whole.train(), read_checkpoint(Path("whole/checkpoint.h5")).arrays
    weights = [name for name in before if re.match("params/.net", name)]
    assert len(weights) == 2 * 4 and all((before[n] != after[n]).any() for n in weights)
    assert len({before[name].tobytes() for name in weights if before[name].any()}) >= 4

    make(*settings, "outdir=parts", "steps.nera=1").train()
    xr.testing.assert_identical(make(*settings, "outdir=parts").train(), history)
    x, v = phase_point()
    loaded = make(*settings, "load=whole", "seed=2", f"compile={framework == 'tensorflow'}")
    np.testing.assert_allclose(loaded.propose(x, v, 2)[0], whole.propose(x, v, 2)[0], atol=1e-12)
    assert np.isfinite(loaded.trainer.train_step((x, 2))[1]["grad_norm"])


def test_dropout_and_batch_norm_in_a_module_keep_the_map_invertible(make):
    experiment, (x, v) = make("network.custom={_target_:mine.Regularised}"), phase_point()
    back = experiment.propose(*experiment.propose(x, v, 2)[:2], 2, forward=False)
    np.testing.assert_allclose(back[:2], (x, v), atol=1e-10)
    assert "buffers/vnet.heads.0.running_var" in experiment.simulation.trained.snapshot()


def test_weights_that_cannot_be_trained_draw_a_warning(make, caplog):
    make("network.custom={_target_:mine.Holding}")
    assert caplog.text.count("only the arrays that init returns are trained") == 1


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ("callbacks=[{_target_:mine.Nothing}]", "_target_: mine.Nothing"),
        ("loss.terms=[{_target_:mine.Acceptance,wieght:1}]", "unexpected keyword(.|\n)*wieght: 1"),
        ("network.custom={_target_:mine.Broken}", "ZeroDivisionError(.|\n)*_target_: mine.Broken"),
        ("network.custom={_target_:mine.Headless}", r"dict of s, t and q, each \[chain, 48\]"),
        ("network.custom={_target_:mine.Defects}", "init and apply, or be a torch.nn.Module"),
    ],
)
def test_a_failure_shows_its_block(make, block, said):
    with pytest.raises(ConfigError, match=said):
        make(block).train()


def test_a_module_of_the_other_framework_is_refused(make, framework):
    other = "mine_keras" if framework == "pytorch" else "mine"
    pytest.importorskip("keras", reason="the tensorflow extra is not installed")
    with pytest.raises(ConfigError, match=f"needs framework=(?!{framework})"):
        make(f"framework={framework}", f"network.custom={{_target_:{other}.Perceptron}}")
