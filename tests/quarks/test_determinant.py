"""The exact determinant, and the two samplers of the Schwinger model that are judged on it."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l2hmc.configs import get_experiment
from l2hmc.errors import ConfigError
from l2hmc.preflight import quark_checks, transition_checks
from l2hmc.quarks import determinant
from l2hmc.quarks.determinant import Determinant
from l2hmc.quarks.operator import Couplings
from l2hmc.samplers import State
from l2hmc.samplers.determinant import transition
from l2hmc.samplers.determinant.model import FEATURES, Model
from l2hmc.storage.checkpoint import read_checkpoint
from quark_reference import reference
from support import (
    QUARKS,
    U1_GROUP,
    agrees,
    assert_same_histories,
    histories,
    needs_tensorflow,
    quick_config,
)

SMALL = [*QUARKS, "beta=1", "quarks.kappa=0.25", "dynamics.latvolume=4x4"]
LEARNED = [*SMALL, "network=determinant", "samplers=[eval]"]


def weights_of(run):
    return read_checkpoint(Path(run, "checkpoint.h5")).arrays["params/model"]


@settings(max_examples=25)
@given(
    st.sampled_from([(2, 2), (4, 6), (6, 2), (36, 4)]),
    st.floats(0.01, 0.45),
    st.sampled_from([0, -0.7, 2]),
    st.sampled_from(["antiperiodic", "periodic"]),
)
def test_it_is_the_determinant_of_the_formula(shape, kappa, csw, boundary):
    x, size = U1_GROUP.haar(np.random.default_rng(0), (2, 2, *shape)), 2 * np.prod(shape)
    units, sign = np.eye(size).reshape(size, *shape, 2, 1), 1 if boundary == "periodic" else -1
    matrices = [reference(U1_GROUP, own, units, kappa, csw, sign).reshape(size, -1) for own in x]
    found = Determinant(shape, Couplings(kappa, csw, boundary))(x)
    np.testing.assert_allclose(found, np.linalg.slogdet(matrices).logabsdet, atol=1e-6)


def test_a_lattice_too_large_for_it_is_refused(make):
    for words in (["samplers=[winding]"], ["network=determinant", "samplers=[eval]"]):
        with pytest.raises(ConfigError, match="needs a matrix of 7168 rows"):
            make(*SMALL, "dynamics.latvolume=100x512", "nchains=1", *words)


def assert_exact(history):
    assert agrees(history["plaqs"], 0.49508, 49e-5, 0.003)
    assert agrees(history["intQ"] ** 2, 0.5007, 19e-4, 0.012)


@pytest.mark.slow
def test_the_hop_is_exact(make):
    hmc = ["hmc.integrator=omf2", "hmc.masses=[]", "hmc.inner_steps=[1]", "dynamics.eps_hmc=0.5"]
    sizes = ["winding=3", "nchains=512", "steps.therm=12", "steps.test=25", "hmc.twist=0.2"]
    assert_exact(make(*SMALL, *hmc, *sizes).evaluate("hmc"))


@pytest.mark.slow
def test_the_learned_sampler_is_exact_with_random_weights_and_with_trained_ones(make):
    sizes = ["nchains=128", "dynamics.nchains=128", "steps.therm=20", "precision=float32"]
    experiment = make(*LEARNED, *sizes, "steps.nera=1", "steps.nepoch=100")
    experiment.simulation.learned.weights = np.random.default_rng(0).normal(size=FEATURES) / 20
    untrained = experiment.evaluate(eval_steps=120)
    assert experiment.train().sizes["draw"] < 100
    trained = experiment.evaluate(eval_steps=120)
    assert trained["acc"].mean() > untrained["acc"].mean() + 0.02
    assert_exact(untrained)
    assert_exact(trained)


def failures_of_a_walk(simulation, part):
    """From an ensemble that the right transition has brought to equilibrium."""
    noise, right = simulation.noise, simulation.learned.transition(1.0)
    state = State(noise.links("hot", 1.0, 64), {})
    for index in range(25):
        state, _ = right.step(state, 1.0, noise.at(index))

    def walked():
        walk = transition_checks.Walk(simulation, part(), state, 1.0, noise.at("walk"))
        return [finding.name for finding in walk.findings() if not finding.passed]

    return walked


@pytest.mark.slow
def test_check_catches_a_wrong_sign_in_either_acceptance(make, monkeypatch):
    simulation, accepting = make(*LEARNED).simulation, transition.accepting
    learned = failures_of_a_walk(simulation, lambda: simulation.learned.transition(1.0))
    hops = failures_of_a_walk(simulation, lambda: simulation.hops(2))
    assert not learned() and not hops()
    monkeypatch.setattr(transition, "accepting", lambda rise: accepting(-rise))
    assert "equilibrium" in learned()
    monkeypatch.setattr(simulation.dynamics.sea, "flavours", -2)
    monkeypatch.setattr(transition_checks.Walk, "_schwinger_dyson", lambda *_: np.zeros(64))
    assert "equilibrium" in hops()


def test_check_catches_a_wrong_determinant_and_a_wrong_force(make, monkeypatch):
    experiment = make(*LEARNED, "quarks.csw=1")
    simulation, sampler = experiment.simulation, experiment.samplers.built_in("eval")

    def passed():
        exact = quark_checks.determinant(simulation.dynamics, simulation.noise)
        return [finding.passed for finding in (exact, *sampler.checks(sampler))]

    assert passed() == [True, True]
    angles, gradient = determinant.plaquette_angles, Model.gradient
    monkeypatch.setattr(determinant, "plaquette_angles", lambda x: -angles(x))
    monkeypatch.setattr(Model, "gradient", lambda *given: 1.001 * gradient(*given))
    assert passed() == [False, False]


@pytest.mark.slow
@needs_tensorflow
def test_resuming_threads_and_frameworks_change_nothing(make):
    words = [*LEARNED, "rng=portable", "steps.test=4"]
    make(*words, "steps.nera=2", "outdir=once").run()
    make(*words, "steps.nera=1", "steps.test=0", "outdir=parts").run()
    second = ["framework=tensorflow", "threads=2", "steps.test=2"]
    make(*words, "steps.nera=2", "outdir=parts", *second).run()
    make(*words, "steps.nera=2", "outdir=parts").run()
    assert abs(weights_of("parts")).max() > 0.1
    assert_same_histories("once", "parts", ("eval", "train"))


@pytest.mark.slow
def test_the_tuner_picks_the_hops_and_a_short_trajectory(make):
    words = ["samplers=[winding]", "hmc.nleapfrog=null", "nchains=100", "steps.test=2"]
    found = make(*SMALL, *words, "outdir=run").run()["samplers"]["winding"]["settings"]
    assert found["length"] == 0.5 and 2 <= found["hops"] <= 16
    assert 0.1 < histories("run")["winding"]["winding_acc"].mean() < 0.9


@pytest.mark.slow
def test_the_shipped_weights_move_the_charge_and_zeroed_ones_lose_that():
    words = ["experiment=schwinger", "load=schwinger", "steps.nera=0", "seed=1", "threads=1"]
    experiment = get_experiment([*words, "steps.therm=10"])
    trained = experiment.evaluate(nchains=8, eval_steps=25)
    experiment.simulation.learned.weights = np.zeros(FEATURES)
    zeroed = experiment.evaluate(nchains=8, eval_steps=25)
    assert trained["acc"].mean() > 0.6 and zeroed["acc"].mean() < 0.4
    assert (trained["dQint"] ** 2).mean() > 1.5 * (zeroed["dQint"] ** 2).mean()


def test_the_model_needs_quarks_in_two_dimensions():
    for words in ([], [*QUARKS, "dynamics.group=SU3", "dynamics.latvolume=4x4x4x4"]):
        with pytest.raises(ConfigError, match="needs U1 with dynamical quarks"):
            quick_config("network=determinant", *words)
