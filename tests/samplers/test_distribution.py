"""Chains from a hot start must find the exact distribution, trained or not."""

import numpy as np
import pytest

from l2hmc.build.leapfrog import LeapfrogSampler
from l2hmc.build.theory import exact_values
from l2hmc.samplers import State, metropolis
from l2hmc.samplers.learned.dense_layers import DenseLayers
from support import SWITCHES, fastest, needs_tensorflow, phase_point, pull

LONG = ["start=hot", "steps.therm=60", "annealing_schedule.beta_final=1.5"]


def pulls(experiment, job):
    history = experiment.evaluate(job, nchains=256, eval_steps=100)
    exact = exact_values(experiment.config, 1.5)
    assert 0.2 < history["acc"].mean() < 0.995, "the Metropolis step must have work to do"
    found = [
        pull(history["plaqs"], exact["plaqs"]),
        pull(history["intQ"], exact["Q2"], np.square),
        pull(np.exp(-history["dH"]), 1.0),
        # Detailed balance again, in a form without heavy tails.
        pull(history["acc"] - 2.0 * (history["dH"] < 0), 0.0),
    ]
    np.testing.assert_array_less([error for _, error in found], [0.004, 0.03, 0.04, 0.01])
    return [distance for distance, _ in found]


@pytest.mark.parametrize(
    ("framework", "switch"),
    [("pytorch", name) for name in SWITCHES]
    + [
        pytest.param("tensorflow", n, marks=needs_tensorflow)
        for n in ("equivariant", "dense shared")
    ],
)
def test_learned_sampler_is_exact(make, framework, switch):
    switch = SWITCHES[switch]
    experiment = make(*fastest(framework), *LONG, "precision=float32", *switch, spread=0.12)
    assert max(pulls(experiment, "eval")) < 4


@pytest.mark.parametrize(
    ("integrator", "eps"),
    [("leapfrog", 0.35), ("omf2", 0.6), ("force_gradient", 0.8), ("omf4", 0.9)],
)
def test_hmc_is_exact(make, framework, integrator, eps):
    settings = [f"hmc.integrator={integrator}", f"dynamics.eps_hmc={eps}"]
    experiment = make(*fastest(framework), *LONG, "dynamics.latvolume=[5,5]", *settings)
    assert max(pulls(experiment, "hmc")) < 4


@pytest.mark.slow
def test_these_checks_catch_a_missing_jacobian(make, monkeypatch):
    run = DenseLayers.run

    def forgetful(*arguments):
        proposal = run(*arguments)
        return proposal._replace(logdet=0 * proposal.logdet)

    monkeypatch.setattr(DenseLayers, "run", forgetful)
    assert max(pulls(make(*LONG, *SWITCHES["dense unmerged"], spread=0.12), "eval")) > 6


def test_these_checks_catch_a_lenient_metropolis_step(make, monkeypatch):
    monkeypatch.setattr(metropolis, "acceptance", lambda ops, dH: ops.exp(-ops.maximum(dH / 2, 0)))
    assert max(pulls(make(*LONG, "dynamics.eps_hmc=0.35"), "hmc")[:2]) > 6


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("kernels", [True, False])
def test_a_proposal_that_is_not_finite_is_rejected(make, framework, poison, kernels):
    simulation = make(f"framework={framework}", f"kernels={kernels}", spread=0.1).simulation
    lattice, x = simulation.lattice, phase_point()[0]
    move = LeapfrogSampler(simulation).learned_moves()
    leapfrog = move.inner if kernels else move
    learned = leapfrog.propose
    stain = np.zeros_like(x)
    stain[1, 0, 0, 0] = poison

    def stained(*arguments):
        proposal = learned(*arguments)
        return proposal._replace(x=proposal.x + leapfrog._lattice.links_from_numpy(stain))

    leapfrog.propose = stained
    state, metrics = move.step(State(lattice.links_from_numpy(x), {}), 1.0, simulation.noise)
    after = lattice.links_to_numpy(state.x)
    assert np.array_equal(after[1], x[1]) and np.isfinite(after).all()
    assert (metrics["acc"][1], metrics["acc_mask"][1], metrics["dH"][1]) == (0, 0, np.inf)
    assert metrics["acc"][0] > 0 and metrics["acc"][2] > 0
