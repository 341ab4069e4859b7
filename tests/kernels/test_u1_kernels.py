"""The fused kernels of U(1) against the same physics in plain NumPy."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from l2hmc.lattice.u1.action import U1Action
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.lattice.u1.kernels import KernelAction, KernelLattice
from l2hmc.observables.standard import FusedU1Observables, u1_observables
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers.learned.splitting import Splitting
from l2hmc.samplers.metropolis import Metropolis


def trajectory(action, x, v, rows):
    return Splitting(Metropolis(action.lattice, action)).advance(rows, x, v, np.array(1.5))[0]


@settings(max_examples=25)
@given(
    st.tuples(st.integers(2, 7), st.integers(2, 7)),
    st.sampled_from([1, 3, 32, 37]),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([0, 3]),
)
def test_kernels_give_what_numpy_gives(shape, chains, dtype, powers):
    rng, tolerance = np.random.default_rng(0), {"float32": 2e-4, "float64": 1e-12}[dtype]
    x, v = (4 * rng.normal(size=(2, 2, *shape, chains))).astype(dtype)
    rows = {name: rng.uniform(0, 0.1, 5).astype(dtype) for name in ("drift", "kick")}
    rows |= {"profile": rng.normal(size=(5, powers)).astype(dtype)} if powers else {}
    plain, fused = U1Lattice(NumpyOps(), shape, dtype), KernelLattice(NumpyOps(), shape, dtype, 1)
    expected, found = (
        [
            *trajectory(action, x, v, rows),
            *trajectory(action, x, x, rows),
            action.energies(x),
            action.value(x),
            action.lattice.project(x),
            *observables.measure(x).values(),
        ]
        for action, observables in (
            (U1Action(plain), u1_observables(plain)),
            (KernelAction(fused), FusedU1Observables(fused)),
        )
    )
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == b.dtype
        assert_allclose(a, b, atol=tolerance)


def test_threads_and_reused_programs_change_no_bit():
    fields = np.random.default_rng(0).normal(size=(2, 2, 2, 16, 16, 96)).astype("float32")
    rows = dict.fromkeys(("drift", "kick"), np.full(60, 0.05, "float32"))
    one, two = (KernelAction(KernelLattice(NumpyOps(), (16, 16), "float32", n)) for n in (1, 2))
    trajectory(two, *fields[0], rows)
    before = fields.copy()
    assert np.array_equal(trajectory(one, *fields[1], rows), trajectory(two, *fields[1], rows))
    assert np.array_equal(fields, before)


def test_kernels_change_no_history_of_u1(make, framework):
    settings = [f"framework={framework}", "network.patch=3", "network.sweeps=2", "winding=1"]
    fused, plain = (
        make(*settings, "start=hot", f"kernels={on}", spread=0.1) for on in (True, False)
    )
    assert fused._simulation.theory.on_host and not plain._simulation.theory.on_host
    for name in ("eval", "hmc"):
        xr.testing.assert_allclose(fused.evaluate(name), plain.evaluate(name), atol=1e-9)


@pytest.mark.parametrize(("chains", "fused"), [(1, False), (4, True)])
def test_one_chain_of_a_large_lattice_stays_in_the_framework(make, chains, fused):
    simulation = make("dynamics.latvolume=[80,80]", f"nchains={chains}")._simulation
    assert bool(simulation.theory.on_host) == fused
