"""The fused sweeps against a plain NumPy version, link by link and with the same random numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from l2hmc.errors import ConfigError
from l2hmc.lattice import staples, sweeps
from l2hmc.lattice.loop_action import path_action, plaquette_action
from l2hmc.lattice.paths import orientations, parse_path
from l2hmc.lattice.sweeps import Sweeps
from support import dagger, lattice_for, su3_point

KEY = (0xA4093822, 0x299F31D0)


def swept(sweeper, x, beta, kinds):
    key = sweeper.lattice.key_field(KEY[0] + (KEY[1] << 32), np.arange(len(x)))
    return sweeper.run(x, beta, kinds, key)


def philox(counter, key):
    (a, b, c, d), (k0, k1) = map(int, counter), map(int, key)
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return [a, b, c, d]


def test_the_oracle_is_philox():
    """The known answer that comes with Random123."""
    found = philox([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], KEY)
    assert found == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def staple_sum(x, site, mu, c1):
    def product(*steps):
        at, result = np.array(site) + np.eye(4, dtype=int)[mu], np.eye(3)
        for nu, sign in steps:
            at[nu] += min(sign, 0)
            link = x[(nu, *at % x.shape[1:5])]
            result = result @ (link if sign > 0 else dagger(link))
            at[nu] += max(sign, 0)
        return result

    total, on, back = 0, (mu, 1), (mu, -1)
    for up, down in (((nu, s), (nu, -s)) for nu in range(4) if nu != mu for s in (1, -1)):
        total += (1 - 8 * c1) * product(up, back, down)
        if c1:
            total += c1 * (product(on, up, back, back, down) + product(up, back, back, down, on))
            total += c1 * product(up, up, back, down, down)
    return total


def su2(a, b):
    return np.array([[a, b], [-np.conj(b), np.conj(a)]])


def drawn(alpha, first, second, test, height, angle, azimuth):
    """A matrix with the weight exp(alpha h0), or None if the try fails."""
    angle = np.pi * (angle - 0.5)
    if alpha < 0.85:
        h0 = np.sqrt(second) * np.sin(angle)
        success = first < np.exp(alpha * (h0 - 1))
    else:
        h0 = 1 + (np.log(first) + np.cos(angle) ** 2 * np.log(second)) / alpha
        success = test**2 < (1 + h0) / 2
    if not success:
        return None
    radius, z = np.sqrt(1 - h0**2), 2 * height - 1
    turn = np.exp(2j * np.pi * (azimuth - 0.5))
    return su2(h0 + 1j * radius * z, radius * np.sqrt(1 - z**2) * turn)


def plain_sweep(x, order, beta, c1, call, key):
    """Updates x in place: by the heat bath with a key, and else by overrelaxation."""
    for site, mu in order:
        staples, link = staple_sum(x, site, mu, c1), x[(mu, *site)]
        if key is not None:
            number = np.ravel_multi_index((mu, *site), x.shape[:5])
            words = np.array([philox([number, 0, n, call], key) for n in range(5)], np.uint32)
            uniforms = iter(((words.view(np.int32).ravel() + 0.5) / 2**32 + 0.5)[:18].reshape(3, 6))
        for rows in ([0, 1], [1, 2], [0, 2]):
            m = (link @ staples)[np.ix_(rows, rows)]
            w = su2(m[0, 0] + m[1, 1].conj(), m[0, 1] - m[1, 0].conj()) / 2
            k = np.sqrt(np.linalg.det(w).real)
            h = dagger(w / k) if key is None else drawn(2 * beta * k / 3, *next(uniforms))
            if h is not None:
                link[rows] = h @ dagger(w / k) @ link[rows]


def order_of(lattice, sweeper):
    """The links in the order of the kernel, but one lane at a time."""
    entries = lattice.geometry.pattern(sweeper.terms, numbered=True).table[:, 0] >> 4
    return [
        (np.unravel_index(lattice.geometry.sites[entry // 4, lane], lattice.shape), entry % 4)
        for flags in sweeps._lane_groups(lattice.geometry, sweeper.terms)
        for entry in entries
        for lane in np.flatnonzero(flags)
    ]


def misses(shape, beta, c1, lanes=None):
    lattice, x = lattice_for(shape, most_lanes=lanes), su3_point(1, shape)[0]
    sweeper, differences = Sweeps(plaquette_action(lattice, c1)), []
    for kinds in ([False], [False, True]):
        # Rounding errors grow along a sweep, so the plain version makes only the last one.
        before, after = (
            lattice.links_to_numpy(swept(sweeper, lattice.links_from_numpy(x), beta, k))
            if k
            else x.copy()
            for k in (kinds[:-1], kinds)
        )
        key = KEY if kinds[-1] else None
        plain_sweep(before[0], order_of(lattice, sweeper), beta, c1, len(kinds) - 1, key)
        differences.append(abs(after - before))
    return np.array(differences)


@pytest.mark.parametrize(
    ("shape", "beta", "c1", "lanes"),
    [((2, 3, 2, 4), 6.0, 0, None), ((2, 2, 4, 2), 1.0, 0, 16), ((3, 3, 4, 4), 0.2, -1.4088, None)],
)
def test_sweeps_equal_the_plain_version(shape, beta, c1, lanes):
    found = misses(shape, beta, c1, lanes)
    # On random links, the last updates of a sweep see rounding errors grown by up to 10^10.
    assert np.quantile(found, 0.1) < 1e-13 and found.max() < 1e-3


def test_an_error_in_one_rectangle_staple_is_caught(monkeypatch):
    def planted(loops, dimensions):
        *rest, (loop, coefficient) = staples.staples_of(loops, dimensions)
        assert len(loop) == 6
        return (*rest, (loop, 0.9 * coefficient))

    monkeypatch.setattr(sweeps, "staples_of", planted)
    assert action_change((3, 3, 3, 4), "float64", -0.331) > 1e-6


def action_change(shape, dtype, c1, path=None):
    lattice = lattice_for(shape, dtype)
    action = plaquette_action(lattice, c1)
    if path:
        action += path_action(lattice, orientations(parse_path(path), 4), 0.1)
    x = lattice.links_from_numpy(su3_point(2, shape)[0])
    moved = swept(Sweeps(action), x, 1.0, [False] * 3)
    assert abs(moved - x).mean() > 0.3
    return abs(action.value(moved) / action.value(x) - 1).max()


@pytest.mark.parametrize(
    ("shape", "dtype", "c1", "path"),
    [
        ((2, 2, 2, 2), "float32", 0, None),
        ((5, 4, 6, 3), "float32", 0, None),
        ((3, 3, 3, 3), "float64", 0, None),
        ((3, 3, 4, 4), "float64", -1.4088, None),
        ((2, 3, 2, 4), "float64", 0, "x y z -x -y -z"),
    ],
)
def test_overrelaxation_keeps_the_action(shape, dtype, c1, path):
    assert action_change(shape, dtype, c1, path) < (1e-13 if dtype == "float64" else 1e-6)


def test_threads_and_prefetching_change_no_bit(monkeypatch):
    monkeypatch.setattr("l2hmc.kernels.cpu.program._WORK_WORTH_A_THREAD", 1)
    results, shape = [], (7, 3, 2, 4)
    for threads in (1, 2, 4):
        lattice = lattice_for(shape, threads=threads)
        x = lattice.links_from_numpy(su3_point(3, shape)[0])
        sweeper = Sweeps(plaquette_action(lattice))
        results.append(swept(sweeper, x, 5.0, [True, False, True]).tobytes())
        monkeypatch.setattr("l2hmc.kernels.cpu.engine._MOST_CACHED_BYTES", 0)
    assert len(set(results)) == 1


def test_staples_of_zero_leave_the_link_in_the_group():
    lattice = lattice_for((2, 2, 2, 2), "float32")
    nothing = path_action(lattice, lattice.plaquettes, 1e-30)
    x = lattice.links_from_numpy(su3_point(1, lattice.shape)[0])
    moved = swept(Sweeps(nothing), x, 6.0, [False, True])
    assert_allclose(np.linalg.det(lattice.links_to_numpy(moved)), 1, atol=1e-5)


def test_an_action_that_is_not_linear_in_a_link_is_refused():
    lattice = lattice_for((4, 4, 2, 4))
    with pytest.raises(ConfigError, match="passes through one link twice"):
        Sweeps(plaquette_action(lattice, -0.1))
