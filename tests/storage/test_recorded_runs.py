"""Seeded runs of version 0.1: today's code repeats their histories, and continues their folders."""

import json
import runpy
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.configs import get_experiment
from l2hmc.configs.keys import flatten
from support import FIXTURES, needs_tensorflow, quick_config

RECORDED = FIXTURES / "recorded-runs"
CASES = [
    pytest.param(name, marks=[needs_tensorflow, pytest.mark.slow] * ("tensorflow" in name))
    for name in runpy.run_path(str(RECORDED / "record.py"))["CASES"]
]
# A warning of version 0.1, and today's words for it.
REWORDED = (
    "run too short to see it move. tau_int is only bounded, and Q^2 is not measured.",
    "run is too short to see it move. So <Q^2> cannot be measured, and tau_int(Q) has only a lower "
    "bound. Raise steps.test.",
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    with tarfile.open(RECORDED / "runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "runs"


def assert_repeats(summary, outdir, recorded, histories):
    for path, expected in histories.items():
        found = xr.load_dataset(outdir / path, engine="h5netcdf")
        xr.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
        assert repr(sorted(found.attrs.items())) == repr(sorted(expected.attrs.items()))
    found = flatten(summary)
    for key, value in flatten(json.loads((recorded / "summary.json").read_text())).items():
        if key.endswith("warnings"):
            value = [text.replace(*REWORDED) for text in value]
        if value is not None and "second" not in key and "break_even" not in key:
            rounded = np.asarray(value).dtype.kind == "f"
            assert found[key] == (pytest.approx(value, rel=1e-6) if rounded else value), key


@pytest.mark.parametrize("case", CASES)
def test_a_recorded_run_is_repeated_and_continued(runs, case):
    overrides, whole = (
        json.loads((runs / case / "overrides.json").read_text()),
        runs / case / "whole",
    )
    paths = [path.relative_to(whole) for path in whole.rglob("history.h5")]
    histories = {path: xr.load_dataset(whole / path, engine="h5netcdf") for path in paths}
    assert histories
    # Version 0.1 gave SU(3) the loss of U(1). A new run asks for that, and for its streams.
    first_loss = ["loss.charge_weight=1", "loss.rmse_weight=0"]
    first_loss += ["loss.plaq_weight=0.1"] * ("dense" not in case)
    as_then = ["streams=1", *first_loss * ("su3" in case)]
    for outdir, own in ((Path("fresh"), as_then), (runs / case / "part", [])):
        summary = get_experiment(quick_config(*overrides, *own, f"outdir={outdir}")).run()
        assert_repeats(summary, outdir, whole, histories)
