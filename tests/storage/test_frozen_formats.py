"""What users stored with format 1 must open, whole, in every release."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.cli import analyse
from l2hmc.configs import get_experiment
from l2hmc.configs.compose.words import read_overrides
from l2hmc.gauge import read_gauge
from l2hmc.lattice.fields import Lattice
from l2hmc.report import read_run
from l2hmc.samplers import Noise
from support import FIXTURES, histories


@pytest.fixture
def numbers_of_the_frozen_draws(monkeypatch):
    """Their keys held the seed alone, and nothing for the first part of a sequence."""
    at = Noise.at
    monkeypatch.setattr("l2hmc.build.simulation._stream_of", lambda config: config.seed)
    monkeypatch.setattr(Noise, "at", lambda self, *b: self if b == ("part", 0) else at(self, *b))
    # One stream served the whole lattice.
    monkeypatch.setattr(Lattice, "drawn", lambda self, rng, draw, n: draw(rng, (n, *self.shape)))


@pytest.mark.parametrize("name", ["u1", "u1-dense", "su3"])
@pytest.mark.slow
def test_a_stored_run_opens_and_goes_on(name, numbers_of_the_frozen_draws):
    frozen = FIXTURES / "format-1" / name
    shutil.copytree(frozen, "run")
    overrides = [*read_overrides(Path("run/config.yaml")), "outdir=run"]
    summary = get_experiment(overrides).run()
    for stage, stored in json.loads((frozen / "summary.json").read_text())["samplers"].items():
        assert summary["samplers"][stage].keys() >= stored.keys()
        assert summary["samplers"][stage]["plaqs"] == pytest.approx(stored["plaqs"])

    # The next draws were frozen too: they hold only if weights, masks and chains mean the same.
    get_experiment(["outdir=run", "steps.test=12"]).run()
    now, then = histories("run"), histories(frozen)
    xr.testing.assert_identical(now["train"], then["train"])
    expected = json.loads((frozen / "next-draws.json").read_text())
    for stage in ("eval", "hmc"):
        xr.testing.assert_identical(now[stage].isel(draw=slice(10)), then[stage])
        np.testing.assert_allclose(now[stage]["dH"][:, 10:], expected[stage], atol=1e-8)
    stored = read_gauge(frozen / "hmc/gauge/chain0000-00000000.h5")
    assert stored.plaqs == pytest.approx(then["hmc"]["plaqs"][0, 0].item())


def test_a_stored_analysis_opens_and_measures_only_new_files(capsys):
    frozen = FIXTURES / "format-1-analysis"
    shutil.copytree(frozen, ".", dirs_exist_ok=True)
    stored = json.loads((frozen / "out/summary.json").read_text())["samplers"]["files"]
    with read_run("out") as run:
        assert run.summary["samplers"]["files"].keys() >= stored.keys()
        assert run.summary["samplers"]["files"]["plaqs"] == pytest.approx(stored["plaqs"])

    # A measurement belongs to a file's path and time, which the copy has changed.
    cache = Path("out/files/measured.jsonl")
    entries = [json.loads(line) for line in cache.read_text().strip().splitlines()]
    for entry in entries:
        path = Path("in", Path(entry["file"][0]).name).resolve()
        os.utime(path, ns=(entry["file"][2],) * 2)
        entry["file"][0] = str(path)
    cache.write_text("\n".join(map(json.dumps, entries)))
    shutil.copy(FIXTURES / "format-1/su3/eval/gauge/chain0001-00000000.h5", "in/cfg.4.h5")
    analyse.main(["in", "-o", "out"])
    assert "1 files to measure, 3 measured before" in capsys.readouterr().err
    then = histories(frozen / "out")["files"]
    xr.testing.assert_identical(histories("out")["files"].isel(draw=slice(3)), then)

    # Old and new values stand in one history, so each column must still mean the same.
    cache.unlink()
    analyse.main(["in", "-o", "out"])
    now = histories("out")["files"][list(then)].isel(draw=slice(3))
    xr.testing.assert_allclose(now, then, atol=1e-10)


def test_a_run_with_a_config_of_format_2_knows_its_code_its_tables_and_its_files(monkeypatch):
    frozen, key = FIXTURES / "config-2", Path("l2hmc/key")
    shutil.copytree(frozen, "run")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path.cwd()))
    key.parent.mkdir()
    key.write_bytes(bytes(32))  # the key that signed it
    summary = get_experiment(["outdir=run", "steps.test=7"]).run()
    stored = json.loads((frozen / "summary.json").read_text())["samplers"]["heatbath"]
    assert summary["samplers"]["heatbath"]["settings"] == stored["settings"]
    now, then = (histories(folder)["heatbath"] for folder in ("run", frozen))
    xr.testing.assert_identical(now.isel(draw=slice(4)), then)
    assert not list(Path("run").rglob("*earlier*"))
    headers = [read_gauge(path).metadata for path in Path("run/heatbath/gauge").iterdir()]
    assert len(headers) == 3 and len({header["run"] for header in headers}) == 1


def test_a_run_with_quarks_and_a_config_of_format_3_goes_on():
    frozen = FIXTURES / "config-3"
    shutil.copytree(frozen, "run")
    summary = get_experiment(["outdir=run", "steps.test=7"]).run()
    stored = json.loads((frozen / "summary.json").read_text())["samplers"]["hmc"]
    assert summary["samplers"]["hmc"]["settings"] == stored["settings"]
    now, then = (histories(folder)["hmc"] for folder in ("run", frozen))
    xr.testing.assert_identical(now.isel(draw=slice(4)), then)
    assert now.sizes["draw"] == 7 and now["pion"][:, 6].notnull().all()
    headers = [read_gauge(path).metadata for path in Path("run/hmc/gauge").iterdir()]
    assert len(headers) == 3 and {(a["kappa"], a["run"]) for a in headers} == {
        (0.2, headers[0]["run"])
    }
