"""The learned shift in many patches at once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from l2hmc.build.theory import exact_values
from l2hmc.configs import get_experiment
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.network.shift import PatchShift
from l2hmc.samplers import Noise, State
from l2hmc.samplers.learned import tiles
from support import lattice_for, pull, quick_config

SHIPPED = ["seed=1", "threads=1", "compile=false", "steps.nera=0", "load=u1-tiled-beta6"]


@given(st.tuples(st.integers(2, 14), st.integers(2, 14)), st.integers(2, 6), st.integers(0, 99))
def test_the_patches_changes_add_up_to_that_of_the_action(shape, side, seed):
    """With any patches accepted, which holds only if they share no plaquette."""
    rng, lattice = np.random.default_rng(seed), lattice_for(shape)
    action, network = plaquette_action(lattice), PatchShift(lattice.ops, "float64", 2, side, shape)
    shift = network.apply({"shift": rng.normal(size=(2, side - 1, side - 1))}, 1.0)
    x, decided = lattice.links_from_numpy(rng.normal(size=(5, 2, *shape))), []

    def at_random(ops, change, uniforms):
        decided.extend([change, uniforms < 0.5])
        return decided[1], uniforms

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "decide", at_random)
        move = tiles.TiledShift(lattice, shift.reshape(2, *shape), side)
        state, _ = move.step(State(x, {}), 2.0, Noise(lattice, True, (seed,)))
    change, accepted = decided
    assert len(change) == max(shape[0] // side, 1) * max(shape[1] // side, 1) and change.all()
    assert_allclose(
        2 * (action.value(state.x) - action.value(x)), (change * accepted).sum(0), atol=1e-9
    )


def pulls(volume, beta, most_error=0.025):
    settings = [*SHIPPED, f"dynamics.latvolume={volume}", f"beta={beta}", "start=cold"]
    experiment = get_experiment([*settings, "steps.therm=60"])
    history = experiment.evaluate(nchains=128, eval_steps=150)
    exact = exact_values(experiment.config, beta)
    charge = pull(history["intQ"], exact["Q2"], np.square)
    plaquette = pull(history["plaqs"], exact["plaqs"])
    assert charge[1] < most_error * exact["Q2"] and plaquette[1] < 0.002
    return charge[0], plaquette[0]


@pytest.mark.parametrize(("volume", "beta"), [("12x20", 6), ("17x9", 6), ("5x7", 2), ("6x19", 3)])
def test_the_shipped_sampler_is_exact_on_any_lattice(volume, beta):
    assert max(pulls(volume, beta)) < 4


def test_that_catches_one_decision_for_all_patches_of_a_row(monkeypatch):
    decide = tiles.decide
    monkeypatch.setattr(
        tiles, "decide", lambda ops, change, u: decide(ops, 0 * change + change[0], u)
    )
    assert max(pulls("12x20", 6, most_error=0.1)) > 6


def test_tau_does_not_grow_with_the_volume():
    def tau(volume, chains):
        experiment = get_experiment([*SHIPPED, f"dynamics.latvolume={volume}", "steps.therm=0"])
        history = experiment.evaluate(nchains=chains, eval_steps=60)
        assert history["acc"].mean() > 0.2
        return 2 * exact_values(experiment.config, 6)["Q2"] / (history["dQint"] ** 2).mean() - 0.5

    assert tau("64x64", 32) < 1.2 * tau("16x16", 64) < 0.9


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], (8, 3)),
        (["network.sweeps=0"], (16, 0)),
        (["network.sweeps=5", "network.patch=6"], (6, 5)),
        (["network.patch=12"], (12, 3)),
        (["steps.nepoch=2"], (0, 0)),
        (["load=u1-16x16-beta6"], (16, 0)),
        (["load=u1-16x16-beta6", "network.sweeps=2"], (16, 2)),
        (["load=u1-tiled-beta7"], (8, 3)),
    ],
)
def test_the_shift_tiles_unless_its_keys_or_its_weights_say_otherwise(settings, expected):
    network = get_experiment(quick_config(*settings)).config.network
    assert (network.patch, network.sweeps) == expected


def test_the_layout_of_the_lanes_changes_no_link():
    rng, found = np.random.default_rng(0), []
    x = rng.normal(size=(3, 2, 6, 8))
    shift = np.pad(rng.normal(size=(2, 2, 2)), [(0, 0), (0, 4), (0, 6)])
    for in_lanes in (True, False):
        lattice = lattice_for((6, 8), chains_in_lanes=in_lanes)
        move, state = tiles.TiledShift(lattice, shift, 3, 2), State(lattice.links_from_numpy(x), {})
        found.append(lattice.links_to_numpy(move.step(state, 1.0, Noise(lattice, True, (0,)))[0].x))
    assert np.array_equal(*found) and 0.1 < np.mean(abs(found[0] - x) > 1e-9) < 0.9
