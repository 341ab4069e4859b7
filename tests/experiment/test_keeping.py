"""A run replaces only what it wrote, and keeps all that repeats it."""

from pathlib import Path

import pytest
import yaml

from l2hmc.configs import get_experiment
from l2hmc.configs.compose.words import read_overrides
from l2hmc.errors import ConfigError, L2hmcError, StorageError
from l2hmc.gauge import read_gauge, write_gauge
from support import BIAS, SMALL, assert_same_histories, contents, histories, phase_point

HEATBATH = ["samplers=[heatbath]", "steps.nera=0", "hmc.tune_seconds=0.02"]


@pytest.mark.parametrize(
    "name", ["hmc/gauge/chain0000-00000000.h5", "tables/summary.csv", "progress.json"]
)
def test_a_new_run_refuses_a_folder_with_its_owners_files(make, name):
    Path("D", name).parent.mkdir(parents=True)
    Path("D", name).write_text("mine")
    with pytest.raises(StorageError, match=name):
        make("save_gauge.every=1", "outdir=D").run()
    assert contents("D") == {Path("D", name): b"mine"}


def test_files_that_the_owner_adds_or_changes_are_kept(make):
    make("steps.nera=0", "steps.test=2", "save_gauge.every=1", "outdir=run").run()
    own = ["tables/summary.csv", "tables/notes.csv", "hmc/gauge/chain0000-00000002.h5"]
    for name in own:
        Path("run", name).write_text(f"my {name}")
    get_experiment(["outdir=run", "steps.test=3"]).run()
    assert {f"my {name}".encode() for name in own} <= set(contents("run").values())
    assert "plaqs" in Path("run", own[0]).read_text() and read_gauge(Path("run", own[2]))


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        (HEATBATH, "heatbath.updates=999"),
        (
            [*HEATBATH, "stages=[{name:a},{name:b}]"],
            "stages=[{name:a},{name:b,heatbath:{updates:999}}]",
        ),
        (["samplers=[hmc]", "hmc.nleapfrog=null", "hmc.tune_seconds=0.01"], "hmc.nleapfrog=999"),
        ([*BIAS, "steps.nera=0", "steps.test=1"], "bias.proposals=3"),
    ],
)
def test_a_refused_command_changes_no_byte(make, command, settings, change):
    make(*settings, "outdir=run").run()
    before = contents("run")
    with pytest.raises(ConfigError, match="cannot resume"):
        command("outdir=run", change)
    assert contents("run") == before
    command("outdir=run", "steps.test=9")


def test_saving_can_be_turned_on_later(make):
    make("steps.nera=0", "nchains=1", "outdir=run").run()
    get_experiment(["outdir=run", "save_gauge.every=2", "steps.test=11"]).run()
    saved = list(map(read_gauge, sorted(Path("run/hmc/gauge").iterdir())))
    expected = histories("run")["hmc"]["plaqs"].values[0, [8, 10]]
    assert [field.plaqs for field in saved] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "stage", "key"),
    [
        (HEATBATH, "heatbath", "updates"),
        (["samplers=[tempering]", "tempering.tune_seconds=0.05"], "tempering", "ladder"),
    ],
)
def test_a_runs_config_repeats_it(make, settings, stage, key):
    found = make(*settings, "seed=null", "outdir=run").run()["samplers"][stage]["settings"]
    assert yaml.safe_load(Path("run/config.yaml").read_text())[stage][key] == found[key]
    again = get_experiment([*read_overrides(Path("run/config.yaml")), "outdir=new"]).run()
    assert not again["samplers"][stage]["settings"]["tuned"]
    assert_same_histories("run", "new", [stage])


def test_the_config_of_a_run_with_stages_repeats_it(make):
    make(*HEATBATH, "stages=[{name:a},{name:b,beta:3}]", "outdir=run").run()
    again = get_experiment([*read_overrides(Path("run/config.yaml")), "outdir=new"]).run()
    for name, summary in again["stages"].items():
        assert not summary["samplers"]["heatbath"]["settings"]["tuned"]
        assert_same_histories(f"run/{name}", f"new/{name}", ["heatbath"])


def test_a_start_file_that_has_changed_is_refused(make):
    write_gauge("start.h5", phase_point(1)[0])
    make("start=start.h5", "steps.nera=0", "outdir=run").run()
    write_gauge("start.h5", phase_point(1, seed=1)[0])
    get_experiment(["outdir=run", "steps.test=9"]).run()  # its chains go on without the file
    before, repeat = contents("run"), [*read_overrides(Path("run/config.yaml")), "outdir=new"]
    for words in (["outdir=run", "observables=[wilson_loops]"], repeat):
        with pytest.raises(L2hmcError, match=r"start\.h5 has changed"):
            get_experiment(words).run()
    assert contents("run") == before and not Path("new").exists()
    assert get_experiment([*repeat, "start_sha256=null"]).run()["samplers"]


@pytest.mark.plots
@pytest.mark.slow
def test_figures_false_draws_nothing(command):
    command("-m", *SMALL, "steps.nera=0", "figures=false", "seed=1,2", "outdir=scan")
    assert not list(Path("scan").rglob("plots")) and len(list(Path("scan").rglob("tables"))) == 3
    command("outdir=scan/seed=1", "figures=true")
    assert Path("scan/seed=1/plots/charge_traces.pdf").exists()
