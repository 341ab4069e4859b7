import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import DENSE, SHIFT, SWITCHES, each_switch, gauge_shift, phase_point

BETA = 2.0


@each_switch
def test_inverse_and_log_jacobian(make, switch):
    experiment = make("dynamics.latvolume=[2,4]", *switch, spread=0.3)
    x, v = phase_point(3, (2, 4))
    x2, v2, logdet = experiment.propose(x, v, BETA)
    assert abs(x2 - x).max() > 0.1
    for back, start in zip(experiment.propose(x2, v2, BETA, False), (x, v, -logdet), strict=True):
        assert_allclose(back, start, atol=1e-10)
    if experiment.config.dynamics.merge_directions:
        assert_allclose(experiment.propose(x2, v2, BETA)[:2], (x, v), atol=1e-10)

    # Every displaced point is a chain of one batch, so this also fails if chains are coupled.
    point, size, h = np.r_[x[0].ravel(), v[0].ravel()], 2 * x[0].size, 1e-6
    displaced = (point + h * np.r_[np.eye(size), -np.eye(size)]).reshape(-1, 2, *x.shape[1:])
    mapped = np.stack(experiment.propose(displaced[:, 0], displaced[:, 1], BETA)[:2], axis=1)
    jacobian = (mapped[:size] - mapped[size:]).reshape(size, size) / (2 * h)
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(logdet[0], abs=1e-6)
    assert (abs(logdet[0]) > 1e-3) == (DENSE in switch)


def test_dropout_holds_for_a_whole_trajectory(make, framework):
    simulation = make(
        f"framework={framework}", *SWITCHES["dense regularised"], spread=0.3
    ).simulation
    lattice, sampler = simulation.lattice, simulation.trained.map
    x, v = map(lattice.links_from_numpy, phase_point())
    plans, beta = sampler.plans(simulation.trained.weights()), lattice.ops.asarray(BETA, "float64")
    draws = sampler.draw(simulation.noise, 3, training=True)
    there = sampler.propose(plans, x, v, beta, draws)
    assert_allclose(sampler.propose(plans, there.x, there.v, beta, draws).x, x, atol=1e-10)
    assert abs(np.asarray(sampler.propose(plans, x, v, beta, {}).x - there.x)).max() > 1e-3


@pytest.mark.parametrize(("shape", "patch"), [((4, 6), 0), ((7, 3), 0), ((4, 6), 16), ((7, 3), 3)])
def test_default_network_commutes_with_the_symmetries(make, framework, shape, patch):
    volume = f"dynamics.latvolume={list(shape)}"
    experiment = make(f"framework={framework}", volume, f"network.patch={patch}", spread=0.3)
    x, v = phase_point(3, shape)
    x2, v2, _ = experiment.propose(x, v, BETA)
    shift = gauge_shift(x) + 2 * np.pi * (x > 1)
    assert_allclose(experiment.propose(x + shift, v, BETA)[:2], (x2 + shift, v2), atol=1e-10)
    # The shift's patch lies in one place, so only the force commutes with translations.
    for symmetry in (np.negative, *[lambda a: np.roll(a, (1, 2), (2, 3))] * (not patch)):
        found = experiment.propose(symmetry(x), symmetry(v), BETA)[:2]
        assert_allclose(found, (symmetry(x2), symmetry(v2)), atol=1e-10)


@pytest.mark.parametrize("merged", [True, False])
@pytest.mark.parametrize("network", ["equivariant", "dense"])
def test_zero_net_weights_give_plain_leapfrog(make, network, merged):
    zeros = [f"net_weights.{side}.{head}=0" for side in "xv" for head in "stq"]
    switches = [
        f"network={network}",
        f"dynamics.merge_directions={merged}",
        "dynamics.verbose=true",
    ]
    switches += [SHIFT] * (network == "equivariant")
    experiment = make(*switches, "dynamics.eps_fixed=true", *zeros, spread=0.3)
    lattice, start = experiment.simulation.lattice, phase_point()
    action, (x, v) = experiment.simulation.action, map(lattice.links_from_numpy, start)
    energies = [BETA * action.value(x) + lattice.chain_sum(v * v) / 2]
    plan = experiment.simulation.trained.map.layers.plan(
        experiment.simulation.trained.weights(), True
    )
    beta = lattice.ops.asarray(BETA, "float64")
    trace = experiment.simulation.trained.map.layers.run(plan, x, v, beta, True, {}).trace
    for _ in range(4 if merged else 2):
        v = v - 0.1 * BETA * action.force(x)
        x = x + 0.2 * v
        v = v - 0.1 * BETA * action.force(x)
        energies.append(BETA * action.value(x) + lattice.chain_sum(v * v) / 2)
    x2, v2, logdet = experiment.propose(*start, BETA)
    assert_allclose(x2, lattice.links_to_numpy(x), atol=1e-12)
    assert_allclose(v2, lattice.momenta_to_numpy(-v if merged else v), atol=1e-12)
    assert_allclose(logdet, 0, atol=1e-12)
    assert_allclose(trace["energy"], np.stack(energies), atol=1e-10)


@pytest.mark.parametrize("merged", [True, False])
@pytest.mark.parametrize(("integrator", "order", "layers"), [("omf2", 2, 2), ("omf4", 4, 5)])
def test_untrained_layers_have_the_order_of_their_integrator(
    make, integrator, order, layers, merged
):
    def energy_error(steps):
        experiment = make(
            SHIFT,
            f"dynamics.integrator={integrator}",
            f"dynamics.merge_directions={merged}",
            f"dynamics.nleapfrog={steps}",
            f"dynamics.eps={0.4 / steps}",
        )
        assert experiment.simulation.trained.map.force_evals == 2 * layers * steps + (
            2 if merged else 4
        )
        lattice, start = experiment.simulation.lattice, phase_point()
        before, after = (
            BETA * np.asarray(experiment.simulation.action.value(lattice.links_from_numpy(x)))
            + (v**2).sum((1, 2, 3)) / 2
            for x, v in (start, experiment.propose(*start, BETA)[:2])
        )
        return np.linalg.norm(after - before)

    assert np.log2(energy_error(4) / energy_error(8)) == pytest.approx(order, abs=0.2)
