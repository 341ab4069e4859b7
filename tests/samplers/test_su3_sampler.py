import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import (
    DENSE,
    SU3,
    algebra_components,
    dagger,
    gauge_transform,
    needs_tensorflow,
    pull,
    su3_point,
)

BETA = 5.0
TERMS = ["loss.plaq_weight=0.5", "loss.rmse_weight=2", "loss.aux_weight=0.3"]
NETWORKS = {
    "equivariant": ["c1=-0.331"],
    "dense": [DENSE, "dynamics.nleapfrog=1", "dynamics.merge_directions=false"],
    "convolved": [
        DENSE,
        "dynamics.nleapfrog=1",
        "conv.filters=[2]",
        "conv.sizes=[2]",
        "conv.pool=[2]",
    ],
}
each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)


@each_network
def test_the_map_is_invertible_and_stays_in_the_group(make, framework, network):
    experiment = make(*SU3, f"framework={framework}", *network, spread=0.3)
    x, v = su3_point()
    x2, v2, logdet = experiment.propose(x, v, BETA)
    assert abs(x2 - x).max() > 0.1
    assert_allclose(x2 @ dagger(x2) - np.eye(3), 0, atol=1e-12)
    assert_allclose(np.linalg.det(x2), 1, atol=1e-12)
    for back, start in zip(experiment.propose(x2, v2, BETA, False), (x, v, -logdet), strict=True):
        assert_allclose(back, start, atol=1e-10)


@pytest.mark.parametrize("network", ["equivariant", "dense"])
def test_log_jacobian_against_a_numerical_one(make, network):
    """In the coordinates exp(w) U, in which the Haar measure is flat at w = 0."""
    experiment = make(*SU3, "dynamics.latvolume=[2,2,2,2]", *NETWORKS[network], spread=0.3)
    lattice, (x, v), h = experiment.simulation.lattice, su3_point(1, (2, 2, 2, 2)), 1e-6
    size = v.size
    steps = (h * np.eye(2 * size)).reshape(-1, 2, *v.shape[1:])
    x2, _, logdet = experiment.propose(x, v, BETA)

    def image(steps):
        start = lattice.links_from_numpy(np.repeat(x, len(steps), 0))
        moved = lattice.links_to_numpy(
            lattice.drift(start, lattice.momenta_from_numpy(steps[:, 0]))
        )
        y, w, _ = experiment.propose(moved, v + steps[:, 1], BETA)
        return np.stack([algebra_components(y @ dagger(x2)), w], 1).reshape(len(steps), -1)

    jacobian = (image(steps) - image(-steps)) / (2 * h)
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(logdet[0], abs=1e-5)
    assert (abs(logdet[0]) > 1e-2) == (network == "dense")


def test_the_default_network_is_gauge_equivariant(make, framework):
    experiment = make(*SU3, f"framework={framework}", "c1=-0.1", spread=0.3)
    x, v = su3_point()
    expected = gauge_transform(*experiment.propose(x, v, BETA)[:2])
    for found, wanted in zip(
        experiment.propose(*gauge_transform(x, v), BETA), expected, strict=False
    ):
        assert_allclose(found, wanted, atol=1e-10)


@pytest.mark.parametrize("kernels", [True, False])
def test_forces_and_gradients_are_finite_on_the_unit_field(make, kernels):
    simulation = make(*SU3, f"kernels={kernels}", "dynamics.nleapfrog=1", *TERMS[:2]).simulation
    unit = simulation.noise.links("cold", BETA, 1)
    assert not simulation.action.force(unit).any()
    gradients = simulation.trained.gradients(unit, BETA, simulation.noise)[0]
    assert all(g.isfinite().all() and g.any() for g in gradients.values())


@needs_tensorflow
@pytest.mark.parametrize(
    ("network", "other"),
    [
        ([*NETWORKS["equivariant"], *TERMS], ["compile=true"]),
        ([*NETWORKS["dense"], "loss.use_mixed_loss=true", "dynamics.verbose=true"], []),
        (["dynamics.nleapfrog=1", "loss.charge=sin", "flow.time=0"], ["kernels=false"]),
    ],
)
def test_the_frameworks_agree(make, network, other):
    results = []
    for twin in (["framework=pytorch"], ["framework=tensorflow", *other]):
        trainer = make(*SU3, *twin, "rng=portable", *network, spread=0.1).trainer
        x = su3_point()[0]
        for _ in range(2):
            x, metrics = trainer.train_step((x, BETA))
        results.append(
            metrics
            | trainer.simulation.trained.arrays()
            | {"x": trainer.hmc_step((x, BETA), 0.1, 2)[0]}
        )
    for name, value in results[0].items():
        assert_allclose(results[1][name], value, rtol=1e-8, atol=1e-8, err_msg=name)


FOUR = [*SU3, "dynamics.latvolume=[4,4,4,4]", "steps.therm=60", "flow.time=0", "flow.every=1000"]
OMF4 = ["hmc.integrator=omf4", "dynamics.eps_hmc=0.4", "hmc.nleapfrog=4"]
TRAINED = ["dynamics.nleapfrog=6", "dynamics.eps=0.1", "steps.nepoch=15", "dynamics.nchains=4"]
TRAINED += ["annealing_schedule.beta_init=6", "loss.charge_weight=0", "loss.rmse_weight=1"]


@pytest.mark.parametrize(
    ("job", "beta", "overrides", "draws", "published"),
    [
        ("hmc", 6.0, [*OMF4, "start=hot"], 1200, (0.59692, 16e-5)),
        (
            "hmc",
            6.0,
            [*OMF4, "precision=float32", "dynamics.latvolume=[8,8,8,8]"],
            200,
            (0.59416, 13e-5),
        ),
        ("hmc", 2.6, [*OMF4, "action=iwasaki", "dynamics.eps_hmc=0.3"], 400, (0.67215, 18e-5)),
        ("eval", 6.0, TRAINED, 1600, (0.59692, 16e-5)),
    ],
)
@pytest.mark.slow
def test_published_plaquettes(make, job, beta, overrides, draws, published):
    experiment = make(*FOUR, f"annealing_schedule.beta_final={beta}", *overrides)
    if job == "eval":
        experiment.train()
    history = experiment.evaluate(job, nchains=4, eval_steps=draws // 4)
    distance, error = pull(history["plaqs"], published[0])
    assert error < 1e-3 and distance * error < 3.5 * np.hypot(error, published[1])
    assert pull(history["acc"] - 2.0 * (history["dH"] < 0), 0)[0] < 4


def test_rounding_does_not_bias_a_long_float32_trajectory(make):
    """Links that are weighed before they are reunitarised miss by over 0.1."""
    volume = [*FOUR, "dynamics.latvolume=[8,8,8,8]", "rng=portable", "hmc.integrator=omf4"]
    double, single = (make(*volume, f"precision={p}").trainer for p in ("float64", "float32"))
    simulation = double.simulation
    x = simulation.starts.settled(6.0, 2, simulation.noise)
    state = (simulation.lattice.links_to_numpy(x), 6.0)
    exact, rounded = (t.hmc_step(state, 0.38, 40)[1]["dH"] for t in (double, single))
    assert_allclose(rounded, exact, atol=0.02)
