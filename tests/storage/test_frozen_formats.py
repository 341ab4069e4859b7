"""What users stored with format 1 must open, whole, in every release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.configs import get_experiment
from l2hmc.configs.overrides import read_overrides
from l2hmc.gauge import read_gauge
from support import FIXTURES, histories


@pytest.mark.parametrize("name", ["u1", "u1-dense", "su3"])
def test_a_stored_run_opens_and_goes_on(name):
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
