import numpy as np
import pytest

from l2hmc.configs import get_config
from l2hmc.lattice import measure
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.observables.differentiable import Differentiable
from l2hmc.training.loss import loss_terms, whole_losses
from support import lattice_for, phase_point

X, Y = phase_point(3, seed=1)[0], phase_point(3, seed=2)[0]
DH = np.array([-1.0, 0.5, np.inf])
JUMP = np.array([1, np.exp(-0.5), 0]) * (measure(Y).charges.sinQ - measure(X).charges.sinQ) ** 2


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["loss.use_log_loss=false", "loss.dh_weight=0"], -JUMP.mean() / 2),
        (["loss.dh_weight=0.3"], -np.log(JUMP.mean() / 2 + 1e-3) + 0.3 * 0.5 / 3),
        (["loss.use_mixed_loss=true", "loss.dh_weight=0"], (2 / (JUMP + 1e-4) - JUMP / 2).mean()),
    ],
)
def test_forms_of_the_loss(overrides, expected):
    config = get_config(
        ["loss.charge=sin", "loss.charge_weight=2", "loss.plaq_weight=0", *overrides]
    ).loss
    lattice = lattice_for((4, 6))
    x, y = map(lattice.links_from_numpy, (X, Y))
    terms = loss_terms(Differentiable(plaquette_action(lattice)), config, x, y, DH)
    assert whole_losses(lattice.ops, config, terms)["loss"] == pytest.approx(expected)


def test_a_learned_force_alone_makes_the_charge_move(make):
    volume = ["dynamics.latvolume=[6,6]", "dynamics.nchains=64", "dynamics.nleapfrog=6"]
    schedule = ["steps.nera=1", "steps.nepoch=200", "annealing_schedule.beta_final=4"]
    experiment = make(
        *volume, *schedule, "dynamics.eps=0.12", "experiment=force_only", "precision=float32"
    )
    before = experiment.evaluate(nchains=128, eval_steps=60)["dQint"].mean()
    experiment.train()
    assert experiment.evaluate(nchains=128, eval_steps=60)["dQint"].mean() > 2.5 * before


def test_a_gradient_that_is_not_finite_skips_the_step(make, framework):
    experiment = make(f"framework={framework}", "dynamics.eps=1e300")
    before = experiment.simulation.trained.arrays()
    summary = experiment.run()
    assert any("skipped 6 of 6 steps" in warning for warning in summary["warnings"])
    assert all(
        np.array_equal(a, before[k]) for k, a in experiment.simulation.trained.arrays().items()
    )
    assert summary["samplers"]["eval"]["acceptance"] == 0
