"""The public functions on the tensors of both frameworks, with their derivatives."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from l2hmc import lattice, quarks
from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS
from support import (
    algebra_components,
    dagger,
    generators,
    needs_tensorflow,
    random_point,
    walk,
)
from tensors import ops_of, projection, slopes, squared_force, tensor

each_group = pytest.mark.parametrize("group", ["U1", "SU2", "SU3"])
FUNCTIONS = {
    "action": partial(lattice.action, beta=2.0),
    "force": partial(lattice.force, beta=2.0),
    "charge": lattice.charge,
    "flow": partial(lattice.flow, time=0.1),
    "stout": partial(lattice.smear, kind="stout"),
    "ape": partial(lattice.smear, kind="ape", weight=0.2),
    "loops": partial(lattice.wilson_loops, max_r=1, max_t=2),
    "path": partial(lattice.path_product, path="t -x -t"),
    "algebra": lambda x: lattice.to_algebra(lattice.path_product(x, "t x -t -x")),
    "turned": lambda x: lattice.gauge_transform(x, x[:, 1]),
    "p4x4": lambda x: lattice.measure(x, flow_time=0.1).p4x4,
}


def point(group, shape=(4, 2, 2, 4)):
    group = GROUPS[group]
    return random_point(group, 2, (4, 6) if group.abelian else shape)


@each_group
def test_each_function_gives_numpys_result_and_the_gradient_of_differences(framework, group):
    ops, (x, v) = ops_of(framework), point(group)
    for name, function in FUNCTIONS.items():
        found = function(given := tensor(ops, x))
        assert type(found) is type(given)
        assert_allclose(ops.to_numpy(found), function(x), atol=1e-10, err_msg=name)
        own, expected = slopes(ops, lambda y, f=function: projection(ops, f(y)), x, v)
        assert own == pytest.approx(expected, rel=1e-6) and abs(own) > 1e-4, name


@each_group
def test_second_derivatives_are_those_of_differences(framework, group):
    ops, (x, v) = ops_of(framework), point(group)
    for name in ("action", "charge", "flow", "path") if framework == "pytorch" else ("stout",):
        square = squared_force(ops, lambda y, f=FUNCTIONS[name]: projection(ops, f(y)), v)
        own, expected = slopes(ops, square, x, v)
        assert own == pytest.approx(expected, rel=1e-6) and abs(own) > 1e-4, name


@pytest.mark.parametrize("group", ["SU2", "SU3", "SU4"])
def test_the_new_functions_follow_their_formulas(group):
    (x, v), n = point(group, (3, 2, 2, 4)), int(group[-1])
    planes = [(mu, nu) for mu in range(4) for nu in range(mu)]
    loops = [walk(x, [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]) for mu, nu in planes]
    traces = np.einsum("p...ii->...", loops).real.sum((1, 2, 3, 4)) / n
    assert_allclose(lattice.action(x, 1.7), 1.7 * (6 * 48 - traces))
    step = np.tensordot(v, generators(n), 1)
    assert_allclose(
        lattice.drift(x, v), torch.matrix_exp(torch.tensor(step)).numpy() @ x, atol=1e-12
    )
    assert_allclose(lattice.to_algebra(step + 2j * np.eye(n) + x + dagger(x)), v, atol=1e-12)
    assert_allclose(
        lattice.to_algebra(x[0, 0, 0, 0, 0, 0]), algebra_components(x)[0, 0, 0, 0, 0, 0]
    )
    g = x[:, 2]
    turned = [g @ x[:, mu] @ dagger(np.roll(g, -1, mu + 1)) for mu in range(4)]
    assert_allclose(lattice.gauge_transform(x, g), np.stack(turned, 1), atol=1e-12)
    ahead, behind = (lattice.action(lattice.drift(x, s * v), 1.7, -0.3) for s in (1e-5, -1e-5))
    along = (lattice.force(x, 1.7, -0.3) * v).reshape(2, -1).sum(1)
    assert_allclose(along, (ahead - behind) / 2e-5, rtol=1e-6)


def test_those_of_u1_are_formulas_of_angles():
    x, v = random_point(GROUPS["U1"], 2, (8, 8))
    angles = x[:, 0] + np.roll(x[:, 1], -1, 1) - np.roll(x[:, 0], -1, 2) - x[:, 1]
    assert_allclose(lattice.action(x, 3), 3 * (1 - np.cos(angles)).sum((1, 2)))
    assert_allclose(lattice.charge(x), np.sin(angles).sum((1, 2)) / (2 * np.pi))
    assert_allclose(lattice.drift(x, v), x + v)
    assert_allclose(lattice.to_algebra(lattice.path_product(x, "t x -t -x")), np.sin(angles))
    assert lattice.to_algebra(x[:, 0] + 0j, group="SU8").shape == (2, 63)
    turned = lattice.gauge_transform(x, v[:, 0])
    assert_allclose(turned[:, 1], x[:, 1] + v[:, 0] - np.roll(v[:, 0], -1, 2))


def test_a_tensor_keeps_its_precision_and_beta_may_be_learned(framework):
    ops, (x, _) = ops_of(framework), point("SU3")
    single = tensor(ops, x.astype(np.complex64))
    assert (
        ops.dtype_name(lattice.force(single, 1))
        == ops.dtype_name(lattice.charge(single))
        == "float32"
    )
    found = ops.gradient(lambda b: (lattice.action(single, b), None), ops.asarray(2.0, "float64"))[
        0
    ]
    assert float(found) == pytest.approx(lattice.action(x, 1).sum(), rel=1e-5)


@needs_tensorflow
def test_they_run_inside_a_graph():
    import tensorflow as tf

    ops, (x, v) = ops_of("tensorflow"), point("SU2")
    square = squared_force(ops, lambda y: lattice.action(lattice.smear(y, "stout"), 1.0), v)
    for function in (lambda y: ops.gradient(lambda z: (square(z), None), y)[0], FUNCTIONS["ape"]):
        assert_allclose(
            tf.function(function, autograph=False)(tf.constant(x)),
            function(tf.constant(x)),
            atol=1e-9,
        )


@pytest.mark.parametrize(("group", "csw"), [("U1", 0.0), ("SU2", 1.0), ("SU3", 1.0)])
def test_quarks_have_first_derivatives(framework, group, csw):
    ops, (x, v) = ops_of(framework), point(group, (4, 2, 2, 2))
    shape = (2, 4, 6, 2, 1) if group == "U1" else (2, 4, 2, 2, 2, 4, x.shape[-1])
    psi, change = np.random.default_rng(1).normal(size=(2, *shape, 2)).view(complex)[..., 0]
    for function in (partial(f, kappa=0.1, csw=csw) for f in (quarks.dirac, quarks.solve)):
        assert_allclose(ops.to_numpy(function(tensor(ops, x), tensor(ops, psi))), function(x, psi))
        own, expected = slopes(
            ops, lambda y, f=function: projection(ops, f(y, tensor(ops, psi))), x, v
        )
        assert own == pytest.approx(expected, rel=1e-6)

        def linear(parts, f=function):
            return projection(ops, f(tensor(ops, x), ops.as_complex(parts))), None

        parts, direction = (ops.as_real(tensor(ops, a)) for a in (psi, change))
        along = ops.sum(ops.gradient(linear, parts)[0] * direction)
        assert float(along) == pytest.approx(float(linear(direction)[0]))


def test_the_pion_has_a_gradient_and_no_second_derivative(framework):
    ops, (x, v) = ops_of(framework), point("U1")
    assert_allclose(ops.to_numpy(quarks.pion(tensor(ops, x), 0.1)), quarks.pion(x, 0.1))

    def function(y):
        return projection(ops, quarks.pion(y, 0.1))

    own, expected = slopes(ops, function, x, v)
    assert own == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ConfigError, match="no second"):
        slopes(ops, squared_force(ops, function, v), x, v)


def test_mistakes_say_what_was_expected():
    x, v = map(torch.tensor, point("SU3"))
    mistakes = {
        r"complex \[chain, 4, T, X, Y, Z, N, N\].* not complex128 \[4, 4": lambda: lattice.charge(
            x[0]
        ),
        "single or double precision, not float16": lambda: lattice.charge(
            v[:, :2, :, :, 0, 0, 0].half()
        ),
        r"need real \[2, 4, 4, 2, 2, 4, 8\]": lambda: lattice.drift(x, v[..., :3]),
        "v is complex128": lambda: lattice.drift(x, v + 0j),
        "v is a NumPy array, and must be a PyTorch tensor on cpu": lambda: lattice.drift(
            x, v.numpy()
        ),
        "v is a PyTorch tensor on meta, and must be .* on cpu": lambda: lattice.drift(
            x, v.to("meta")
        ),
        r"\[chain, \*latvolume, N, N\]": lambda: lattice.gauge_transform(x, x),
        "beta is .* must be one real number": lambda: lattice.action(x, [1.0, 2.0]),
        "c1 must be a plain real number": lambda: lattice.action(x, 1, torch.tensor(0.1)),
        "c1=0.1 needs links of SU2 to SU8": lambda: lattice.action(point("U1")[0], 1, 0.1),
        r"must be matrices \[..., N, N\]": lambda: lattice.to_algebra(v),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ConfigError, match=message):
            mistake()
