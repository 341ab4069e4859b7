import shutil
from pathlib import Path

import pytest

from l2hmc.configs import get_config
from l2hmc.errors import ConfigError
from l2hmc.report import read_runs
from support import contents, histories

SHORT = """
steps: {nera: 0, test: 2, therm: 0}
hmc: {integrator: omf2, nleapfrog: 1}
dynamics: {latvolume: [4, 6], eps_hmc: 0.1}
nchains: 2
seed: 1
compile: false
"""


@pytest.fixture
def sweep(command):
    """Runs a sweep, and returns when each history was written."""
    Path("short.yaml").write_text(SHORT)

    def run(*words):
        command("-m", "--config", "short.yaml", *words, "outdir=a=b c")
        assert all(list(path.iterdir()) for path in Path("a=b c").glob("*/"))
        return {p.parts[1]: p.stat().st_mtime_ns for p in Path("a=b c").glob("*/hmc/history.h5")}

    return run


@pytest.mark.slow
def test_more_values_run_only_the_new_jobs(sweep, warned):
    first = sweep("beta=3,5")
    assert first.keys() == {"beta=3", "beta=5"}
    second = sweep("beta=2.5,3.0,5")
    assert second.keys() == {"beta=2.5", *first} and second.items() >= first.items()
    third = sweep("beta=10")
    assert third.keys() == {"beta=10", *second}
    fourth = sweep("seed=1,2", "beta=3")
    assert fourth.keys() == {"beta=3+seed=2", *third} and fourth.items() >= third.items()
    assert [run.summary["beta"] for run in read_runs("a=b c")] == [2.5, 3, 3, 5, 10]
    sweep("beta=3,5", "steps.test=3")
    assert histories("a=b c/beta=5")["hmc"].sizes["draw"] == 3
    assert "holds a sweep" in warned("outdir=a=b c")


@pytest.mark.slow
def test_any_value_gives_a_folder_of_its_own(sweep, make):
    assert len(sweep("name=007,../up,a/b,a_b,'a,b'")) == 5
    assert {run.summary["name"] for run in read_runs("a=b c")} == {
        "007",
        "../up",
        "a/b",
        "a_b",
        "a,b",
    }
    assert sorted(path.name for path in Path().iterdir()) == ["a=b c", "short.yaml"]
    shutil.rmtree("a=b c")
    found = sweep("dynamics.latvolume=[4,4],[4,6]", "mode=default")
    assert found.keys() == {"dynamics.latvolume=4x4", "dynamics.latvolume=4x6"}
    assert len(sweep("seed=null,null").keys() - found.keys()) == 2


@pytest.mark.slow
def test_swept_paths_may_hold_an_equals_sign(sweep, make):
    for beta in (1, 2):
        make(f"outdir=w/beta={beta}", f"beta={beta}", "steps.test=0", "network.basis_size=3").run()
    found = sweep("load=w/beta=1,w/beta=2")
    loads = {get_config([f"outdir=a=b c/{name}"]).load for name in found}
    assert loads == {"w/beta=1", "w/beta=2"} and sweep("load=w/beta=2,w/beta=1") == found


@pytest.mark.slow
def test_a_job_finds_its_run_whatever_the_folder_is_called(sweep):
    first = sweep("beta=5,6")
    Path("a=b c/beta=5").rename("a=b c/0")
    second = sweep("beta=7,6,5")
    assert second.keys() == {"0", "beta=6", "beta=7"} and second["0"] == first["beta=5"]


@pytest.mark.slow
def test_a_refused_sweep_changes_no_byte(sweep):
    sweep("beta=5,6")
    before = contents("a=b c")
    with pytest.raises(ConfigError):
        sweep("beta=5,6", "nchains=-1")
    assert contents("a=b c") == before


def test_a_secret_is_refused_before_hydra_records_it(sweep):
    with pytest.raises(ConfigError, match="api_key may hold a secret"):
        sweep("seed=1,2", "wandb.setup.settings={api_key:hunter2}")
    assert not Path("a=b c").exists()
