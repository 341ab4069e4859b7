"""Runs and analyses of each release open whole, and go on with the physics that they had."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

from l2hmc.cli import analyse
from l2hmc.configs import get_config, get_experiment
from l2hmc.configs.compose.words import read_overrides
from l2hmc.configs.schema.defaults import defaults
from l2hmc.configs.schema.keys import flatten
from l2hmc.errors import ConfigError
from l2hmc.report import read_run, read_runs
from l2hmc.storage import migrate
from support import FIXTURES, histories, needs_tensorflow

CASES = ["hmc-only", "stages"] + [
    pytest.param(
        f"{name}-{twin}", marks=[needs_tensorflow, pytest.mark.slow] * (twin == "tensorflow")
    )
    for name in ("u1", "u1-dense", "su3", "su3-dense", "moves")
    for twin in ("pytorch", "tensorflow")
]


def unpacked(name, case):
    with tarfile.open(FIXTURES / name / "runs.tar.xz") as archive:
        members = [m for m in archive if m.name.startswith(f"runs/{case}")]
        archive.extractall(members=members, filter="data")
    return Path("runs", case)


def all_histories(folder):
    return {p: xr.load_dataset(p, engine="h5netcdf") for p in folder.rglob("history.h5")}


def stored_config(folder):
    return flatten(yaml.safe_load((folder / "config.yaml").read_text()))


def assert_opens_whole(folder):
    for run in read_runs(folder):
        then = json.loads((run.folder.path / "summary.json").read_text())["samplers"]
        for name, stored in then.items():
            now = run.summary["samplers"][name]
            for key in ("chains", "draws", "plaqs", "acceptance", "force_evals", "Q_changes"):
                assert now[key] == pytest.approx(stored.get(key, now[key])), (name, key)


def assert_goes_on(folder, draws):
    """No row changes, and no key that the run stored."""
    before, keys = all_histories(folder), stored_config(folder)
    get_experiment([f"outdir={folder}", f"steps.test={draws}"]).run()
    after, now = all_histories(folder), stored_config(folder)
    assert before and after.keys() == before.keys()
    for path, then in before.items():
        rows = then.sizes["draw"]
        assert after[path].sizes["draw"] == (rows if path.parent.name == "train" else draws)
        xr.testing.assert_equal(after[path].isel(draw=slice(rows)), then)
    assert now["format"] == 3 and now.keys() == defaults().keys() - {"beta"}
    changed = {key for key, a in keys.items() if a is not None and now.get(key) != a}
    assert changed <= {"format", "streams", "outdir", "steps.test", "stages"}
    return now


@pytest.mark.parametrize("case", CASES)
def test_a_run_of_6c4c129(case):
    folder = unpacked("recorded-runs", f"{case}/").with_name(case)
    assert_opens_whole(folder / "whole")
    now = assert_goes_on(folder / "part", 6)
    assert now["network.sweeps"] == 0 and now["heatbath.thermalise"] == 0
    for run in read_runs(folder / "part"):
        if "winding" in run.histories:
            assert run.summary["samplers"]["winding"]["settings"]["hops"] == 1


@pytest.mark.parametrize("case", ["u1", "stages", "loops", "rough", "tempering"])
@pytest.mark.slow
def test_a_run_of_d4d99c2(case):
    folder = unpacked("d4d99c2", case)
    assert_opens_whole(folder)
    settings = {
        (run.folder.path, name): sampler["settings"]
        for run in read_runs(folder)
        for name, sampler in run.summary["samplers"].items()
        if "settings" in sampler
    }
    now = assert_goes_on(folder, 26)
    for (path, name), then in settings.items():
        assert read_run(path).summary["samplers"][name]["settings"].items() >= then.items()
    assert now["network.sweeps"] == 0 or case not in ("u1", "stages")
    if case == "loops":
        assert (now["wilson_loops.smearing"], now["flow.time"]) == (None, 1)
        assert now["heatbath.updates"] == settings[folder, "heatbath"]["updates"]


def test_a_weight_that_roughens_goes_on_but_begins_no_run():
    folder = unpacked("d4d99c2", "rough")
    config = get_config([f"outdir={folder}"])
    assert get_experiment(config).config.wilson_loops.weight == 0.9
    with pytest.raises(ConfigError, match="roughens"):
        get_experiment([*read_overrides(folder / "config.yaml"), "outdir=new"])


def test_joined_chains_of_a_stored_analysis_come_apart():
    folder, files = (unpacked("d4d99c2", name) for name in ("analysis", "files"))
    joined = histories(folder)["files"]
    assert joined["plaqs"].shape == (1, 47)
    with read_run(folder) as run:
        parted, sampler = run.histories["files"].load(), run.summary["samplers"]["files"]
    assert sampler["lengths"] == [24, 23] and sampler["frozen"] and sampler["Q2"] is None
    np.testing.assert_array_equal(parted["plaqs"].values.ravel()[:-1], joined["plaqs"][0])

    shutil.copytree(files, "moved")
    analyse.main(["moved", "-o", str(folder)])
    again = histories(folder)["files"]
    np.testing.assert_allclose(again["wilson_loops"], parted["wilson_loops"], atol=1e-12)


def test_stored_files_of_tempering_are_judged_by_their_run():
    folder = unpacked("d4d99c2", "tempering")
    analyse.main([str(folder), "-o", "out"])
    own = read_run(folder).summary["samplers"]["tempering"]
    found = read_run("out").summary["samplers"]["files"]
    assert found["frozen"] and found["Q_changes"] == own["Q_changes"]


def test_migrating_twice_changes_nothing():
    stored = yaml.safe_load((FIXTURES / "format-1/su3/config.yaml").read_text())
    migrated = migrate.config(stored)
    assert flatten(migrated).keys() == defaults().keys() - {"beta"}
    assert migrate.config(migrated) == migrated and stored["format"] == 1
