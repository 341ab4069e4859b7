import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from l2hmc.errors import ConfigError
from l2hmc.lattice import measure
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.ops.numpy import NumpyOps
from support import U1_GROUP, gauge_shift, lattice_for, phase_point

shapes = st.tuples(st.integers(2, 9), st.integers(2, 9))


def loops(x, size):
    """The angle of every size x size loop, walked link by link."""

    def link(mu, dt, dx):
        return np.roll(x[:, mu], (-dt, -dx), (1, 2))

    return sum(
        link(0, k, 0) + link(1, size, k) - link(0, k, size) - link(1, 0, k) for k in range(size)
    )


@given(shapes, st.integers(0, 1000))
def test_metrics_follow_their_definitions_and_are_gauge_invariant(shape, seed):
    x, _ = phase_point(2, shape, seed)
    angle = loops(x, 1)
    for field in (x, x + gauge_shift(x), x + 2 * np.pi * (x > 1)):
        found = measure(field)
        assert_allclose(found.plaqs, np.cos(angle).mean((1, 2)), atol=1e-12)
        assert_allclose(found.p4x4, np.cos(loops(x, 4)).mean((1, 2)), atol=1e-12)
        assert_allclose(found.charges.sinQ, np.sin(angle).sum((1, 2)) / (2 * np.pi), atol=1e-12)
        wrapped = np.angle(np.exp(1j * angle)).sum((1, 2)) / (2 * np.pi)
        assert_allclose(found.charges.intQ, wrapped, atol=1e-12)


@pytest.mark.parametrize("shape", [(2, 4, 4), (1, 3, 4, 4), (0, 2, 4, 4)])
def test_measure_refuses_other_shapes(shape):
    with pytest.raises(ConfigError, match="chain, 2, T, X"):
        measure(np.zeros(shape))


def test_force_is_the_gradient_of_the_action():
    import torch

    from l2hmc.ops.pytorch import TorchOps

    lattice = lattice_for((4, 6), engine="portable", ops=TorchOps())
    x = lattice.links_from_numpy(phase_point()[0]).requires_grad_()
    (gradient,) = torch.autograd.grad(2.5 * plaquette_action(lattice).value(x).sum(), x)
    assert_allclose(2.5 * plaquette_action(lattice).force(x.detach()), gradient, atol=1e-12)


def test_float32_actions_are_summed_in_float64():
    x = phase_point(2, (256, 256))[0].astype(np.float32)
    lattices = [lattice_for((256, 256), dtype) for dtype in ("float32", "float64")]
    single, double = (
        plaquette_action(lattice).value(lattice.links_from_numpy(x)) for lattice in lattices
    )
    # One rounding of the sum to float32 would cost up to 4e-3. The cosines have an error too.
    assert_allclose(single, double, rtol=0, atol=2e-3)
    assert single.dtype == np.float64 and (single != single.astype(np.float32)).all()


@given(st.floats(-3.14, 3.14), st.floats(-3, 3))
def test_scaling_is_the_non_compact_projection(angle, exponent):
    scaled, log_slope = U1_GROUP.scale(NumpyOps(), angle, exponent)
    assert scaled == pytest.approx(2 * np.arctan(np.exp(exponent) * np.tan(angle / 2)), abs=1e-9)
    assert U1_GROUP.scale(NumpyOps(), scaled, -exponent) == pytest.approx(
        (angle, -log_slope), abs=1e-9
    )
