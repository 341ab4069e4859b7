"""Each observable against plain NumPy, and under a gauge transformation."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, polar

from l2hmc import lattice
from l2hmc.errors import ConfigError
from l2hmc.lattice.arguments import Links
from l2hmc.lattice.wilson_flow import flow_times
from l2hmc.observables.standard import built_in
from support import SU3, dagger, gauge_shift, gauge_transform, phase_point, su3_point, walk

X = lattice.flow(su3_point(2, (4, 3, 4, 6))[0], 0.1)


def rectangle(mu, nu, a, b, sense=(1, 1)):
    up, right = sense
    return [(mu, up)] * a + [(nu, right)] * b + [(mu, -up)] * a + [(nu, -right)] * b


def trace(matrices):
    return np.einsum("...ii", matrices).real


def algebra(matrices):
    part = (matrices - dagger(matrices)) / 2
    return part - np.einsum("...ii", part)[..., None, None] * np.eye(3) / 3


def plain_smearing(x, kind, weight, directions):
    result = x.copy()
    for mu in directions:
        sides = [(nu, sign) for nu in directions if nu != mu for sign in (1, -1)]
        staples = sum(walk(x, [(nu, sign), (mu, 1), (nu, -sign)]) for nu, sign in sides)
        if kind == "stout":
            result[:, mu] = expm(weight * algebra(staples @ dagger(x[:, mu]))) @ x[:, mu]
            continue
        mixed = (1 - weight) * x[:, mu] + weight * staples / len(sides)
        unitary = np.reshape([polar(m)[0] for m in mixed.reshape(-1, 3, 3)], mixed.shape)
        result[:, mu] = unitary / np.linalg.det(unitary)[..., None, None] ** (1 / 3)
    return result


def plain_loops(x, most_r, most_t):
    def mean(r, t):
        return sum(trace(walk(x, rectangle(i, 0, r, t))).mean((1, 2, 3, 4)) for i in (1, 2, 3)) / 9

    found = [[mean(r, t) for t in range(1, most_t + 1)] for r in range(1, most_r + 1)]
    return np.moveaxis(found, -1, 0)


@pytest.mark.parametrize("spatial", [False, True])
@pytest.mark.parametrize(("kind", "weight"), [("ape", 0.6), ("stout", 0.12)])
def test_smearing(kind, weight, spatial):
    expected = X
    for _ in range(2):
        expected = plain_smearing(expected, kind, weight, range(spatial, 4))
    assert_allclose(lattice.smear(X, kind, 2, weight, spatial), expected, atol=1e-9)
    turned = lattice.smear(gauge_transform(X)[0], kind, 2, weight, spatial)
    assert_allclose(turned, gauge_transform(expected)[0], atol=1e-9)


@pytest.mark.parametrize("kind", [None, "ape", "stout"])
def test_su3_wilson_loops(kind):
    links = lattice.smear(X, kind, 3, spatial=True) if kind else X
    for x in (X, gauge_transform(X)[0]):
        found = lattice.wilson_loops(x, max_r=2, max_t=3, smearing=kind, steps=3)
        assert_allclose(found, plain_loops(links, 2, 3), atol=1e-10)


def test_path_products_and_u1_loops():
    steps = [(0, 1), (3, -1), (1, 1), (1, 1), (0, -1)]
    assert_allclose(lattice.path_product(X, "t -z x x -t"), walk(X, steps), atol=1e-13)
    x = phase_point(2, (6, 8))[0]
    loop = lattice.path_product(x, "x x x t t -x -x -x -t -t").real.mean((1, 2))
    for links in (x, x + gauge_shift(x)):
        found = lattice.wilson_loops(links)
        assert found.shape == (2, 4, 3)
        assert_allclose(found[:, 2, 1], loop, atol=1e-13)
    assert_allclose(found[:, 0, 0], lattice.measure(x).plaqs)


def along_the_flow(x, time):
    own = Links(x).lattice
    measurer = built_in(own, flow_times(time, 0.1), ["plaquette_energy", "improved_charge"])
    return measurer.measure(own.links_from_numpy(x))


def test_the_improved_charge_and_the_energy_of_the_plaquette():
    flowed = lattice.flow(X, 0.2)

    def clover(mu, nu, a, b):
        leaves = [(mu, nu, a, b, (s, s)) for s in (1, -1)] + [
            (nu, mu, b, a, (s, -s)) for s in (1, -1)
        ]
        return algebra(sum(walk(flowed, rectangle(*leaf)) for leaf in leaves) / 4)

    planes = list(combinations(range(4), 2))
    tx, ty, tz, xy, xz, yz = (
        5 / 3 * clover(*p, 1, 1) - (clover(*p, 2, 1) + clover(*p, 1, 2)) / 6 for p in planes
    )
    charge = trace(xy @ tz - xz @ ty + tx @ yz).sum((1, 2, 3, 4)) / (4 * np.pi**2)
    energy = 2 * sum(
        (3 - trace(walk(flowed, rectangle(*p, 1, 1)))).mean((1, 2, 3, 4)) for p in planes
    )
    for x in (X, gauge_transform(X)[0]):
        found = along_the_flow(x, 0.2)
        assert_allclose(found["Q_improved"], charge, atol=1e-10)
        assert_allclose([found["E_plaq"], found["flow_E_plaq"][-1]], [energy, energy], atol=1e-10)


def test_the_error_of_the_improved_charge_falls_as_a_to_the_fourth():
    """One unit of abelian flux through two planes has the charge 2, up to its sign."""
    errors = []
    for n in (4, 8):
        t, x, y, z = np.indices((n,) * 4)
        angles = 2 * np.pi / n**2 * np.array([-n * x * (t == n - 1), t, -n * z * (y == n - 1), y])
        links = np.exp(1j * angles[..., None] * [1, -1, 0])[None, ..., None] * np.eye(3)
        found = along_the_flow(links, 0)
        errors.append([abs(abs(found[name][0]) - 2) for name in ("Q", "Q_improved")])
    assert errors[1][1] < errors[1][0] and errors[0][1] / errors[1][1] > 14


@pytest.mark.slow
def test_both_engines_and_frameworks_record_the_same(make, framework):
    settings = [*SU3, "observables=[wilson_loops,improved_charge,plaquette_energy]"]
    settings += ["wilson_loops.smearing=ape", "wilson_loops.steps=1", "dynamics.eps_hmc=1e-12"]
    settings += [f"framework={framework}", "kernels=false", "hmc.nleapfrog=1", "flow.time=0"]
    x = su3_point(1)[0]
    history = make(*settings).evaluate("hmc", x=x, eval_steps=1)
    assert history["wilson_loops"].dims == ("chain", "draw", "R", "T") and history["R"][0] == 1
    expected = lattice.wilson_loops(x, smearing="ape", steps=1)
    assert_allclose(history["wilson_loops"][:, 0], expected, atol=1e-9)
    assert_allclose(history["Q_improved"][:, 0], along_the_flow(x, 0)["Q_improved"], atol=1e-9)


def test_bad_arguments_are_named():
    x = phase_point()[0]
    for call, said in [
        (lambda: lattice.smear(x, "ape", spatial=True), "no spatial smearing"),
        (lambda: lattice.smear(X, "hyp"), "use one of ape, stout"),
        (lambda: lattice.smear(X, "stout", weight=0.15), "roughens the field: use 1/8"),
        (lambda: lattice.wilson_loops(X, smearing="stout", weight=0.25), "use 1/6 or less"),
        (lambda: lattice.wilson_loops(X, smearing="ape", weight=0.9), "use 2/3 or less"),
        (lambda: lattice.wilson_loops(X, max_r=3), "does not fit"),
        (lambda: lattice.path_product(x, "y"), "only the directions t and x"),
    ]:
        with pytest.raises(ConfigError, match=said):
            call()


@pytest.mark.parametrize(
    ("kind", "weight", "spatial"),
    [("ape", 2 / 3, True), ("ape", 3 / 4, False), ("stout", 1 / 6, True), ("stout", 1 / 8, False)],
)
def test_the_largest_weights_that_are_allowed_still_smooth(kind, weight, spatial):
    noise = np.random.default_rng(0).normal(size=(1, 4, 4, 4, 4, 4, 3, 3, 2)).view(complex)[..., 0]
    noise = noise - dagger(noise)
    x = expm(0.1 * (noise - np.einsum("...ii", noise)[..., None, None] * np.eye(3) / 3))

    def roughness(links):
        loops = lattice.path_product(links, "x y -x -y")
        return 1 - np.einsum("...ii", loops).real.mean() / 3

    assert roughness(lattice.smear(x, kind, 40, weight, spatial)) < 0.1 * roughness(x)
