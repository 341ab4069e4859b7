from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from l2hmc.group import su3
from l2hmc.lattice import measure
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.fields import SU3Lattice
from l2hmc.lattice.flow import flow_times
from l2hmc.observables.standard import su3_observables
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.samplers.metropolis import Metropolis
from l2hmc.lattice.noise import Noise
from support import dagger, gauge_transform, su3_point, walk

SHAPE = (5, 4, 3, 6)
C1 = [0.0, -1 / 12, -0.331, -1.4088]


def generators():
    found = np.zeros((8, 3, 3), complex)
    for first, (i, j) in zip((0, 3, 5), ((0, 1), (0, 2), (1, 2)), strict=True):
        found[first, i, j] = found[first, j, i] = 1
        found[first + 1, i, j], found[first + 1, j, i] = -1j, 1j
    found[2], found[7] = np.diag([1, -1, 0]), np.diag([1, 1, -2]) / np.sqrt(3)
    return 0.5j * found


def mean_loop(x, long, short):
    loops = [
        walk(x, [(mu, 1)] * long + [(nu, 1)] * short + [(mu, -1)] * long + [(nu, -1)] * short)
        for mu, nu in permutations(range(4), 2)
    ]
    return np.einsum("pc...ii->c...", loops).real.mean((1, 2, 3, 4)) / 36


def test_observables_follow_their_definitions_and_are_gauge_invariant():
    x = su3_point(2, SHAPE)[0]
    lattice = SU3Lattice(NumpyOps(), SHAPE, "float64")
    fields = [lattice.links_from_numpy(a) for a in (x, gauge_transform(x)[0])]
    found, other = (su3_observables(lattice, flow_times(0.2, 0.1)).measure(f) for f in fields)
    for name, value in found.items():
        assert_allclose(other[name], value, atol=1e-12, err_msg=name)
    assert_allclose(found["plaqs"], mean_loop(x, 1, 1), atol=1e-14)
    assert_allclose(found["p4x4"], mean_loop(x, 4, 4), atol=1e-14)
    polyakov = np.einsum("c...ii->c...", walk(x, [(0, 1)] * 5)).mean((1, 2, 3, 4)) / 3
    assert_allclose(found["polyakov_re"] + 1j * found["polyakov_im"], polyakov, atol=1e-14)
    action = 6 * (1 + 8 * 0.331) * (1 - mean_loop(x, 1, 1)) - 12 * 0.331 * (1 - mean_loop(x, 2, 1))
    assert_allclose(plaquette_action(lattice, -0.331).value(fields[0]), action * np.prod(SHAPE))
    assert_allclose(measure(x).charges.sinQ, found["sinQ"])


def test_a_field_of_uniform_flux_has_its_charge():
    t, x, y, z = np.indices((8,) * 4)
    unit = 2 * np.pi / 64
    angles = np.stack([-8 * unit * x * (t == 7), unit * t, -8 * unit * z * (y == 7), unit * y])
    links = np.exp(1j * angles[None, ..., None] * [1, -1, 0])[..., None] * np.eye(3)
    charges = measure(links, flow_time=0.2).charges
    assert abs(charges.intQ) == 2 and charges.sinQ == pytest.approx(charges.intQ, rel=0.01)


@pytest.mark.parametrize("c1", C1)
def test_force_against_finite_differences(c1):
    lattice = SU3Lattice(NumpyOps(), SHAPE, "float64")
    action = plaquette_action(lattice, c1)
    x, v = su3_point(2, SHAPE)
    x, v = lattice.links_from_numpy(x), lattice.momenta_from_numpy(v)
    slope = (
        action.value(lattice.drift(x, 1e-5 * v)) - action.value(lattice.drift(x, -1e-5 * v))
    ) / 2e-5
    assert_allclose(lattice.chain_sum(action.force(x) * v), slope, rtol=1e-6)


@pytest.mark.parametrize("threads", [None, 1])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 3e-5)])
def test_exponential_against_scipy(threads, dtype, tolerance):
    lattice = SU3Lattice(NumpyOps(), (2, 2, 2, 2), dtype, threads=threads)
    norms = np.r_[0, 1e-12, 1e-4, np.linspace(0.1, 10, 12), 40]
    v = su3_point(len(norms), lattice.shape)[1]
    v[:, 0, 0, 0, 0, 0], v[:, 1, 0, 0, 0, 0] = (
        np.eye(8)[7],
        np.eye(8)[2],
    )  # degenerate, and singular
    v *= (
        norms[:, None, None, None, None, None]
        / np.linalg.norm(np.tensordot(v, generators(), 1), 2, (-2, -1))
    )[..., None]
    unit = lattice.links_from_numpy(np.broadcast_to(np.eye(3), (len(v), *lattice.link_shape)))
    found = lattice.links_to_numpy(lattice.drift(unit, lattice.momenta_from_numpy(v)))
    assert_allclose(found[:-1], expm(np.tensordot(v[:-1], generators(), 1)), atol=tolerance)
    assert np.isnan(found[-1]).all(), "past its range it must not return a wrong link"


def test_hot_starts_are_haar_random_and_projection_only_removes_rounding():
    links = su3.haar(np.random.default_rng(0), (40000,))
    trace = np.einsum("nii->n", links)
    moments = [trace.mean(), (abs(trace) ** 2).mean(), (trace**3).mean()]
    assert_allclose(moments, [0, 1, 1], atol=0.04)
    lattice = SU3Lattice(NumpyOps(), SHAPE, "float64")
    x = su3_point(1, SHAPE)[0]
    assert_allclose(
        lattice.links_to_numpy(lattice.project(lattice.links_from_numpy(x))), x, atol=1e-13
    )
    mended = lattice.links_to_numpy(lattice.project(lattice.links_from_numpy(x + 1e-5)))
    assert_allclose(mended @ dagger(mended) - np.eye(3), 0, atol=1e-14)
    assert_allclose(np.linalg.det(mended), 1, atol=1e-14)


@pytest.mark.parametrize("name", INTEGRATORS)
def test_dh_scales_with_the_order_of_the_integrator(name):
    lattice = SU3Lattice(NumpyOps(), (2, 4, 2, 2), "float64")
    metropolis = Metropolis(lattice, plaquette_action(lattice, -1 / 12))
    noise, beta, errors = Noise(lattice, True, (0,)), np.array(5.0), []
    x, v = noise.links("hot", 5.0, 3), noise.momenta(3)
    for steps in (8, 16):
        there = MolecularDynamics(metropolis, 0).integrate(
            HmcSettings(name, 0.5 / steps, steps), x, v, beta, noise
        )
        errors.append(np.linalg.norm(metropolis.energy_change(x, v, there, beta)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(INTEGRATORS[name].order, abs=0.1)


def test_the_flow_is_of_third_order_and_takes_whole_steps():
    x, ends = su3_point(1, (4, 2, 2, 4))[0], []
    for step in (0.04, 0.02, 0.01):
        lattice = SU3Lattice(NumpyOps(), (4, 2, 2, 4), "float64")
        ends.append(
            su3_observables(lattice, flow_times(0.4, step)).measure(lattice.links_from_numpy(x))[
                "E"
            ][0]
        )
    assert np.log2((ends[0] - ends[1]) / (ends[1] - ends[2])) == pytest.approx(3, abs=0.3)
    steps = [len(flow_times(*case)) - 1 for case in ((1, 0.1), (0.9, 0.03), (0.25, 0.1), (0, 0.1))]
    assert steps == [10, 30, 3, 0]
