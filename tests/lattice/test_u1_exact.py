import numpy as np
import pytest

from l2hmc.lattice import exact as u1_exact
from l2hmc.lattice import measure


@pytest.mark.parametrize(
    ("size", "beta", "plaquette", "squared_charge"),
    [
        (4, 2, 0.6992519, 0.29064),
        (8, 4, 0.8635300, 0.48202),
        (16, 6, 0.9123593, 1.19470),
        (16, 7, 0.9255322, 1.00641),
        (6, 0, 0.0, 3.0),
    ],
)
def test_reference_values(size, beta, plaquette, squared_charge):
    charges, weights = u1_exact.charge_distribution(beta, size**2)
    assert u1_exact.plaquette(beta, size**2) == pytest.approx(plaquette, abs=1e-7)
    assert weights @ charges**2 == pytest.approx(squared_charge, abs=1e-5)


def test_large_volumes_keep_the_susceptibility():
    charges, weights = u1_exact.charge_distribution(6, 1024**2)
    assert weights @ charges**2 / 1024**2 == pytest.approx(1.19470 / 256, rel=1e-4)
    assert u1_exact.plaquette(1e4, 1024**2) == pytest.approx(1 - 0.5e-4, abs=1e-7)


@pytest.mark.parametrize(("shape", "beta"), [((2, 2), 3.0), ((3, 7), 2.0)])
def test_draws_are_in_equilibrium(shape, beta):
    rng, volume = np.random.default_rng(0), shape[0] * shape[1]
    x = np.stack([u1_exact.draw(rng, beta, shape) for _ in range(8000)])
    found = measure(x)
    charges, weights = u1_exact.charge_distribution(beta, volume)
    for values, expected in [
        (found.plaqs, u1_exact.plaquette(beta, volume)),
        (found.charges.intQ**2, weights @ charges**2),
        (np.cos(x[:, 0, :, 0].sum(1)), 0),  # the holonomies are uniform
        (np.cos(x[:, 1, 0, :].sum(1)), 0),
        (np.cos(x[:, 1, 0, 1]), 0),  # and no gauge is fixed
    ]:
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(len(values)) + 2e-4
