import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from l2hmc.cli import convert, measure
from l2hmc.errors import StorageError
from l2hmc.gauge import read_gauge, write_gauge
from support import GAUGE_FILES, needs_gauge_files, phase_point, su3_point


def measured(capsys, *arguments):
    measure.main([*map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


@needs_gauge_files
def test_real_files_give_their_expected_values(capsys):
    expected = json.loads((GAUGE_FILES / "expected.json").read_text())
    results = measured(capsys, *(GAUGE_FILES / name for name in expected))
    for found, known in zip(results, expected.values(), strict=True):
        assert found["latvolume"] == known.pop("latvolume") and found["Q"] == found["sinQ"]
        assert {name: found[name] for name in known} == pytest.approx(known, abs=2e-7)


@needs_gauge_files
@pytest.mark.parametrize(
    ("name", "step", "time", "energy", "charge", "digits"),
    [
        ("milc-l4448.milc", 0.1, 0, 2.08881, 0.0955429, 1e-4),
        ("milc-l4448.milc", 0.1, 0.4, 0.401748, 0.0080155, 1e-4),
        ("milc-l4448.milc", 0.1, 0.9, 0.0989867, 0.000886915, 1e-4),
        ("beta6-l4444.openqcd", 0.02, 0.4, 102.0485 / 256, -0.0136, 4e-3),
        ("beta6-l4444.openqcd", 0.02, 1.0, 24.23456 / 256, -0.000781, 1e-3),
    ],
)
def test_the_flow_of_milc_and_openqcd(capsys, name, step, time, energy, charge, digits):
    (found,) = measured(capsys, GAUGE_FILES / name, "--flow-time", time, "--flow-step", step)
    assert found["E"] == pytest.approx(energy, rel=1e-5)
    assert found["Q"] == pytest.approx(charge, rel=digits)


def test_a_batch_measures_its_good_files_without_a_framework():
    write_gauge("[red]β 1.nersc", su3_point(1)[0])
    write_gauge("u1.h5", phase_point(1)[0])
    Path("bad").write_text("nothing")
    script = """
import sys, l2hmc.cli
try:
    l2hmc.cli.main()
finally:
    assert not {"torch", "tensorflow", "xarray"} & set(sys.modules)
"""
    command = [sys.executable, "-c", script, "measure", "bad", "[red]β 1.nersc", "gone", "u1.h5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "[red]β 1.nersc" in done.stdout and "2x3x2x4" in done.stdout and "4x6" in done.stdout
    first, second = done.stderr.splitlines()
    assert "bad" in first and "gone" in second


def test_convert_keeps_links_and_header_and_overwrites_only_when_told():
    links = su3_point(1)[0]
    write_gauge("a.h5", links, beta=6, trajectory=3)
    convert.main(["a.h5", "b.ILDG"])
    convert.main(["b.ILDG", "c.nersc"])
    stored = read_gauge("c.nersc")
    assert np.array_equal(stored.links, links[0]) and stored.metadata == {
        "beta": 6,
        "trajectory": 3,
    }
    with pytest.raises(StorageError, match="--force"):
        convert.main(["a.h5", "c.nersc"])
    convert.main(["a.h5", "c.nersc", "--force"])
