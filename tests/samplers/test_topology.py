"""The bias and tempering find the heat bath's distribution of Q, where that still moves."""

import numpy as np
import pytest

from l2hmc.analysis.gamma import gamma_method
from l2hmc.analysis.replicas import by_replica
from l2hmc.samplers.bias.potential import LEVELS, Potential
from support import BIAS

SETTINGS = """
action=dbw2 beta=0.8 dynamics.latvolume=6x6x6x6 precision=float32 flow.time=1.05 flow.step=0.15
samplers=[eval,heatbath,tempering] heatbath.thermalise=30 heatbath.overrelax=2 heatbath.updates=3
bias.proposals=4 bias.cycles=1 bias.tolerance=0.6 tempering.defect=2 tempering.local=4
tempering.cycles=1 steps.nera=1 steps.nepoch=1500 steps.log=10 steps.therm=30
""".split()  # noqa: SIM905
# Each quantity, and the largest error of a difference. About half of the draws have Q = 0.
QUANTITIES = {
    "plaquette": (lambda history: history["plaqs"], 4e-4),
    "E": (lambda history: history["E"], 0.012),
    "Q^2": (lambda history: history["intQ"] ** 2, 0.14),
    **{f"Q = {q}": (lambda history, q=q: history["intQ"] == q, 0.07) for q in (-1, 0, 1)},
}


def disagreements(history, reference):
    found = []
    for name, (series, most) in QUANTITIES.items():
        ours, theirs = (1.0 * series(h) for h in (history, reference))
        error = np.hypot(*((gamma_method(a).mean or {"error": 0})["error"] for a in (ours, theirs)))
        assert error < most, name
        found += [name] * bool(abs(ours.mean() - theirs.mean()) > 4 * error)
    return found


def measured(experiment, job, draws=700):
    return by_replica(experiment.evaluate(job, nchains=1, eval_steps=draws))


@pytest.mark.slow
def test_dbw2_with_tempering_and_with_trained_and_random_weights(make):
    ladder = np.linspace(1, 0, 16).round(3).tolist()
    experiment = make(*BIAS, *SETTINGS, f"tempering.ladder={ladder}")
    training = experiment.train()
    assert training["step"][-1] < 1400 and 0.5 < training["depth"][-1] < 5

    reference, trained = measured(experiment, "heatbath"), measured(experiment, "eval")
    assert not disagreements(trained, reference)
    frozen = trained.assign(intQ=0 * trained["intQ"])
    assert disagreements(frozen, reference) == ["Q^2", "Q = -1", "Q = 0", "Q = 1"]
    assert not disagreements(measured(experiment, "tempering"), reference)

    local = make(*BIAS, *SETTINGS, "bias.move=local", "bias.proposals=1", "bias.local=3")
    assert 4 < local.train()["depth"][-1] < 20
    assert not disagreements(measured(local, "eval", 1000), reference)
    learned, rng = local.simulation.learned, np.random.default_rng(0)
    learned.bias = learned.bias._replace(potential=Potential(2 * rng.normal(size=len(LEVELS))))
    assert not disagreements(measured(local, "eval", 1000), reference)
