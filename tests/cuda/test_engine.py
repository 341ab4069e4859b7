"""The generated CUDA source and its launches run on the host. The CPU's engine is the oracle."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from engine_results import assert_close, results
from l2hmc.errors import DeviceError
from l2hmc.groups import GROUPS
from l2hmc.kernels.cuda import driver, engine, plan
from l2hmc.lattice import sweeps
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.noise import Noise
from l2hmc.observables.standard import built_in
from l2hmc.ops.numpy import NumpyOps
from l2hmc.ops.pytorch import TorchOps
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings
from l2hmc.quarks.solvers import BiCGStab, ConjugateGradient
from l2hmc.quarks.terms import Pseudofermion, Sea
from support import SU3_GROUP, U1_GROUP, fields_of, lattice_for, needs


def trajectory(lattice, steps=2):
    x, v = fields_of(lattice)
    rows = lattice.ops.asarray([0.1] * steps, lattice.dtype)
    kicks = plaquette_action(lattice).kicks(rows)
    return lambda: lattice.engine.trajectory(x, v, lattice.drifts(rows), kicks)[0]


def in_two_orders(shim, work):
    found = []
    for seed in (1, 2):
        shim.reseed(seed)
        found.append(work())
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [((4, 2, 6, 4), "float64", 1e-10), ((4, 4, 2, 2), "float32", 2e-3), ((5, 4), "float64", 1e-10)],
)
def test_kernels_and_adjoints_equal_the_cpus_in_any_thread_order(shim, shape, dtype, tolerance):
    first, second = in_two_orders(shim, lambda: results(TorchOps(), shape, 2, dtype, engine="cuda"))
    assert_close(first, results(TorchOps(), shape, 2), tolerance)
    assert_close(first, second, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "c1"), [((4, 2, 6, 4), 0.0), ((4, 6, 4, 4), -0.3)])
def test_coloured_sweeps_equal_the_cpus_and_can_be_undone(shim, shape, c1):
    gpu = lattice_for(shape, "float64", engine="cuda")
    cpu = lattice_for(shape, "float64", most_lanes=16)
    cpu.compiled.parallel_rows = True
    action, x = plaquette_action(gpu, c1), fields_of(gpu)[0]
    arguments = (x, 3.0, [True, False], gpu.key_field(1, np.arange(2)))
    pairs = [[action, plaquette_action(cpu, c1)]]
    if not c1:
        pairs.insert(
            0, [a.weighted(np.random.default_rng(0).random((2, 4, *shape))) for a in pairs[0]]
        )
    for on_gpu, on_cpu in (map(sweeps.Sweeps, pair) for pair in pairs):
        first, second = in_two_orders(shim, lambda a=on_gpu: a.run(*arguments))
        assert_array_equal(first, second)
        assert_allclose(first, on_cpu.run(*arguments), atol=1e-8)

    links, seen = gpu.compiled.array(x.shape, x), []
    for backwards in (False, True):
        calls = on_gpu.shuffled_overrelaxation(links, np.random.default_rng(5), backwards)
        gpu.compiled.run(calls)
        seen.append(links.to_numpy())
    assert np.abs(seen[0] - x).max(2).min() > 1e-3  # every link has moved
    assert_allclose(action.value(seen[0]), action.value(x))
    assert_allclose(seen[1], x, atol=1e-7)


def test_a_trajectory_is_one_graph_that_copies_nothing_between_its_kernels(shim, monkeypatch):
    lattice = lattice_for((4, 4, 4, 4), "float64", engine="cuda")
    work, counters = trajectory(lattice, 20), ("graph_launches", "kernel_launches", "copied_bytes")
    x = work()  # it checks the kernels
    assert_array_equal(work(), x)
    monkeypatch.setattr(driver.Gpu, "record", None)  # the graph is reused
    before = np.array([*map(shim.count, counters)])
    assert_array_equal(work(), x)
    graphs, kernels, copied = np.array([*map(shim.count, counters)]) - before
    assert (graphs, kernels) == (1, 40)
    assert copied < 1.6 * x.nbytes  # x and v once, within the device, and the parameters


def test_old_graphs_are_forgotten_and_odd_lattices_work(shim, monkeypatch):
    monkeypatch.setattr(engine, "_MOST_GRAPHS", 1)
    lattice = lattice_for((3, 3, 3, 3), "float64", engine="cuda")
    expected = trajectory(lattice_for((3, 3, 3, 3), "float64"))()
    for steps in (2, 3, 2):
        found = trajectory(lattice, steps)()
    assert len(lattice.compiled._graphs) == 1
    assert_allclose(found, expected, atol=1e-12)


@given(arrays(np.int32, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 60)))
def test_each_term_is_gathered_once_by_its_own_entry(entries):
    if (lists := plan.gathering_lists(entries)) is None:
        assert len(np.unique(entries)) == entries.size
        return
    assert len(np.unique(lists[:, 0])) == len(lists)
    for entry, *terms in lists:
        assert sorted(t for t in terms if t >= 0) == np.flatnonzero(entries == entry).tolist()


def updates(group=SU3_GROUP, dtype="float32", c1=0.0, kinds=(True, False)):
    """From a cold start, on which all links are alike."""
    lattice = lattice_for((4,) * group.dimensions, dtype, group=group, engine="cuda")
    x = Noise(lattice, False, (0,)).links("cold", 0.0, 2)
    action = plaquette_action(lattice, c1)
    x = sweeps.Sweeps(action).run(x, 6.0, kinds, lattice.key_field(1, np.arange(2)))
    built_in(lattice, np.array([0.0]), [], None, []).measure(x)
    return action.value(x)


@pytest.mark.slow
class TestFirstUse:
    @pytest.mark.parametrize(
        ("group", "dtype"),
        [(U1_GROUP, "float32"), (SU3_GROUP, "float32"), (GROUPS["SU4"], "float64")],
    )
    def test_right_kernels_pass(self, shim, group, dtype):
        assert np.isfinite(updates(group, dtype)).all() and shim.count("kernel_launches")

    def test_one_wrong_number_in_any_kernel_stops_the_run(self, shim):
        def work():
            driver._gpu.cache_clear()
            updates(GROUPS["SU2"], c1=-0.2)
            with_quarks(TorchOps(), U1_GROUP, "cuda")

        sources = []
        shim.edit = lambda source: sources.append(source) or source
        work()
        # The last store of a kernel is wrong in the first row's last lane.
        store = r"(?s)(.*\] \+?= )([^;]*);"
        wrong = r"\1(\2) + (item == 0 && lane == LANES - 1) * (0.1 + 0.01 * (\2));"
        assert len(set(sources)) > 20
        for faulty in dict.fromkeys(sources):
            planted = re.sub(store, wrong, faulty)
            shim.edit = lambda source, faulty=faulty, a=planted: a if source == faulty else source
            with pytest.raises(DeviceError, match=r"differ by .*device=cpu"):
                work()

    def test_a_planted_index_error_shows_on_a_cold_start(self, shim):
        shim.edit = lambda source: source.replace("(lane ^ (cell & 15))", "lane")
        with pytest.raises(DeviceError, match="kernel update"):
            updates(kinds=[False])

    def test_a_planted_race_in_the_sweep_stops_the_run(self, shim, monkeypatch):
        monkeypatch.setattr(sweeps, "_colours", lambda whole, _: (whole,))
        with pytest.raises(DeviceError, match="kernel update"):
            updates()


def test_a_planted_race_in_a_sum_shows_in_the_last_bits(shim, monkeypatch):
    monkeypatch.setattr(plan, "gathering_lists", lambda entries: None)
    lattice = lattice_for((4, 4, 4, 4), "float64", engine="cuda")
    assert not np.array_equal(*in_two_orders(shim, trajectory(lattice)))


def with_quarks(ops, group, engine):
    """A force and an action, each of which needs both solvers' kinds of step."""
    lattice = lattice_for((2, 4, 2, 2)[: group.dimensions], ops=ops, group=group, engine=engine)
    sea, x = Sea(Layout(lattice), Couplings(0.03, 1.0), 2), fields_of(lattice)[0]
    term = Pseudofermion(sea, 0.0, 0.3, ConjugateGradient(1e-9), BiCGStab(1e-9))
    term = term.refresh(x, Noise(lattice, True, (0,)))
    value = ops.to_numpy(term.value(x + 0))
    return np.r_[lattice.momenta_to_numpy(term.force(x)).ravel(), value / 1000]


