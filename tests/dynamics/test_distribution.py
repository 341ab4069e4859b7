"""Chains from a hot start must find the exact distribution, trained or not."""

import numpy as np
import pytest

from l2hmc.dynamics import metropolis
from l2hmc.dynamics.dense_layers import DenseLayers
from support import SWITCHES, each_switch, phase_point, pull

LONG = ["start=hot", "steps.therm=60", "annealing_schedule.beta_final=1.5"]


def pulls(experiment, job):
    history = experiment.evaluate(job, nchains=256, eval_steps=100)
    exact = experiment.trainer.lattice.exact(1.5)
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


def fastest(framework):
    return [f"framework={framework}", f"compile={framework == 'tensorflow'}"]


@each_switch
def test_learned_sampler_is_exact(make, framework, switch):
    experiment = make(*fastest(framework), *LONG, "precision=float32", *switch, spread=0.12)
    assert max(pulls(experiment, "eval")) < 4


@pytest.mark.parametrize(("integrator", "eps"), [("leapfrog", 0.35), ("omf2", 0.6), ("omf4", 0.9)])
def test_hmc_is_exact(make, framework, integrator, eps):
    settings = [f"hmc.integrator={integrator}", f"dynamics.eps_hmc={eps}"]
    experiment = make(*fastest(framework), *LONG, "dynamics.latvolume=[5,5]", *settings)
    assert max(pulls(experiment, "hmc")) < 4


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
def test_a_proposal_that_is_not_finite_is_rejected(make, framework, poison):
    trainer = make(f"framework={framework}", spread=0.1).trainer
    lattice, stepper, x = trainer.lattice, trainer.stepper, phase_point()[0]
    learned = stepper.learned(trainer.model.weights())
    stain = np.zeros_like(x)
    stain[1, 0, 0, 0] = poison

    def stained(*arguments):
        proposal = learned(*arguments)
        return proposal._replace(x=proposal.x + lattice.links_from_numpy(stain))

    chains, metrics = stepper.step(stained, stepper.observe(trainer.links(x)), 1.0, trainer.noise)
    after = lattice.links_to_numpy(chains.x)
    assert np.array_equal(after[1], x[1]) and np.isfinite(after).all()
    assert (metrics["acc"][1], metrics["acc_mask"][1], metrics["dH"][1]) == (0, 0, np.inf)
    assert metrics["acc"][0] > 0 and metrics["acc"][2] > 0
