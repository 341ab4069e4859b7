"""With portable random numbers in float64, the frameworks are interchangeable."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from support import SWITCHES, each_switch, histories, needs_tensorflow, phase_point

pytestmark = needs_tensorflow

ALL_TERMS = ["loss.plaq_weight=0.5", "loss.rmse_weight=2", "loss.aux_weight=0.3"]
CASES = {
    "equivariant": ALL_TERMS,
    "equivariant unmerged": SWITCHES["equivariant unmerged"],
    "equivariant tiled, without kernels": ["network.patch=2", "network.sweeps=2", "kernels=false"],
    "dense mixed": [*SWITCHES["dense shared"], "loss.use_mixed_loss=true"],
    "dense regularised": SWITCHES["dense regularised"],
    "dense convolved": SWITCHES["dense convolved"],
}


def assert_close(first, second):
    assert first.keys() == second.keys()
    for name, value in first.items():
        assert_allclose(value, second[name], rtol=1e-8, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_proposals_gradients_and_two_optimizer_steps(make, case):
    results = []
    for framework in ("pytorch", "tensorflow"):
        experiment = make(f"framework={framework}", "rng=portable", *case, spread=0.1)
        trainer, simulation, (x, v) = experiment.trainer, experiment.simulation, phase_point(6)
        found = dict(enumerate(experiment.propose(x, v, 2.0)))
        links = simulation.lattice.links_from_numpy(x)
        gradients, _ = simulation.trained.gradients(links, 2.0, simulation.noise)
        assert all(np.abs(np.asarray(g)).max() > 0 for g in gradients.values())
        found |= {f"gradient {name}": np.asarray(g) for name, g in gradients.items()}
        for step in range(2):
            x, metrics = trainer.train_step((x, 2.0))
            found |= {f"{name} {step}": value for name, value in metrics.items()}
        found |= trainer.eval_step((x, 2.0))[1] | {"hmc": trainer.hmc_step((x, 2.0), 0.1, 5)[0]}
        results.append(found | simulation.trained.arrays() | {"x": x})
    assert_close(*results)


@each_switch
def test_every_form_of_the_learned_map_is_the_same(make, switch):
    """The tests of each form's exactness use PyTorch and kernels, and this carries them over."""
    results = []
    for framework in ("pytorch", "tensorflow"):
        own = [f"framework={framework}", f"kernels={framework == 'pytorch'}"]
        experiment = make(*own, "rng=portable", *switch, spread=0.1)
        x, v = phase_point(6)
        moved, row = experiment.trainer.eval_step((x, 2.0))
        results.append(row | dict(enumerate([moved, *experiment.propose(x, v, 2.0, False)])))
    assert_close(*results)


@pytest.mark.parametrize("network", ["equivariant", "dense"])
@pytest.mark.parametrize("order", [("pytorch", "tensorflow"), ("tensorflow", "pytorch")])
@pytest.mark.slow
def test_a_run_continues_in_the_other_framework(make, order, network):
    constant = ["annealing_schedule.beta_init=2", "learning_rate.schedule=constant"]
    shared = [
        f"network={network}",
        "rng=portable",
        *constant,
        "dynamics.nleapfrog=1",
        "steps.test=2",
        "steps.nepoch=1",
    ]
    make(*shared, "outdir=whole").run()
    make(*shared, f"framework={order[0]}", "outdir=parts", "steps.nera=1").train()
    compiled = f"compile={(order[1], network) == ('tensorflow', 'equivariant')}"
    make(*shared, f"framework={order[1]}", compiled, "outdir=parts").run()
    for stage, expected in histories("whole").items():
        xr.testing.assert_allclose(histories("parts")[stage], expected, rtol=1e-8, atol=1e-8)
