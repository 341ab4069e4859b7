"""The same tests of each gauge group, against plain NumPy on its matrices."""

from itertools import combinations, permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, polar

from l2hmc.lattice import measure
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.loops import mean_loop, polyakov_loop
from l2hmc.lattice.smearing import smeared
from l2hmc.lattice.static_loops import LoopSettings
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.wilson_flow import flow_step, flow_times
from l2hmc.observables.standard import built_in
from support import (
    dagger,
    each_group,
    fields_of,
    generators,
    lattice_for,
    random_point,
    shape_for,
    walk,
)


def trace(matrices):
    return np.einsum("...ii", matrices) / matrices.shape[-1]


def mean(field):
    return field.reshape(len(field), -1).mean(1)


def plain_loop(x, long, short, planes=None):
    return np.mean(
        [
            mean(
                trace(
                    walk(
                        x,
                        [(mu, 1)] * long
                        + [(nu, 1)] * short
                        + [(mu, -1)] * long
                        + [(nu, -1)] * short,
                    )
                ).real
            )
            for mu, nu in planes or permutations(range(x.shape[1]), 2)
        ],
        0,
    )


@each_group
def test_observables_follow_their_definitions_and_are_gauge_invariant(group):
    lattice = lattice_for((5, 4, 3, 2)[: group.dimensions], group=group)
    links, planes = random_point(group, 2, lattice.shape)[0], len(lattice.plaquettes)
    fields = [
        *map(
            lattice.links_from_numpy,
            (links, lattice.gauge_transformed(np.random.default_rng(1), links)),
        )
    ]
    observables = built_in(lattice, flow_times(0.2, 0.1), ["wilson_loops"], LoopSettings(2, 3))
    (found, other), x = map(observables.measure, fields), group.matrices(links)
    assert abs(fields[0] - fields[1]).mean() > 0.1
    for name, value in found.items():
        assert_allclose(other[name], value, atol=1e-12, err_msg=name)
    assert_allclose(found["plaqs"], plain_loop(x, 1, 1), atol=1e-14)
    assert_allclose(found["p4x4"], plain_loop(x, 4, 4), atol=1e-14)
    in_time = [(i, 0) for i in range(1, group.dimensions)]
    assert_allclose(found["wilson_loops"][1, 2], plain_loop(x, 2, 3, in_time), atol=1e-14)
    assert_allclose(
        [1, 1j] @ polyakov_loop(lattice, fields[0]), mean(trace(walk(x, [(0, 1)] * 5))), atol=1e-14
    )
    action = (1 + 8 * 0.331) * (1 - plain_loop(x, 1, 1)) - 2 * 0.331 * (1 - plain_loop(x, 2, 1))
    assert_allclose(
        plaquette_action(lattice, -0.331).value(fields[0]), planes * action * np.prod(lattice.shape)
    )
    assert_allclose(measure(links).charges.sinQ, found["sinQ"])


def test_a_field_of_uniform_flux_has_its_charge():
    t, x, y, z = np.indices((8,) * 4)
    unit = 2 * np.pi / 64
    angles = np.stack([-8 * unit * x * (t == 7), unit * t, -8 * unit * z * (y == 7), unit * y])
    links = np.exp(1j * angles[None, ..., None] * [1, -1, 0])[..., None] * np.eye(3)
    charges = measure(links, flow_time=0.2).charges
    assert abs(charges.intQ) == 2 and charges.sinQ == pytest.approx(charges.intQ, rel=0.01)


@each_group
@pytest.mark.parametrize("engine", ["cpu", "portable"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 3e-5)])
def test_exponential_against_scipy(group, engine, dtype, tolerance):
    lattice = lattice_for((2, 2, 2, 2)[: group.dimensions], dtype, engine, group=group)
    # With more colours, the range ends sooner if many eigenvalues are large.
    norms = np.r_[0, 1e-12, 1e-4, np.linspace(0.1, 10 if group.colours < 4 else 6, 12), 40]
    basis = generators(group.colours)
    v = np.random.default_rng(0).normal(
        size=(len(norms), np.prod(lattice.link_shape[: 1 + group.dimensions]), len(basis))
    )
    v[:, 0], v[:, 1] = np.eye(len(basis))[[-1, 0]]  # degenerate, and singular
    v *= (norms[:, None] / np.linalg.norm(np.tensordot(v, basis, 1), 2, (-2, -1)))[..., None]
    unit = lattice.links_from_numpy(np.stack([lattice.starts["cold"](None, 0)] * len(v)))
    found = group.matrices(
        lattice.links_to_numpy(lattice.drift(unit, lattice.momenta_from_numpy(v)))
    )
    expected = expm(np.tensordot(v, basis, 1)).reshape(found.shape)
    assert_allclose(found[:-1], expected[:-1], atol=tolerance)
    assert group.abelian or np.isnan(found[-1]).all(), (
        "past its range it must not return a wrong link"
    )


