"""How many draws each sampler gets, and how the samplers are timed."""

import json
from pathlib import Path

import numpy as np
import pytest

from l2hmc.analysis.gains import clock_error
from l2hmc.configs.schema.validate import replace
from l2hmc.errors import Interrupted
from l2hmc.runs.sampling import Sampling
from support import after_calls, assert_same_histories, quick_config

BOTH = ["steps.nera=0", "samplers=[hmc,winding]", "dynamics.latvolume=[8,8]"]
ADAPTIVE = [*BOTH, "steps.test=200", "steps.adaptive=true", "nchains=256", "beta=2.5"]


@pytest.mark.parametrize(
    ("settings", "adaptive"),
    [
        ([], True),
        (["steps.test=4000"], False),
        (["mode=test"], False),
        (["save_gauge.every=10"], False),
        (["dynamics.group=SU3", "dynamics.latvolume=[4,4,4,4]"], False),
        (["steps.test=50", "steps.adaptive=true"], True),
    ],
)
def test_draws_adapt_unless_their_number_is_given(settings, adaptive):
    config = quick_config(*settings)
    assert config.steps.adaptive is adaptive
    assert not replace(config, {"steps.test": 7}).steps.adaptive


@pytest.mark.slow
def test_each_sampler_gets_the_draws_that_it_needs_also_after_a_stop(make, monkeypatch):
    samplers = make(*ADAPTIVE, "outdir=whole").run()["samplers"]
    assert samplers["winding"]["draws"] == 100 and 200 < samplers["hmc"]["draws"] < 1600
    assert all(s["tau_int_Q"]["error"] < 0.08 * s["tau_int_Q"]["mean"] for s in samplers.values())

    def stop():
        raise Interrupted(15)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        after_calls(patch, Sampling, "step", 250, stop)
        make(*ADAPTIVE, "outdir=parts", "checkpoint_seconds=0.05").run()
    make(*ADAPTIVE, "outdir=parts").run()
    assert_same_histories("whole", "parts", ("hmc", "winding"))


def test_a_frozen_sampler_gets_the_usual_draws(make):
    frozen = make(*ADAPTIVE, "beta=9", "dynamics.eps_hmc=0.05", "nchains=16", "samplers=[hmc]")
    assert frozen.run()["samplers"]["hmc"]["draws"] == 200


def with_clock(monkeypatch, cost):
    """A clock on which step number n of the whole run takes `cost(sampler, n)`."""
    times, step = [0.0], Sampling.step

    def timed(stage, *arguments):
        times.append(times[-1] + cost(stage.name, len(times)))
        return step(stage, *arguments)

    monkeypatch.setattr(Sampling, "step", timed)
    monkeypatch.setattr("time.perf_counter", lambda: times[-1])


def gains(make, *more):
    summary = make(*BOTH, "steps.test=200", "nchains=64", "beta=1", *more).run()
    found = summary["samplers"]["winding"]["gain_over"]["hmc"]
    return found["per_second"], found["per_trajectory"]


def test_a_machine_that_slows_down_changes_no_gain(make, monkeypatch):
    with_clock(monkeypatch, lambda name, n: (2 if name == "winding" else 1) * (1 + (n > 200)))
    per_second, per_draw = gains(make)
    assert per_second == pytest.approx({key: value / 2 for key, value in per_draw.items()})


def test_the_scatter_of_the_turns_enters_the_error(make, monkeypatch):
    rng = np.random.default_rng(0)
    with_clock(monkeypatch, lambda name, n: rng.exponential())
    per_second, per_draw = gains(make, "outdir=run")
    stored = Path("run/summary.json").read_text()
    turns = [s["turns"] for s in json.loads(stored)["samplers"].values()]
    relative = np.hypot(per_draw["error"] / per_draw["mean"], clock_error(*turns))
    assert per_second["error"] == pytest.approx(per_second["mean"] * relative)
    assert clock_error(*turns) == pytest.approx((2 / 20) ** 0.5, rel=0.4)
    gains(make, "outdir=run")
    assert Path("run/summary.json").read_text() == stored


def test_a_drift_that_both_share_is_no_error():
    assert clock_error([1, 2, 3], [3, 6, 9]) == pytest.approx(0)
