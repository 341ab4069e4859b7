import json
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from l2hmc.analysis.estimate import show
from l2hmc.analysis.gains import break_even
from l2hmc.callbacks import Callback
from l2hmc.errors import ConfigError, Interrupted, L2hmcError, StorageError
from l2hmc.report import compare_runs, plot_comparison, read_run, read_runs, write_report
from l2hmc.report.verdict import verdict
from support import FIXTURES, SU3, needs_quarto, run_command

HOSTILE = "<script>alert(1)</script> {{< env HOME >}} {{7*7}} **b** $x_$ ../../up TEXT0END"
LONG = ["steps.test=200", "nchains=16", "steps.therm=20"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.fetched, self.scripts, self.images, self._inside = "", [], "", 0, None
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self._inside, found = tag, dict(attributes)
        self.images += tag == "img"
        if tag != "a":
            self.fetched += [found[key] for key in ("src", "href") if found.get(key)]

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside in ("script", "style"):
            self.scripts += data
        else:
            self.text += data


@needs_quarto
@pytest.mark.plots
@pytest.mark.slow
def test_the_report_of_tempering_shows_its_replicas_and_warns_of_few_round_trips(make):
    settings = ["tempering.ladder=[1,0.5,0]", "tempering.defect=1", "tempering.local=2"]
    make("samplers=[tempering]", *settings, "tempering.cycles=1", "nchains=2", "outdir=run").run()
    write_report("run")
    text = Page("run/report.html").text
    assert "round trips are too few to trust Q" in text
    assert "A round trip takes a replica" in text and "The rung of each replica" in text


@needs_quarto
@pytest.mark.plots
@pytest.mark.slow
def test_a_report_is_whole_offline_inert_and_needs_no_framework(make):
    summary = make(*LONG, "dynamics.verbose=true", f"name={HOSTILE}", "outdir=a run").run()
    script = (
        "import sys, l2hmc.cli as c; c.main(); assert not {'torch', 'tensorflow'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, "report", "a run"], check=True, timeout=300)
    page = Page("a run/report.html")
    assert page.images == 8 and all(address.startswith("data:") for address in page.fetched)
    assert not re.search(r"(@import|url\()\s*['\"]?https?:", page.scripts)
    assert page.text.count(HOSTILE) >= 2 and "alert(1)" not in page.scripts
    assert f"{show(summary['verdict']['gain']['per_second'])} times" in page.text
    assert "exact values? Yes." in page.text and "latvolume:" in page.text and "numpy:" in page.text
    assert [path.name for path in Path().iterdir()] == ["a run"]
    assert Path("a run/plots/along_trajectory.pdf").read_bytes().startswith(b"%PDF")


class StopInEval(Callback):
    def after_step(self, stage, row):
        if stage.name == "eval" and stage.step == 50:
            assert read_run(stage.outdir).histories["eval"].sizes["draw"] == 29, "while it runs"
            os.kill(os.getpid(), signal.SIGTERM)


@needs_quarto
@pytest.mark.plots
@pytest.mark.slow
def test_a_sweep_of_unfinished_hmc_only_and_su3_runs(make, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("l2hmc.report.figure_list.run_figures", lambda *_: {})
        patch.setattr("l2hmc.callbacks.Stop", StopInEval, raising=False)
        stop = "callbacks=[{_target_:l2hmc.callbacks.Stop}]"
        with pytest.raises(Interrupted):
            make(*LONG, "outdir=sweep/2", "checkpoint_seconds=0", stop).run()
        make(*SU3, "steps.nera=0", "beta=5", "dynamics.eps_hmc=0.05", "outdir=sweep/10").run()
    page = Page(write_report("sweep", output="out/page.html"))
    assert "eval at 50 of 220 steps" in page.text and "Wilson flow" in page.text
    assert page.text.index("Run 1: U1") < page.text.index("Run 2: SU3")
    assert "needs two samplers" in page.text and page.images == 1 + 7 + 7


@pytest.mark.slow
def test_a_comparison_holds_the_summaries_figures(make):
    summaries = [
        make(*LONG, f"annealing_schedule.beta_final={beta}", f"outdir=all/{beta}").run()
        for beta in (1, 2)
    ]
    runs = read_runs("all", "all/1")
    assert [run.summary for run in runs] == summaries
    assert runs[0].table().loc["plaquette", "HMC"] == show(summaries[0]["samplers"]["hmc"]["plaqs"])
    frame = compare_runs(runs)
    expected = [summary["samplers"]["hmc"]["tau_int_Q"]["mean"] for summary in summaries]
    drawn = [line.get_xydata() for line in plot_comparison(frame, "beta").axes[0].lines]
    assert any(np.array_equal(line, np.c_[[1, 2], expected]) for line in drawn)
    with pytest.raises(ConfigError, match="against"):
        plot_comparison(frame, "colour")

    assert next(iter(verdict(summaries[0]).values())).startswith("Yes.")
    summaries[0]["exact"]["plaqs"] += 0.02
    assert next(iter(verdict(summaries[0]).values())).startswith("No.")


def test_training_pays_once_the_saved_time_equals_it():
    fast, slow = {"mean": 100.0, "error": 0.0}, {"mean": 20.0, "error": 1.0}
    assert break_even(8, fast, slow) == pytest.approx({"mean": 200, "error": 12.5})
    assert break_even(8, slow, fast) is None and break_even(8, slow, slow) is None


def test_thermalisation_is_recorded(make):
    make("start=cold", "steps.nera=0", "steps.therm=250", "outdir=run").run()
    steps, means, _ = np.transpose(read_run("run").record["stages"]["hmc"]["thermalisation"])
    assert steps[0] == -250 and len(steps) <= 100 and means[0] > means[20:].mean() + 0.1


@pytest.mark.slow
def test_refusals(make, monkeypatch):
    with pytest.raises(StorageError, match="cannot read nowhere"):
        read_runs("nowhere")
    with pytest.raises(StorageError, match="holds no run"):
        read_runs(".")
    done = run_command("report", FIXTURES / "format-1", env=os.environ | {"PATH": ""})
    assert done.returncode == 1 and "conda install -c conda-forge quarto" in done.stderr
    monkeypatch.setattr(shutil, "which", lambda name: "false")
    Path("notes.txt").write_text("mine")
    Path("notes.html").write_text("<html>mine</html>")
    for name in ("notes.txt", "notes.html"):
        with pytest.raises(ConfigError, match="no report of l2hmc"):
            write_report(FIXTURES / "format-1" / "su3", output=name)
    with pytest.raises(L2hmcError, match="Quarto failed"):
        write_report(FIXTURES / "format-1" / "su3", output="page.html")


@cache
def stored_history(stage):
    return xr.load_dataset(FIXTURES / "format-1/u1-dense" / stage / "history.h5", engine="h5netcdf")


@given(st.data())
def test_a_damaged_record_is_read_or_refused(monkeypatch, data):
    monkeypatch.setattr("l2hmc.report.run.open_history", lambda p: stored_history(p.parent.name))
    Path("run").mkdir(exist_ok=True)
    record = json.loads((FIXTURES / "format-1/u1-dense/progress.json").read_text())
    node = data.draw(st.sampled_from([record, record["stages"], record["stages"]["hmc"]]))
    junk = st.sampled_from([None, "x", -1, 0, [], {}, 1e300])
    node[data.draw(st.sampled_from(sorted(node)))] = data.draw(junk)
    Path("run/progress.json").write_text(json.dumps(record))
    try:
        with read_run("run") as run:
            assert run.summary["format"] == 2
    except StorageError as error:
        assert "progress.json" in str(error)


@pytest.mark.slow
def test_provenance_is_a_fixed_list_for_each_start(make, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2hunter2")
    for job in ("41", "41", "42"):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        make("outdir=run").run()
    starts = json.loads(Path("run/provenance.json").read_text())["starts"]
    assert [start["job_id"] for start in starts] == ["41", "42"]
    assert starts[0]["versions"]["numpy"] == np.__version__
    assert (starts[0]["device"], starts[0]["ranks"]) == ("cpu", 1)
    if (Path(__file__).parents[2] / ".git").exists():
        assert re.match("[0-9a-f]{40}", starts[0]["git_commit"])
    assert not any(b"hunter2" in path.read_bytes() for path in Path("run").rglob("*.*"))