@each_group
def test_hot_starts_are_haar_random_and_projection_only_removes_rounding(group):
    traces = group.colours * trace(group.matrices(group.haar(np.random.default_rng(0), (40000,))))
    assert_allclose([traces.mean(), (abs(traces) ** 2).mean()], [0, 1], atol=0.025)
    # N links hold one singlet of SU(N).
    powers = traces**group.colours
    assert abs(powers.mean() - (not group.abelian)) < 3 * powers.std() / 200
    lattice = lattice_for(shape_for(group), group=group)
    x = fields_of(lattice)[0]
    assert_allclose(lattice.project(x), x, atol=1e-12)
    mended = group.matrices(lattice.links_to_numpy(lattice.project(x + 1e-5)))
    assert_allclose(mended @ dagger(mended) - np.eye(group.colours), 0, atol=1e-14)
    assert group.abelian or np.allclose(np.linalg.det(mended), 1, rtol=0, atol=1e-14)


@each_group
def test_the_flow_is_of_third_order_and_takes_whole_steps(group):
    lattice, ends = lattice_for(shape_for(group), group=group), []
    for steps in (10, 20, 40):
        x = fields_of(lattice, 1)[0]
        for _ in range(steps):
            x = flow_step(lattice, x, 0.4 / steps)
        ends.append(x)
    assert np.log2(
        np.divide(*np.linalg.norm(np.diff(np.reshape(ends, (3, -1)), axis=0), axis=1))
    ) == pytest.approx(3, abs=0.3)
    steps = [len(flow_times(*case)) - 1 for case in ((1, 0.1), (0.9, 0.03), (0.25, 0.1), (0, 0.1))]
    assert steps == [10, 30, 3, 0]


@each_group
def test_smearing_and_the_speed_of_the_flow(group):
    lattice, unit = lattice_for(shape_for(group), group=group), np.eye(group.colours)
    x, v = fields_of(lattice, 1)
    x = lattice.drift(lattice.links_from_numpy(lattice.starts["cold"](None, 0)[None]), v, 0.3)

    def matrices(links):
        return group.matrices(lattice.links_to_numpy(links))

    u, directions = matrices(x), range(group.dimensions)
    staples = np.stack(
        [
            sum(
                walk(u, [(nu, s), (mu, 1), (nu, -s)])
                for nu in directions
                if nu != mu
                for s in (1, -1)
            )
            for mu in directions
        ],
        1,
    )
    pull = (staples @ dagger(u) - u @ dagger(staples)) / 2
    pull -= trace(pull)[..., None, None] * unit * (not group.abelian)
    assert_allclose(
        matrices(smeared(lattice, x, "stout", 1, 0.1, False)), expm(0.1 * pull) @ u, atol=1e-12
    )
    assert_allclose(matrices(flow_step(lattice, x, 1e-5)), expm(1e-5 * pull) @ u, atol=1e-8)
    mixed = 0.4 * u + 0.6 * staples / (2 * group.dimensions - 2)
    ape = np.reshape([polar(m)[0] for m in mixed.reshape(-1, *unit.shape)], u.shape)
    ape /= np.linalg.det(ape)[..., None, None] ** (0 if group.abelian else 1 / group.colours)
    assert_allclose(matrices(smeared(lattice, x, "ape", 1, 0.6, False)), ape, atol=1e-9)


def one_link_mean(group, beta):
    """The mean of Re tr U / N with the weight exp(beta Re tr U / N), by Weyl's formula."""
    size, grid = group.colours, np.linspace(-np.pi, np.pi, 24, endpoint=False)
    angles = np.reshape(np.meshgrid(*[grid] * max(size - 1, 1)), (max(size - 1, 1), -1))
    phases = np.exp(1j * (angles if group.abelian else np.r_[angles, [-angles.sum(0)]]))
    weights = np.exp(beta * phases.real.mean(0))
    for a, b in combinations(phases, 2):
        weights *= abs(a - b) ** 2
    return np.average(phases.real.mean(0), weights=weights)


@each_group
@pytest.mark.parametrize("coupling", [0.3, 3.0])
def test_the_heat_bath_finds_the_exact_plaquette_of_planes_that_do_not_interact(group, coupling):
    """With loops in one plane alone, each plaquette of a large plane is independent."""
    lattice = lattice_for((8, 8, 2, 2)[: group.dimensions], group=group)
    beta, chains = coupling * group.colours**2 / 2, 64 if group.abelian else 8
    # Loops through a link along y or z have the weight 0.
    weights = np.zeros((chains, group.dimensions, *lattice.shape))
    weights[:, :2] = 1
    sweeps = Sweeps(plaquette_action(lattice).weighted(weights))
    x = fields_of(lattice, chains)[0]
    means = []
    for key in range(50):
        x = sweeps.run(x, beta, [True, False], lattice.key_field(key, np.arange(chains)))
        means.append(mean_loop(lattice, x, lattice.plaquettes[:1]))
    by_chain = np.mean(means[20:], 0)
    error = by_chain.std(ddof=1) / np.sqrt(chains)
    assert abs(by_chain.mean() - one_link_mean(group, beta)) < 4 * error < 0.012


@each_group
def test_overrelaxation_keeps_the_action_and_moves_far(group):
    lattice = lattice_for(shape_for(group), group=group)
    action, x = plaquette_action(lattice), fields_of(lattice)[0]
    moved = Sweeps(action).run(x, 1.0, [False] * 3, lattice.key_field(0, np.arange(2)))
    assert abs(moved - x).mean() > 0.25
    assert_allclose(action.value(moved), action.value(x), rtol=1e-13)
