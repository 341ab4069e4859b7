"""The portable path is the kernels' oracle."""

import pytest

from engine_results import assert_close, results
from l2hmc.groups import GROUPS
from l2hmc.kernels.cpu import jit, program
from l2hmc.ops.numpy import NumpyOps
from l2hmc.ops.pytorch import TorchOps
from support import SU3_GROUP, U1_GROUP, fields_of, lattice_for


@pytest.mark.parametrize(
    ("group", "shape", "chains", "options"),
    [
        (SU3_GROUP, (4, 2, 6, 4), 1, {}),
        (SU3_GROUP, (3, 2, 5, 4), 3, {}),
        (U1_GROUP, (5, 4), 11, {}),
        (U1_GROUP, (6, 4), 2, {"chains_in_lanes": False}),
        (GROUPS["SU2"], (4, 3, 2, 4), 2, {}),
        (GROUPS["SU4"], (2, 2, 2, 3), 1, {"c1": 0}),
    ],
)
def test_kernels_and_their_gradients_equal_the_portable_path(group, shape, chains, options):
    found, expected = (
        results(TorchOps(), shape, chains, group=group, engine=engine, **options)
        for engine in ("cpu", "portable")
    )
    assert_close(found, expected, 1e-10)


@pytest.mark.parametrize(
    ("shape", "lanes", "dtype"),
    [((3, 3, 3, 3), 4, "float64"), ((4, 2, 3, 2), 8, "float64"), ((4, 2, 2, 2), 16, "float32")],
)
def test_any_vector_width_works_on_any_processor(shape, lanes, dtype):
    found = results(NumpyOps(), shape, 2, dtype, most_lanes=lanes)
    tolerance = 1e-11 if dtype == "float64" else 1e-4
    assert_close(found, results(NumpyOps(), shape, 2, engine="portable"), tolerance)


@pytest.mark.parametrize(("chains", "threads"), [(1, 2), (4, 2), (5, 3)])
def test_threads_change_no_bit(monkeypatch, chains, threads):
    monkeypatch.setattr(program, "_WORK_WORTH_A_THREAD", 1)
    alone, shared = (results(TorchOps(), (7, 2, 4, 4), chains, threads=n) for n in (1, threads))
    assert_close(shared, alone, 0)


def test_prefetching_changes_no_bit(monkeypatch):
    plain = results(NumpyOps(), (4, 2, 2, 4), 1)
    monkeypatch.setattr("l2hmc.kernels.cpu.engine._MOST_CACHED_BYTES", 0)
    assert_close(results(NumpyOps(), (4, 2, 2, 4), 1), plain, 0)


def test_one_chain_fills_the_lanes():
    assert fields_of(lattice_for((4, 4, 4, 4)), 1)[0].shape[-1] == jit.vector_bytes() // 8


def test_machine_code_is_cached_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("L2HMC_CACHE", str(tmp_path))
    source = "define i32 @kernel() { ret i32 7 }"
    jit.compile_kernel(source)
    (path,) = tmp_path.iterdir()
    whole, written = path.read_bytes(), path.stat().st_ino
    assert jit.compile_kernel(source) and path.stat().st_ino == written
    path.write_bytes(whole[:-9])
    assert jit.compile_kernel(source) and path.read_bytes() == whole
    monkeypatch.setenv("L2HMC_CACHE", str(path / "not a folder"))
    assert jit.compile_kernel(source)
