"""The local bias: its window of links, and its exactness."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS
from l2hmc.lattice import window as window_module
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.lumps import Lumps, Smearing, stout_steps
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.window import ORDERS, Window
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers.bias import checks, local, pairing
from l2hmc.storage.checkpoint import read_checkpoint
from support import BIAS, SU3, assert_same_histories, needs_tensorflow

LOCAL = [*BIAS, "dynamics.group=SU2", "bias.move=local", "bias.local=3", "bias.smearing=2"]


@pytest.mark.parametrize(("shape", "c1", "lanes"), [((3, 4, 6, 4), 0, 2), ((4, 6, 4, 8), -0.3, 16)])
def test_a_window_acts_on_its_region_as_the_whole_lattice_would(monkeypatch, shape, c1, lanes):
    monkeypatch.setattr(window_module, "native_lanes", lambda _: lanes)
    lattice, radii = Lattice(NumpyOps(), GROUPS["SU2"], shape), (1.5, 3.0)
    action, smearing = plaquette_action(lattice, c1), Smearing(stout_steps(2), 0.0)
    lumps, window = Lumps(lattice, smearing, 2), Window(Sweeps(action), smearing.steps, radii, 2)
    middles = np.moveaxis(np.indices(shape), 0, -1) + np.eye(4).reshape(4, 1, 1, 1, 1, 4) / 2

    @settings(max_examples=8)
    @given(st.integers(0, 1), st.integers(0, ORDERS - 1), st.integers(0, 99))
    def holds(region, order, seed):
        x = Noise(lattice, False, (seed,)).links("hot", 0, 2)
        corners = np.random.default_rng(seed).integers(shape, size=(2, 4))
        lumps.put(x)
        window.read(lumps.links, corners)
        level = window.sweep(region, order, False)
        window.undo(np.array([False, True]))
        window.write(lumps.links)
        marked = lattice.geometry.site_numbers(corners[0])
        assert level[0] == pytest.approx(lumps.hypercube_levels()[0, marked], abs=1e-12)
        np.testing.assert_allclose(action.value(lumps.taken()), action.value(x), rtol=1e-12)

        moved = abs(lattice.to_numpy(lumps.links - x)).max(-1) > 0
        apart = (middles - corners[0] - 0.5 + np.array(shape) / 2) % shape - np.array(shape) / 2
        core, ball = (np.linalg.norm(apart, axis=-1) <= radii[n] for n in (0, region))
        assert np.array_equal(moved[0], ball & ~core if region else core) and not moved[1].any()
        assert np.array_equal(lattice.to_numpy(window.outside(region))[0, ..., 0] == 0, ball)

        window.read(lumps.links, corners)
        window.sweep(region, order, True)
        window.write(lumps.links)
        np.testing.assert_allclose(lumps.links[0], x[0], atol=1e-7)

    holds()


def test_the_checks_of_the_window_can_fail(make, monkeypatch):
    simulation, sweep = make(*LOCAL, "beta=2.5").simulation, Window.sweep

    def passed():
        return [own.passed for own in checks.check_window(simulation, simulation.learned.pairing)]

    assert passed() == [True] * 3
    monkeypatch.setattr(Window, "sweep", lambda own, part, order, _: sweep(own, part, order, 0) + 1)
    assert passed() == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "sign", "sign outside", "mark"])
def test_it_is_exact_unless_an_acceptance_or_the_mark_is_wrong(make, monkeypatch, fault):
    monkeypatch.setattr(pairing, "RADII", (0.9, 0.9, 1.4))  # most links then lie outside
    monkeypatch.setattr(local, "SHARES", (0.5, 0, 0.5))
    simulation = make(*LOCAL, "beta=2.2", "precision=float32").simulation
    accepting, softmax, calls = local.accepting, local.softmax, iter(range(10**6))

    def faulty(rise):
        is_outside = next(calls) % 4 == 3
        return accepting(-rise if fault == ("sign outside" if is_outside else "sign") else rise)

    monkeypatch.setattr(local, "accepting", faulty)
    monkeypatch.setattr(local, "softmax", lambda a, axis: softmax(a * (fault != "mark"), axis))
    finding = checks.check_swaps(simulation, simulation.learned.pairing, local=True)
    assert finding.passed == (not fault), finding.detail


@pytest.mark.slow
@needs_tensorflow
def test_resuming_threads_and_frameworks_change_nothing(make):
    words = [*LOCAL, "rng=portable", "annealing_schedule.beta_init=2"]
    make(*words, "steps.nera=3", "outdir=whole").run()
    make(*words, "steps.nera=1", "steps.test=0", "outdir=parts").run()
    second = ["steps.test=3", "framework=tensorflow", "threads=2"]
    make(*words, "steps.nera=3", "outdir=parts", *second).run()
    make(*words, "steps.nera=3", "outdir=parts").run()
    assert_same_histories("whole", "parts", ("eval", "train"))
    assert read_checkpoint(Path("parts/checkpoint.h5")).arrays["params/local_potential"].min() < 0


def test_the_lattice_or_the_weights_choose_the_kind(make):
    def is_local(*words):
        return make(*SU3, "network=bias", *words).simulation.learned.bias.local

    large, whole = "dynamics.latvolume=10x10x8x8", "load=su3-dbw2-8x8x8x8-beta0.95"
    assert is_local(large) and not is_local() and not is_local(large, whole)
    assert not is_local(large, "bias.move=overrelax")
    with pytest.raises(ConfigError, match=r"needs another bias\.move than local"):
        is_local(whole, "bias.move=local")
    assert is_local("dynamics.group=SU6", "load=large_n")
    with pytest.raises(ConfigError, match=r"needs bias\.move=local"):
        is_local("dynamics.group=SU6", "load=large_n", "bias.move=hmc")
