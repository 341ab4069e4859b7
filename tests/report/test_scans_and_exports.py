import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from l2hmc.errors import ConfigError
from l2hmc.figures.health import training_curves
from l2hmc.report import compare_runs, plot_comparison, read_run, read_runs, susceptibility_peak
from l2hmc.report.comparison import varied
from l2hmc.report.export import save_table
from l2hmc.storage.results import renewed_results
from support import SMALL, SU3


def two_phases(beta, rng, draws=1500):
    """Two Gaussian phases of the action, equally likely at beta 5.7. Each draw repeats."""
    ordered = rng.random(draws) < 1 / (1 + np.exp(-100 * (beta - 5.7)))
    action = 5000 - 100 * ordered - 40**2 * (beta - 5.7) + 40 * rng.normal(size=draws)
    columns = {
        "plaqs": 1 - action / (6 * 2 * 8**3),
        "polyakov_re": 0.1 * ordered,
        "polyakov_im": 0 * action,
    }
    history = xr.Dataset({k: (("chain", "draw"), a.repeat(3)[None]) for k, a in columns.items()})
    return SimpleNamespace(
        record={"beta": beta, "group": "SU3", "quarks": {}, "latvolume": [2, 8, 8, 8]},
        summary={"samplers": {"a": {"failure": None, "frozen": False}}},
        histories={"a": history},
        folder=SimpleNamespace(config=Path("none"), path="here"),
    )


@pytest.mark.slow
def test_reweighting_finds_a_peak_between_the_betas_with_a_right_error():
    rng, pulls = np.random.default_rng(0), []
    for _ in range(20):
        peak = susceptibility_peak(two_phases(beta, rng, 500) for beta in (5.71, 5.68, 5.695))
        pulls.append((peak.beta["mean"] - 5.7) / peak.beta["error"])
    assert 0.7 < np.sqrt(np.mean(np.square(pulls))) < 1.5 and peak.beta["error"] < 0.001
    assert peak.height["mean"] == pytest.approx(8**3 * 0.1**2 / 4, rel=1e-3) and not peak.warnings
    assert "peaks at beta = 5." in str(peak) and peak.figure().axes
    below = susceptibility_peak([two_phases(beta, rng) for beta in (5.67, 5.68)])
    assert below.beta is None and "no peak" in str(below)
    assert "largest at the highest beta of the runs: add higher" in below.warnings[0]
    assert "hardly overlap" in str(susceptibility_peak([two_phases(b, rng) for b in (5.6, 5.8)]))
    improved = two_phases(5.7, rng)
    improved.record["keys"] = {"c1": -0.331}
    for runs, said in [([improved], "Wilson's action"), ([two_phases(5.7, rng)], "two or more")]:
        with pytest.raises(ConfigError, match=said):
            susceptibility_peak(runs)


@pytest.mark.slow
def test_any_estimate_is_drawn_against_any_swept_key(command):
    swept = ["dynamics.eps_hmc=0.1,0.3", "hmc.nleapfrog=1,2", "seed=null", "name==cmd|$x_"]
    command("-m", *SMALL, "steps.nera=0", "steps.test=40", *swept, "outdir=scan")
    runs = read_runs("scan")
    frame = compare_runs(runs)
    assert varied(frame) == ["dynamics.eps_hmc", "hmc.nleapfrog"]
    (panel,) = plot_comparison(frame, "dynamics.eps_hmc", "acc").axes
    expected = [run.summary["samplers"]["hmc"]["acc"]["mean"] for run in runs[1::2]]
    assert (
        len(panel.containers) == 2 and panel.containers[1].get_label() == "HMC, hmc.nleapfrog = 2"
    )
    np.testing.assert_equal(panel.containers[1][0].get_xydata(), np.c_[[0.1, 0.3], expected])
    with pytest.raises(ConfigError, match="observable='t0': use one of"):
        plot_comparison(frame, "beta", "t0")
    saved = pd.read_csv("scan/tables/comparison.csv")
    assert saved["plaqs"].tolist() == pytest.approx(frame["plaqs"].tolist())
    assert (
        saved["name"][0] == "'=cmd|$x_"
        and r"=cmd\textbar{}\$x\_" in Path("scan/tables/comparison.tex").read_text()
    )
    assert Path("scan/plots/plaqs-against-hmc.nleapfrog.pdf").exists()


def test_stages_keep_the_name_of_their_run(make):
    make("name=mine", "stages=[{name:a},{name:b}]", "steps.nera=0", "outdir=run").run()
    assert compare_runs(read_runs("run"))["name"].unique().tolist() == ["mine, a", "mine, b"]


@pytest.mark.plots
@pytest.mark.slow
def test_each_figure_is_a_vector_file_with_its_data(make):
    settings = [*SU3, "samplers=[heatbath]", "heatbath.overrelax=1", "heatbath.updates=1"]
    settings += ["observables=[wilson_loops]", "flow.time=0.2", "steps.test=30", "outdir=run"]
    found = make(*settings).run()["samplers"]["heatbath"]
    run = read_run("run")
    assert {"charge_traces", "charge_history", "flow_curves", "polyakov_loop"} <= set(run.figures)
    for name in run.figures:
        pdf = Path(f"run/plots/{name}.pdf").read_bytes()
        assert b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
        assert len(pd.read_csv(f"run/plots/{name}.csv")) >= 1
        assert all(
            len(p.get_title(side).split()) < 7
            for p in run.figure(name).axes
            for side in ("left", "center")
        )
    curve = pd.read_csv("run/plots/flow_curves.csv").iloc[-1]
    assert [curve.x, curve.y, curve.y_error] == pytest.approx(
        [0.2, *(0.04 * a for a in found["E"].values())]
    )
    table = pd.read_csv("run/tables/summary.csv").set_index("quantity")
    assert table.loc["plaqs", ["value", "error"]].tolist() == pytest.approx(
        list(found["plaqs"].values())
    )
    assert re.search(
        r"heatbath & \$\\langle \|P\| \\rangle\$ & \$0\.\d+\(\d+\)\$",
        Path("run/tables/summary.tex").read_text(),
    )
    assert run.tables()["wilson_loops"]["value"][0] == found["wilson_loops"][0][0]["mean"]


def test_a_long_table_has_no_stale_latex():
    for rows in (1, 999):
        with renewed_results(Path()) as folder:
            save_table(pd.DataFrame({"a": range(rows)}), folder / "tables/t")
    assert [path.name for path in Path("tables").iterdir()] == ["t.csv"]


def test_the_loss_axis_shows_the_end_of_the_training():
    steps = np.arange(200.0)
    loss = 500 * np.exp(-steps / 5) + 1 - steps / 200
    columns = dict.fromkeys(("acc", "dQint", "beta", "step"), steps) | {"loss": loss}
    panel = training_curves(xr.Dataset({k: ("draw", a) for k, a in columns.items()})).axes[0]
    heights = (panel.transData + panel.transAxes.inverted()).transform([[0, 0], [0, 0.5]])[:, 1]
    assert np.diff(heights) > 0.1
