"""Users' own samplers and observables, as docs/extending.md shows them."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.errors import ConfigError, Interrupted
from l2hmc.observables.measurer import Measurer
from l2hmc.report import compare_runs, read_run
from l2hmc.samplers import Column, Noise, Repeat, Sequence, State, Transition
from support import SU3, after_calls, assert_same_histories, documented, histories, pull

pytestmark = pytest.mark.usefixtures("examples")

EVERYTHING = [
    "samplers=[{name:local,_target_:mine.Metropolis},{_target_:mine.Conjugated}]",
    "observables=[{_target_:mine.Defects},{_target_:mine.SlicePlaquette}]",
]
EXTRA = """
class Returning:
    def __init__(self, result):
        self.result = result

    def __call__(self, x):
        return eval(self.result)

    def step(self, x, beta, rng):
        return eval(self.result)


class Tuning(Conjugated):
    def prepare(self, context):
        context.notes["preparations"] = context.notes.get("preparations", 0) + 1
        print("preparation", context.notes["preparations"])
        return super().prepare(context)
"""


def test_the_simple_sampler_is_exact_and_stands_beside_the_others(make, capsys):
    settings = [*documented("mine.Metropolis", "mine.Defects"), "start=hot", "steps.therm=40"]
    summary = make(*settings, "nchains=64", "steps.test=200", "outdir=run").run()
    stored, (hmc, local) = histories("run"), summary["samplers"].values()
    assert list(stored) == ["hmc", "local"], "without eval nothing is trained"
    for name, key, transform, most in (
        ("plaqs", "plaqs", None, 0.003),
        ("intQ", "Q2", np.square, 0.02),
    ):
        distance, error = pull(stored["local"][name], summary["exact"][key], transform)
        assert distance < 4 and error < most

    assert local["defects"]["mean"] == pytest.approx(stored["local"]["defects"].mean())
    assert local["tau_int_defects"]["mean"] > 0.5 and 0 < local["update_seconds"] < local["seconds"]
    gain = local["gain_over"]["hmc"]
    rates = [sampler["ess_Q_per_second"]["mean"] for sampler in (local, hmc)]
    assert gain["per_second"]["mean"] == pytest.approx(rates[0] / rates[1])
    assert gain["per_force_eval"] is None
    assert summary["verdict"]["sampler"] == ("local" if rates[0] > rates[1] else "hmc")
    assert "best other sampler" in capsys.readouterr().out
    run = read_run("run")
    assert list(run.table().loc["defects"].map(bool)) == [True, True, False]
    assert run.table().loc["exp(-dH)", "local"] == ""
    assert compare_runs([run]).set_index("sampler").gain["local"] == gain["per_second"]["mean"]


def test_samplers_and_observables_of_a_user_are_measured_and_resumed(make, framework, monkeypatch):
    settings = [f"framework={framework}", *EVERYTHING, "start=cold", "steps.test=5"]
    make(*settings, "outdir=whole").run()
    for _ in range(3):
        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            after_calls(patch, Measurer, "advance", 4, lambda: os.kill(os.getpid(), signal.SIGTERM))
            make(*settings, "outdir=parts").run()
    make(*settings, "outdir=parts").run()
    assert_same_histories("whole", "parts", ["conjugated", "local"])
    found = histories("whole")["conjugated"]
    assert found["slices"].dims == ("chain", "draw", "t") and (found["flips"][:, -1] > 2).all()
    assert found["slices"].attrs["long_name"] == "plaquette of each time slice"
    np.testing.assert_allclose(found["slices"].mean("t"), found["plaqs"])


def test_the_full_sampler_serves_su3_and_keeps_its_notes(make, capsys):
    settings = [*SU3, "samplers=[{_target_:mine.Tuning}]", "outdir=run", "nchains=2"]
    make(*settings, "steps.test=2").run()
    assert make(*settings).run()["samplers"]["tuning"]["force_evals"] == 4
    assert "preparation 2" in capsys.readouterr().out


def test_a_run_keeps_the_samplers_that_it_no_longer_lists(make):
    first = documented("mine.Metropolis")
    make(*first, "outdir=parts", "steps.test=3").run()
    assert list(make("samplers=[winding]", "outdir=parts").run()["samplers"]) == [
        "winding",
        "hmc",
        "local",
    ]
    with pytest.raises(ConfigError, match=r"the sampler local=.*\(it was .*1\.5"):
        make("samplers=[{name:local,_target_:mine.Metropolis}]", "outdir=parts")
    make(*first, "outdir=parts").run()
    xr.testing.assert_identical(histories("parts")["local"], make(*first).evaluate("local"))


@pytest.mark.parametrize(
    ("key", "result", "said"),
    [
        ("samplers", "x", "must return the new links and a dict"),
        ("samplers", "x[0], {}", r"returned float64 \[2, 4, 6\] for links"),
        ("samplers", "x * np.nan, {}", "not finite"),
        ("samplers", "x, {'acc': 1.0}", "a value for each of the 2 chains"),
        ("samplers", "x, {'plaqs': x[:, 0, 0, 0]}", "plaqs is taken"),
        ("observables", "x", "in place of a dict"),
        ("observables", "{'seconds': x[:, 0, 0, 0]}", "seconds is taken"),
        ("observables", "{'a/b': x[:, 0, 0, 0]}", "must be a letter"),
        ("observables", "{'z': 1j * x[:, 0, 0, 0]}", "must hold real numbers"),
    ],
)
def test_a_mistake_is_named_with_its_block_before_any_work(make, key, result, said):
    with pytest.raises(ConfigError, match=f"{said}(.|\n)*_target_: mine.Returning"):
        make(f'{key}=[{{_target_:mine.Returning,result:"{result}"}}]')
    assert not Path("outputs").exists()


def test_samplers_that_do_not_exist_are_refused(make):
    for settings, said in [
        (["samplers=[hcm]"], "no sampler hcm. Use eval, hmc, winding"),
        ([*SU3, "samplers=[winding]"], "SU3 has no sampler winding"),
        (["samplers=[{name:HMC,_target_:mine.Metropolis}]"], "is built in"),
        (["samplers=[{_target_:mine.Defects}]"], "no method step"),
    ]:
        with pytest.raises(ConfigError, match=said):
            make(*settings)


class Drawing(Transition):
    def __init__(self, *inner):
        self.statistics, self.inner, self.drawn = {"u": Column("u")}, Sequence(*inner), []

    def step(self, state, beta, noise):
        if self.inner.parts():
            return self.inner.step(state, beta, noise)
        self.drawn.append(noise.generator("u").random())
        return state, {"u": np.array(self.drawn[-1:])}


def test_parts_of_any_composition_have_their_own_numbers_and_their_statistics_are_averaged():
    part, noise = Drawing(), Noise(None, True, (0,))
    row = Sequence(part, Repeat(part, 3)).step(None, 1.0, noise)[1]
    assert row["u"] == pytest.approx(np.mean(part.drawn)) and len(set(part.drawn)) == 4
    part.drawn.clear()
    nested = Drawing(Drawing(part, part), part)
    Sequence(nested, nested, part).step(State(None, {}), 1.0, noise)
    assert len(set(part.drawn)) == 7
