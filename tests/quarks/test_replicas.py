"""The learned bias and tempering with dynamical quarks."""

import numpy as np
import pytest

from l2hmc.analysis.findings import standard_errors
from l2hmc.lattice.lumps import Smearing, stout_steps
from l2hmc.samplers import State, replicas
from l2hmc.samplers.bias import checks
from l2hmc.samplers.bias.paired import Paired
from l2hmc.samplers.bias.potential import LEVELS, Bias, Potential
from l2hmc.samplers.starts import thermalised
from support import QUARKS, agrees, assert_same_histories, needs_tensorflow, pull

ONE_LEVEL = ["hmc.integrator=omf2", "hmc.masses=[]", "hmc.inner_steps=[1]", "hmc.solver=cg"]
SU2 = [*QUARKS, *ONE_LEVEL, "dynamics.group=SU2", "dynamics.latvolume=2x2x2x4", "flow.time=0"]
BIAS = [*SU2, "network=bias", "samplers=[eval]", "nchains=2", "dynamics.nchains=2"]
BIAS += ["bias.proposals=2", "bias.smearing=2", "hmc.nleapfrog=2"]
TEMPERING = [*QUARKS, *ONE_LEVEL, "beta=1", "quarks.kappa=0.25", "dynamics.latvolume=4x4"]
TEMPERING += ["samplers=[tempering]", "tempering.defect=2", "tempering.ladder=[1,0]"]


@pytest.fixture(autouse=True)
def brief_settling(monkeypatch):
    """No test here relies on it for equilibrium."""
    for module in ("starts", "bias.pairing", "bias.training", "bias.checks"):
        monkeypatch.setattr(f"l2hmc.samplers.{module}.SETTLING_STEPS", 1)


def walked(experiment, transition, state, beta, steps):
    """The measurements of the last two thirds of these steps, each [chain, draw]."""
    simulation, rows = experiment.simulation, []
    for index in range(steps):
        state, row = transition.step(state, beta, simulation.noise.at("walk", steps, index))
        rows.append(row | simulation.measurer.measure(state.x))
    return {name: np.stack([row[name] for row in rows[steps // 3 :]], -1) for name in rows[0]}


@pytest.mark.slow
def test_tempering_is_exact_unless_a_swap_is_wrong(make, monkeypatch):
    words = ["hmc.twist=0.2", "dynamics.eps_hmc=0.5", "hmc.nleapfrog=2", "network=determinant"]
    experiment, accepting = make(*TEMPERING, *words, "precision=float32"), replicas.accepting
    simulation, tempering = (
        experiment.simulation,
        experiment.samplers.prepare("tempering", 1, 1, {}),
    )
    x = simulation.noise.links("hot", 1.0, 384)
    x = thermalised(x, simulation.learned.transition(1.0), 12, 1.0, simulation.noise)
    start = replicas.replicated(simulation.lattice, State(x, {}), 2)
    found = walked(experiment, tempering, start, 1.0, 12)
    assert agrees(found["plaqs"].mean(1)[None], 0.49508, 49e-5, 0.005)
    assert agrees(np.mean(found["intQ"] ** 2, 1)[None], 0.5007, 19e-4, 0.025)
    assert found["round_trips"].sum() > 500
    monkeypatch.setattr(replicas, "accepting", lambda rise: accepting(-rise))
    assert pull(walked(experiment, tempering, start, 1.0, 3)["plaqs"], 0.49508)[0] > 5


@pytest.mark.slow
def test_the_bias_agrees_with_hmc_unless_a_swap_is_wrong(make, monkeypatch):
    experiment, swap = make(*BIAS, "flow.time=0.3", "precision=float32", "beta=1.5"), Paired._swap
    simulation, learned = experiment.simulation, experiment.simulation.learned
    hmc, noise = experiment.samplers.prepare("hmc", 1.5, 1, {}), simulation.noise
    x = thermalised(noise.links("hot", 1.5, 128), hmc, 16, 1.5, noise)
    learned.bias = Bias(Smearing(stout_steps(2), 0.0), Potential(-6 * (LEVELS - LEVELS[0])))
    bias = experiment.samplers.prepare("eval", 1.5, 1, {})
    start = replicas.replicated(simulation.lattice, State(x, {}), 2)
    plain, biased = (
        walked(experiment, hmc, start, 1.5, 15),
        walked(experiment, bias, start, 1.5, 12),
    )

    def distance(found, name):
        return standard_errors(np.mean(found[name] ** 2, 1) - np.mean(plain[name] ** 2, 1))

    assert max(distance(biased, name) for name in ("plaqs", "E", "Q")) < 4
    assert np.log(biased["biased_lump"]).mean() > np.log(biased["lump"]).mean() + 0.1
    monkeypatch.setattr(Paired, "_swap", staticmethod(lambda r, v, rngs: swap(r, -v, rngs)))
    assert distance(walked(experiment, bias, start, 1.5, 6), "E") > 5


def test_the_biased_trajectory_has_the_quarks_and_an_inverse(make):
    experiment = make(*BIAS)
    simulation, learned = experiment.simulation, experiment.simulation.learned
    assert all(found.passed for found in checks.check_moves(simulation, learned.pairing))
    x = simulation.noise.links("hot", 2.0, 1)
    start = replicas.replicated(simulation.lattice, State(x, {}), 2)
    one, more = (
        experiment.samplers.with_keys({"bias.proposals": n}).prepare("eval", 2.0, 1, {})
        for n in (1, 4)
    )
    few, many = (own.step(start, 2.0, simulation.noise)[1]["iterations"] for own in (one, more))
    assert many > 2 * few > 0


@pytest.mark.slow
@needs_tensorflow
def test_they_tune_train_and_resume_in_either_framework(make):
    words = [*BIAS, "samplers=[eval,tempering]", "rng=portable", "hmc.tolerance=null"]
    words += ["tempering.ladder=[1,0.5]", "steps.therm=0", "steps.nepoch=2", "steps.test=2"]
    words += ["annealing_schedule.beta_init=2", "nchains=1", "bias.proposals=1"]
    summary = make(*words, "steps.nera=2", "outdir=whole").run()
    assert all("tolerance" in own["settings"]["tuned"] for own in summary["samplers"].values())
    make(*words, "steps.nera=1", "steps.test=0", "outdir=parts").run()
    make(*words, "steps.nera=2", "steps.test=1", "outdir=parts").run()
    make(*words, "steps.nera=2", "outdir=parts", "framework=tensorflow").run()
    assert_same_histories("whole", "parts", ("eval", "tempering", "train"))


@pytest.mark.parametrize("words", [BIAS, TEMPERING], ids=["bias", "tempering"])
def test_failing_solves_leave_no_estimates(make, words):
    brief = ["quarks.max_iterations=2", "steps.test=2", "steps.therm=0", "nchains=1"]
    (entry,) = make(*words, *brief, "bias.proposals=1").run()["samplers"].values()
    assert "the solver failed" in entry["failure"] and entry["plaqs"] is None