@pytest.mark.slow
@pytest.mark.parametrize("group", [U1_GROUP, GROUPS["SU2"]], ids=lambda group: group.name)
def test_quarks_equal_the_cpus_in_any_thread_order(shim, group):
    first, second = in_two_orders(shim, lambda: with_quarks(TorchOps(), group, "cuda"))
    assert_array_equal(first, second)
    assert_allclose(first, with_quarks(NumpyOps(), group, "cpu"), atol=1e-8)


@needs("cuda")
def test_a_failed_compilation_names_its_cause():
    with pytest.raises(DeviceError, match=r"sm_35.*gpu-architecture"):
        driver.compile_source("", 35)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_real_gpu():
    first, second = (results(TorchOps("cuda:0"), (4, 2, 6, 4), 2, engine="cuda") for _ in range(2))
    assert_close(first, results(TorchOps(), (4, 2, 6, 4), 2), 1e-10)
    assert_close(first, second, 0)
    results(TorchOps("cuda:0"), (4, 2, 6, 4), 2, "float32", engine="cuda")  # they check themselves
    on_gpu = with_quarks(TorchOps("cuda:0"), SU3_GROUP, "cuda")
    assert_allclose(on_gpu, with_quarks(NumpyOps(), SU3_GROUP, "cpu"), atol=1e-8)
