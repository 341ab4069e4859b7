"""Gauge files are judged as their run is, and nothing is pooled or passed over in silence."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from l2hmc.ensemble import ordering
from l2hmc.errors import StorageError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.report import read_run
from support import SU3, contents, su3_point

SAVED = ["steps.nera=0", "save_gauge.every=1", "outdir=run"]
HEATBATH = ["samplers=[heatbath]", "heatbath.overrelax=0", "heatbath.updates=1"]


def files_of(output="out"):
    with read_run(output) as run:
        return run.summary["samplers"]["files"]


def moved_away(sampler):
    """Without their run, the files have only their headers."""
    return shutil.copytree(f"run/{sampler}/gauge", f"away-{sampler}")


@pytest.mark.slow
def test_swaps_are_no_changes_of_the_charge(make, analyse):
    settings = ["samplers=[tempering]", "tempering.ladder=[1,0.995,0.99,0.985]", "beta=9"]
    settings += ["tempering.defect=1", "tempering.local=2", "tempering.cycles=1", "nchains=1"]
    settings += ["dynamics.latvolume=[16,16]", "start=hot", "steps.test=120", "steps.therm=1"]
    own = make(*SAVED, *settings).run()["samplers"]["tempering"]
    assert own["frozen"]
    for number, files in enumerate(("run", moved_away("tempering"))):
        history, found = analyse(files, output=str(number))[2], files_of(str(number))
        assert np.count_nonzero(np.diff(history["intQ"])) > 30 + found["Q_changes"]
        assert found["frozen"] and found["Q2"] is found["tau_int_Q"] is None
        assert found["Q_changes"] == own["Q_changes"]


@pytest.mark.slow
def test_frozen_chains_of_unequal_length_stay_frozen(make, analyse):
    settings = ["samplers=[hmc]", "beta=10", "dynamics.latvolume=[16,16]", "dynamics.eps_hmc=0.05"]
    assert make(*SAVED, *settings, "nchains=32", "steps.test=9").run()["samplers"]["hmc"]["frozen"]
    Path("bare").mkdir()
    for path in sorted(Path("run/hmc/gauge").iterdir())[:-1]:
        write_gauge(Path("bare", path.name), read_gauge(path).links)
    history = analyse("bare")[2]
    assert history["plaqs"].shape == (32, 9) and len(set(history["intQ"].values[:, 0])) > 2
    assert files_of()["frozen"] and files_of()["Q2"] is None


@pytest.mark.slow
def test_autocorrelations_go_by_trajectory_number(make, analyse):
    settings = [*HEATBATH, "nchains=4", "steps.test=160", "beta=3", "dynamics.latvolume=[4,4]"]
    own = make(*SAVED, *settings).run()["samplers"]["heatbath"]["tau_int_Q"]
    for path in Path(moved_away("heatbath")).iterdir():
        if path.name >= "chain0001" and int(path.stem[-8:]) % 4:
            path.unlink()
    said, found = analyse("away-heatbath")[1], files_of()
    assert "saved every 1 or 4 trajectories" in said and found["lengths"] == [160, 40, 40, 40]
    assert abs(found["tau_int_Q"]["mean"] - own["mean"]) < 2 * found["tau_int_Q"]["error"]


@pytest.mark.slow
def test_a_sampler_that_failed_is_left_out(make, analyse):
    settings = [*HEATBATH, "samplers=[heatbath,hmc]", "dynamics.eps_hmc=3", "hmc.jitter=0"]
    samplers = make(*SAVED, *settings, "nchains=2", "beta=6").run()["samplers"]
    assert samplers["hmc"]["failure"] and not samplers["heatbath"]["failure"]
    for number, files in enumerate((["run"], [moved_away("heatbath"), moved_away("hmc")])):
        status, said, history = analyse(*files, output=str(number))
        assert status == 1 and "the sampler hmc" in said and history["plaqs"].shape == (2, 8)
        assert files_of(str(number))["plaqs"] == pytest.approx(samplers["heatbath"]["plaqs"])
    with pytest.raises(StorageError, match="no file gives an estimate"):
        analyse("run/hmc", output="none")


@pytest.mark.slow
def test_other_actions_and_far_plaquettes_are_not_pooled(make, analyse):
    common = [*SU3, *HEATBATH, "save_gauge.every=1", "nchains=1", "steps.therm=20", "beta=6"]
    common += ["dynamics.latvolume=[4,4,4,4]"]
    make(*common, "outdir=wilson").run()
    term = "action_terms=[{path:x y -x -y,coefficient:0.01}]"
    make(*common, term, "steps.test=4", "outdir=custom").run()
    status, said, history = analyse("wilson", "custom", "--flow-time", 0)
    assert status == 1 and "mixed actions" in said and history["plaqs"].shape == (1, 8)

    Path("bare").mkdir()
    write_gauge("bare/far.nersc", su3_point(1, (4, 4, 4, 4))[0])
    near = read_gauge("custom/heatbath/gauge/chain0000-00000000.nersc").links
    write_gauge("bare/near.nersc", near)
    status, said, history = analyse("wilson", "bare", "--flow-time", 0, output="second")
    assert status == 1 and np.isfinite(history["plaqs"]).sum() == 9
    assert "left out: bare/far.nersc" in said and "state their theory: bare/near.nersc" in said


def test_linked_folders_and_those_with_an_analysis_are_searched(analyse):
    for number, field in enumerate(su3_point(4)[0]):
        folder = Path("elsewhere" if number < 2 else "in/b")
        folder.mkdir(parents=True, exist_ok=True)
        write_gauge(folder / f"c.{number}.nersc", field)
    Path("in/a").symlink_to("../elsewhere")
    Path("in/b/loop").symlink_to("..")
    analyse("in/b/c.2.nersc", "--flow-time", 0, output="in/b")
    assert analyse("in", "--flow-time", 0)[2]["plaqs"].shape == (2, 2)


def test_identical_files_cost_in_proportion_to_their_number(monkeypatch):
    compared, are_equal = [], ordering._are_equal
    monkeypatch.setattr(ordering, "_are_equal", lambda *a: compared.append(1) or are_equal(*a))
    entry = {"values": {"plaqs": 0.5}, "sample": [0.1, 0.2]}
    files = [ordering.File(Path(f"c.{n}"), entry, n) for n in range(1000)]
    assert len(ordering.without_copies([files])[0][0]) == 1000 and len(compared) <= 2000


@pytest.mark.plots
@pytest.mark.slow
def test_a_frozen_charge_has_no_estimate_in_any_table_or_plot(make):
    settings = [*SU3, *HEATBATH, "beta=20", "observables=[improved_charge]", "steps.test=40"]
    assert make(*settings, "nchains=4", "outdir=run").run()["samplers"]["heatbath"]["frozen"]
    table = pd.read_csv("run/tables/summary.csv").dropna(subset="error")
    assert "plaqs" in set(table["quantity"])
    assert not [name for name in table["quantity"] if "Q" in name or "chi_top" in name]
    assert not list(Path("run/plots").glob("charge_histogram*"))


def test_an_analysis_replaces_only_its_own(analyse):
    for folder, fields in zip(
        "ab", su3_point(4)[0].reshape(2, 2, 4, 2, 3, 2, 4, 3, 3), strict=True
    ):
        Path(folder).mkdir()
        for number, field in enumerate(fields):
            write_gauge(f"{folder}/c.{number}.nersc", field)
    analyse("a", "--flow-time", 0, "--name", "first")
    Path("mine/tables").mkdir(parents=True)
    Path("mine/tables/summary.csv").write_text("mine")
    before = contents(".")
    for output, said in (("out", "analysis of other files"), ("mine", "belongs to no analysis")):
        with pytest.raises(StorageError, match=said):
            analyse("b", "--flow-time", 0.1, output=output)
    assert contents(".") == before
    Path("a").rename("moved")
    assert analyse("moved", "b")[2]["plaqs"].shape == (2, 2)


@pytest.mark.slow
def test_loops_are_smeared_unless_asked_otherwise(make, analyse):
    settings = [*SU3, *HEATBATH, "observables=[wilson_loops]", "nchains=1", "beta=6"]

    def loops(*more):
        return make(*settings, *more).evaluate("heatbath")["wilson_loops"].values

    usual, bare = loops(*SAVED), loops("wilson_loops.smearing=none")
    np.testing.assert_array_equal(usual, loops("wilson_loops.smearing=ape"))
    assert not np.allclose(usual, bare)
    for flags, expected in (([], usual), (["--smearing", "none"], bare)):
        found = analyse("run", "--observables", "wilson_loops", "--flow-time", 0, *flags)[2]
        np.testing.assert_allclose(found["wilson_loops"], expected, atol=1e-10)
