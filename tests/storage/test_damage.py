"""A damaged run folder is never read silently, and config.yaml never contradicts its results."""

import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from l2hmc.configs import get_config
from l2hmc.errors import DamagedHistoryError, StorageError
from l2hmc.report import read_run
from l2hmc.samplers.hmc.transition import Hmc
from l2hmc.storage.history import open_history
from support import FIXTURES, assert_same_histories, histories, run_command


def zero_first_chunk(path, count=None):
    with h5py.File(path) as file:
        chunk = file["plaqs"].id.get_chunk_info(0)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(count or chunk.size))


FAULTS = {
    "values of plaqs fail": lambda path: zero_first_chunk(path, 4096),
    "plaqs fail their checksum": zero_first_chunk,  # HDF5's own sum of zeros is zero
    "is empty": lambda path: path.write_bytes(b""),
    "is cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "is missing": Path.unlink,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_history_stops_the_run_and_can_be_measured_again(make, monkeypatch, fault):
    make("outdir=run").run()
    shutil.copytree("run", "whole")
    FAULTS[fault](path := Path("run/hmc/history.h5"))
    damaged = path.exists() and path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Hmc, "step", None)
        for work in (make("outdir=run", "steps.test=9").run, lambda: read_run("run")):
            with pytest.raises(DamagedHistoryError, match=f"hmc/history.h5 .*{fault}.*remeasure"):
                work()
    assert histories("whole")["eval"].identical(xr.load_dataset("run/eval/history.h5"))

    make("outdir=run", "remeasure=true").run()
    aside = Path("run/hmc-earlier-1/history.h5")
    assert (aside.exists() and aside.read_bytes()) == damaged
    shutil.rmtree(aside.parent)
    assert_same_histories("run", "whole")
    assert not get_config(["outdir=run"]).remeasure


def test_xarray_alone_refuses_damaged_values(make):
    make("outdir=run").run()
    zero_first_chunk(Path("run/hmc/history.h5"), 4096)
    with pytest.raises(OSError, match="read"):
        xr.load_dataset("run/hmc/history.h5", engine="h5netcdf")


def test_a_damaged_training_history_costs_no_training(make):
    before = make("outdir=run").run()
    Path("run/train/history.h5").write_bytes(b"")
    again = make("outdir=run", "remeasure=true").run()
    assert again["samplers"]["eval"]["plaqs"] == before["samplers"]["eval"]["plaqs"]
    assert make("outdir=run", "steps.nera=3").train()["step"].values.tolist() == [6, 7, 8]


@pytest.mark.parametrize("source", ["format-1/u1", "format-1-checksums"])
def test_a_stored_history_is_guarded_once_it_has_grown(command, source):
    shutil.copytree(FIXTURES / source, "run")
    with read_run("run") as run:
        assert run.histories["hmc"].identical(histories(FIXTURES / source)["hmc"])
    command("outdir=run", "steps.test=11")
    zero_first_chunk(Path("run/hmc/history.h5"), 8)
    with pytest.raises(DamagedHistoryError):
        read_run("run")


@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=64))
def test_no_damage_changes_a_value_unnoticed(where, noise):
    whole = FIXTURES / "format-1-checksums/hmc/history.h5"
    data = bytearray(whole.read_bytes())
    start = int(where * (len(data) - len(noise)))
    data[start : start + len(noise)] = noise
    Path("history.h5").write_bytes(data)
    try:
        history = open_history(Path("history.h5"))
    except StorageError:
        return
    with history:
        for name, values in xr.load_dataset(whole).items():
            np.testing.assert_array_equal(history[name], values)


@pytest.mark.parametrize(("key", "lower", "kept"), [("test", 3, 8), ("test", 0, 8), ("nera", 1, 2)])
def test_a_finished_run_cannot_be_shortened(make, caplog, key, lower, kept):
    before = make("outdir=run").run()
    summary = make("outdir=run", f"steps.{key}={lower}").run()
    assert f"steps.{key}={lower} has no effect" in caplog.text
    assert get_config(["outdir=run"]).steps[key] == kept
    assert summary["samplers"] == before["samplers"]


def test_nor_can_a_run_with_stages(make, caplog):
    settings = ["outdir=run", "steps.nera=0", "stages=[{name:a}]"]
    make(*settings).run()
    make(*settings, "steps.test=3").run()
    assert "steps.test=3 has no effect" in caplog.text
    assert get_config(["outdir=run"]).steps.test == 8


@pytest.mark.slow
def test_a_failed_allocation_is_explained():
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (15 * 10**8,) * 2)

    large = ["dynamics.latvolume=[64,64]", "dynamics.nchains=3072", "network.patch=16"]
    done = run_command("mode=test", *large, "steps.nera=1", preexec_fn=limit)
    assert done.returncode == 1 and "l2hmc: out of memory" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
