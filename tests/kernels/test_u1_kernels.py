"""The fused kernels of U(1) against the same physics in plain NumPy."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.observables.standard import built_in
from support import lattice_for


def trajectory(action, x, v, rows):
    lattice, kicks = action.lattice, action.kicks(-1.5 * rows["kick"], rows.get("profile"))
    return lattice.engine.trajectory(x, v, lattice.drifts(rows["drift"]), kicks)


@settings(max_examples=15)
@given(
    st.tuples(st.integers(2, 7), st.integers(2, 7)),
    st.sampled_from([1, 3, 32, 37]),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([0, 3]),
)
def test_kernels_give_what_numpy_gives(shape, chains, dtype, powers):
    rng, tolerance = np.random.default_rng(0), {"float32": 2e-4, "float64": 1e-12}[dtype]
    x, v = (4 * rng.normal(size=(2, 1, 2 * shape[0] * shape[1], 1, chains))).astype(dtype)
    rows = {name: rng.uniform(0, 0.1, 5).astype(dtype) for name in ("drift", "kick")}
    rows |= {"profile": rng.normal(size=(5, powers)).astype(dtype)} if powers else {}
    expected, found = (
        [
            *trajectory(action, x, v, rows),
            *trajectory(action, x, x, rows),
            action.lattice.traces(x, action.lattice.plaquettes),
            action.value(x),
            action.lattice.project(x),
            *built_in(action.lattice, np.zeros(1)).measure(x).values(),
        ]
        for action in (plaquette_action(lattice_for(shape, dtype, e)) for e in ("portable", "cpu"))
    )
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == b.dtype
        assert_allclose(a, b, atol=tolerance)


def test_threads_and_reused_programs_change_no_bit():
    fields = np.random.default_rng(0).normal(size=(2, 2, 1, 512, 1, 96)).astype("float32")
    rows = dict.fromkeys(("drift", "kick"), np.full(60, 0.05, "float32"))
    one, two = (plaquette_action(lattice_for((16, 16), "float32", threads=n)) for n in (1, 2))
    trajectory(two, *fields[0], rows)
    before = fields.copy()
    assert np.array_equal(trajectory(one, *fields[1], rows), trajectory(two, *fields[1], rows))
    assert np.array_equal(fields, before)


def test_kernels_change_no_history_of_u1(make, framework):
    settings = [f"framework={framework}", "network.patch=3", "network.sweeps=2", "winding=1"]
    fused, plain = (
        make(*settings, "start=hot", f"kernels={on}", spread=0.1) for on in (True, False)
    )
    assert [a.simulation.lattice.host is a.simulation.lattice for a in (fused, plain)] == [
        False,
        True,
    ]
    for name in ("eval", "hmc"):
        xr.testing.assert_allclose(fused.evaluate(name), plain.evaluate(name), atol=1e-9)


@pytest.mark.parametrize(("chains", "in_lanes"), [(1, False), (4, True)])
def test_one_chain_of_a_large_lattice_fills_the_lanes_with_its_sites(make, chains, in_lanes):
    simulation = make("dynamics.latvolume=[80,80]", f"nchains={chains}").simulation
    assert simulation.lattice.chains_in_lanes == in_lanes
