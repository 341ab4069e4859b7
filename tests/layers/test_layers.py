"""The public layers of both frameworks."""

from importlib import import_module

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from l2hmc import lattice
from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS
from l2hmc.layers.coupling import Couplings
from l2hmc.layers.pytorch import LoopFeatures, StoutCoupling, TransportConvolution
from support import dagger, random_point
from tensors import ops_of, projection, slopes, squared_force, tensor

each_group = pytest.mark.parametrize("group", ["U1", "SU2", "SU3"])


def point(group, chains=2, shape=(4, 2, 2, 6)):
    group = GROUPS[group]
    return random_point(group, chains, (4, 6) if group.abelian else shape)


def random_weights(shared, spread):
    rng = np.random.default_rng(2)
    return {name: spread * rng.normal(size=a.shape) for name, a in shared.init(rng).items()}


def make(framework, name, *arguments):
    """A layer with random weights."""
    layer = getattr(import_module(f"l2hmc.layers.{framework}"), name)(*arguments)
    own = list(layer.parameters()) if framework == "pytorch" else layer.weights
    for number, weight in enumerate(own):
        values = np.random.default_rng(number).normal(size=weight.shape).astype("float32")
        weight.data.copy_(torch.tensor(values)) if framework == "pytorch" else weight.assign(values)
    return layer


@each_group
def test_the_layers_commute_with_gauge_transformations(framework, group):
    ops, (x, _) = ops_of(framework), point(group)
    g = GROUPS[group].haar(np.random.default_rng(1), (2, *x.shape[2:6]))
    fields = [tensor(ops, a) for a in (x, lattice.gauge_transform(x, g))]
    features = make(framework, "LoopFeatures", ["t x -t -x", "x x -t -x -x t"])
    assert_allclose(*(ops.to_numpy(features(y)) for y in fields), atol=1e-12)
    assert features(fields[0]).shape[1 if framework == "pytorch" else -1] == 4

    convolution = make(framework, "TransportConvolution", group, 1, 2)
    first, second = (
        ops.to_numpy(convolution(y, lattice.path_product(y, "t x -t -x")[:, None])) for y in fields
    )
    assert_allclose(
        second, first if group == "U1" else g[:, None] @ first @ dagger(g[:, None]), atol=1e-11
    )

    flow = make(framework, "StoutFlow", group)
    (first, logdet), (second, other) = ([*map(ops.to_numpy, flow(y))] for y in fields)
    assert_allclose(second, lattice.gauge_transform(first, g), atol=1e-11)
    assert_allclose(logdet, other)
    assert abs(first - x).reshape(*x.shape[:6], -1).max(-1).min() > 1e-7  # every link has moved
    assert_allclose(ops.to_numpy(flow.inverse(tensor(ops, first))), x, atol=1e-11)


def test_the_features_and_the_convolution_follow_their_formulas():
    x = point("SU3")[0]
    traces = np.trace(lattice.path_product(x, "t y -t -y"), axis1=-2, axis2=-1) / 3
    found = LoopFeatures()(torch.tensor(x)).numpy()
    assert_allclose(found[:, 2] + 1j * found[:, 3], traces, atol=1e-14)
    layer, w = make("pytorch", "TransportConvolution", "SU3", 2, 3), x[:, :2] + 2 * x[:, 2:]
    steps = [w]
    for mu, u in enumerate(x.swapaxes(0, 1)[:, :, None], 2):
        steps += [u @ np.roll(w, -1, mu) @ dagger(u), np.roll(dagger(u) @ w @ u, 1, mu)]
    kernel, bias = (a.detach().numpy() for a in layer.parameters())
    expected = np.einsum("osi,sci...->co...", kernel, steps)
    expected += bias.reshape(-1, *[1] * 6) * np.eye(3)
    assert_allclose(layer(torch.tensor(x), torch.tensor(w)).detach(), expected, atol=1e-12)


@pytest.mark.parametrize("spread", [0.5, 30])
@pytest.mark.parametrize("group", ["U1", "SU2", "SU3", "SU5"])
def test_the_log_jacobian_is_that_of_differences_for_any_weights(group, spread):
    shared = Couplings(group, [(0, 1), (1, 0)] if group != "SU5" else [(3, 1)], 4)
    weights, (z, v) = random_weights(shared, spread), point(group, 1, (2, 2, 2, 2))
    weights = {name: a / spread if "hidden" in name else a for name, a in weights.items()}
    x, logdet = shared.forward(weights, z)
    assert_allclose(shared.inverse(weights, x), z, atol=1e-11)
    # The other directions do not move, so they add nothing to the determinant.
    moving = slice(3, 4) if group == "SU5" else slice(2)
    steps = np.zeros((size := v[:, moving].size, *v.shape[1:]))
    steps[:, moving] = 1e-5 * np.eye(size).reshape(steps[:, moving].shape)
    ahead, behind = (
        shared.forward(weights, lattice.drift(z.repeat(size, 0), s))[0] for s in (steps, -steps)
    )
    change = ahead - behind if group == "U1" else lattice.to_algebra(ahead @ dagger(behind))
    expected = np.linalg.slogdet(change[:, moving].reshape(size, size) / 2e-5)[1]
    assert logdet[0] == pytest.approx(expected, abs=1e-6) and abs(expected) > 0.01


@pytest.mark.parametrize("group", ["U1", "SU2"])
def test_a_coupling_has_first_and_second_derivatives(framework, group):
    ops, (x, v), layer = (
        ops_of(framework),
        point(group),
        make(framework, "StoutCoupling", group, 1, 0),
    )

    def number(z):
        moved, logdet = layer(z)
        return projection(ops, moved) + ops.sum(logdet)

    for function in (squared_force(ops, number, v), lambda y: projection(ops, layer.inverse(y))):
        own, expected = slopes(ops, function, x, v)
        assert own == pytest.approx(expected, rel=1e-6)


def test_a_new_coupling_changes_nothing_and_its_weights_follow_the_seed():
    x, layers = torch.tensor(point("SU2")[0]), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        layers.append(StoutCoupling("su(2)", 0, 0))
    first, same, other = (next(layer.parameters()) for layer in layers)
    assert first.equal(same) and not first.equal(other)
    moved, logdet = layers[0](x)
    assert moved.allclose(x) and not logdet.any()


def test_mistakes_say_what_was_expected():
    x = torch.tensor(point("SU3")[0])
    mistakes = {
        "use one of U1, SU2": lambda: StoutCoupling("SO3", 0, 0),
        "direction=2: use a whole number from 0 to 1": lambda: StoutCoupling("U1", 2, 0),
        r"is for SU\(2\), and the links are SU\(3\)": lambda: StoutCoupling("SU2", 0, 0)(x),
        "need even extents": lambda: StoutCoupling("SU3", 0, 0)(x[:, :, :3]),
        "x is a NumPy array, and must be a PyTorch": lambda: StoutCoupling("SU3", 0, 0)(x.numpy()),
        r"need complex \[2, 3, 4": lambda: TransportConvolution("SU3", 3, 1)(x, x),
        "is not closed": lambda: LoopFeatures(["t x"]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ConfigError, match=message):
            mistake()
