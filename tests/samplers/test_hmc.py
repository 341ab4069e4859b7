import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.noise import Noise
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.samplers.hmc.tuning import Costs, Objective, Trial, tune
from support import lattice_for


def test_jitter_spreads_the_length_evenly():
    lattice = lattice_for((2, 2))
    noise = Noise(lattice, True, (0,))
    x, v = noise.links("hot", 2.0, 4), noise.momenta(4)
    hmc = MolecularDynamics(plaquette_action(lattice), 0.2).unplaced(
        HmcSettings("leapfrog", 0.5, 2)
    )
    ends = [hmc.propose(x, v, 0.0, noise.at(step)).x for step in range(300)]
    lengths = [((end - x) / v).mean() for end in ends]
    assert_allclose([min(lengths), np.mean(lengths), max(lengths)], [0.8, 1, 1.2], atol=0.02)


def model_pilot(rate=0.5, moves=1000):
    """omf2 buys the most time a force, up to a cliff."""
    cliffs = {"leapfrog": 0.1, "omf2": 0.3, "force_gradient": 0.35, "omf4": 0.5}

    def pilot(settings, seconds):
        reach = settings.eps / cliffs[settings.integrator]
        acceptance = math.nan if reach > 1.5 else math.exp(-0.25 * reach**4)
        length = settings.eps * settings.nleapfrog
        return Trial(acceptance, acceptance * (1 - math.exp(-rate * length)), moves)

    return pilot


def tuned(pilot, first_step=0.1, draw=10, **fixed):
    return tune(pilot, Objective(Costs(1, draw), longest=16), first_step, 1.0, **fixed)[0]


@pytest.mark.parametrize(
    ("first_step", "rate", "draw"),
    [(1e-9, 0.5, 10), (0.1, 3, 10), (1e3, 0.1, 10), (1e30, 0.5, 100), (0.1, 0.002, 60)],
)
def test_tuner_finds_the_optimum_from_a_wild_first_step(first_step, rate, draw):
    pilot = model_pilot(rate)

    def speed(settings):
        change = pilot(settings, 0).decorrelation
        return change / (2 - change) / (draw + settings.force_evals)

    steps = np.linspace(0.1, 0.4, 31)
    best = max(speed(HmcSettings("omf2", e, n)) for e in steps for n in range(1, int(16 / e)))
    assert speed(tuned(pilot, first_step, draw)) > 0.95 * best


def test_tuner_takes_long_trajectories_when_the_charge_is_frozen():
    found = tuned(model_pilot(moves=0))
    assert found.eps * found.nleapfrog == pytest.approx(16, rel=0.1)


@pytest.mark.parametrize("fixed", [{"integrator": "omf4"}, {"eps": 0.05}, {"nleapfrog": 7}])
def test_tuner_keeps_what_the_user_fixed(fixed):
    assert tuned(model_pilot(), **fixed)._asdict().items() >= fixed.items()


def test_tuner_ends_when_every_trial_is_nan():
    found = tuned(lambda *_: Trial(math.nan, math.nan, 0))
    assert found.eps > 0 and found.nleapfrog >= 1


def test_a_high_fixed_cost_buys_a_higher_acceptance():
    pilot = model_pilot()
    cheap, costly = (pilot(tuned(pilot, draw=draw), 0).acceptance for draw in (1, 1000))
    assert costly > cheap + 0.05


def test_tuner_tries_no_long_trajectories_that_cannot_win():
    model, tried = model_pilot(moves=0), []

    def only_omf4_is_good(settings, seconds):
        tried.append(settings)
        handicap = 1 if settings.integrator == "omf4" else 8
        return model(settings._replace(eps=handicap * settings.eps), seconds)

    assert tuned(only_omf4_is_good).integrator == "omf4"
    assert {s.integrator for s in tried if s.eps * s.nleapfrog > 6} == {"omf4"}


LEFT_OPEN = ["hmc.integrator=null", "hmc.nleapfrog=null", "dynamics.eps_hmc=null", "steps.nera=0"]


def test_real_tuning_is_sensible_and_needs_no_clock(make, monkeypatch):
    settings = [*LEFT_OPEN, "hmc.tune_seconds=0.3", "nchains=128", "start=hot"]
    hmc = make(*settings).run()["samplers"]["hmc"]
    assert 0.5 < hmc["acceptance"] < 0.99
    assert hmc["settings"]["tuned"] == ["integrator", "eps", "nleapfrog"]
    assert hmc["settings"]["eps"] > 0.2
    jumps = itertools.accumulate(np.random.default_rng(0).pareto(1, 10**6))
    monkeypatch.setattr("time.perf_counter", lambda: next(jumps))
    assert make(*settings).run()["samplers"]["hmc"]["settings"] == hmc["settings"]


def test_more_hops_are_tuned_for_a_larger_lattice(make):
    def hops(extents, *more):
        settings = [
            *LEFT_OPEN,
            "hmc.tune_seconds=0.2",
            "nchains=64",
            "samplers=[winding]",
            "beta=6",
        ]
        found = make(*settings, f"dynamics.latvolume={extents}", *more).run()["samplers"]["winding"]
        return found["settings"].get("hops"), found["dQint"]["mean"]

    (few, _), (many, moved) = hops("16x16"), hops("40x40")
    assert 2 < few < many / 2 and moved > 2
    assert hops("16x16", "winding=1") == (None, pytest.approx(0.63, abs=0.1))
