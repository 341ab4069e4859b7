import shutil
from pathlib import Path

import pytest

from l2hmc.configs import get_config
from l2hmc.errors import ConfigError
from l2hmc.report import read_runs
from support import histories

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


def test_swept_paths_may_hold_an_equals_sign(sweep, make):
    for beta in (1, 2):
        make(f"outdir=w/beta={beta}", f"beta={beta}", "steps.test=0", "network.basis_size=3").run()
    found = sweep("load=w/beta=1,w/beta=2")
    loads = {get_config([f"outdir=a=b c/{name}"]).load for name in found}
    assert loads == {"w/beta=1", "w/beta=2"} and sweep("load=w/beta=2,w/beta=1") == found


def test_a_numbered_sweep_resumes_in_any_order(sweep):
    su3 = ["dynamics.group=SU3", "dynamics.latvolume=[2,3,2,4]", "flow.time=0"]
    # Version 0.1 numbered the folders, and gave SU(3) the defaults of U(1).
    first_defaults = (
        "steps={nepoch:300,extend_last_era:2} annealing_schedule.beta_init=4 dynamics.eps=0.08 "
        "dynamics.nchains=64 dynamics.nleapfrog=2 "
        "loss={charge_weight:1,plaq_weight:0.1,rmse_weight:0}"
    )
    numbered = "hydra.sweep.subdir=${hydra.job.num}"
    first = sweep(*su3, *first_defaults.split(), numbered, "annealing_schedule.beta_final=5,6")
    assert first.keys() == {"0", "1"}
    second = sweep(*su3, "annealing_schedule.beta_final=7,6,5")
    assert second.keys() == {"0", "1", "annealing_schedule.beta_final=7"}
    assert second.items() >= first.items()


def test_a_secret_is_refused_before_hydra_records_it(sweep):
    with pytest.raises(ConfigError, match="api_key may hold a secret"):
        sweep("seed=1,2", "wandb.setup.settings={api_key:hunter2}")
    assert not Path("a=b c").exists()
