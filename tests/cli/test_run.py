import os
import pty
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from l2hmc.cli import run
from support import SMALL, histories, run_command


def test_a_run_prints_plain_lines_and_loads_one_framework(framework):
    other = {"pytorch": "tensorflow", "tensorflow": "torch"}[framework]
    script = f"import sys, l2hmc.cli; l2hmc.cli.main(); assert {other!r} not in sys.modules"
    command = [
        sys.executable,
        "-c",
        script,
        "mode=test",
        "dynamics.latvolume=[4,4]",
        "annealing_schedule.beta_final=2",
        "steps.test=8",
        "steps.therm=0",
        "dynamics.nleapfrog=1",
        "hmc.nleapfrog=2",
        "compare_winding=false",
        "steps.nepoch=1",
        "hmc.integrator=omf2",
        "dynamics.eps_hmc=0.3",
        f"framework={framework}",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "Gain over HMC" in done.stdout and "0.6992519" in done.stdout
    assert "\x1b" not in done.stdout and "\r" not in done.stdout
    (folder,) = Path("outputs").iterdir()
    assert list(Path().iterdir()) == [Path("outputs")]
    assert "Gain over HMC" in (folder / "run.log").read_text()


def test_a_terminal_gets_progress_bars(make, monkeypatch):
    ours, theirs = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(theirs, "w", encoding="utf-8") as terminal, redirect_stdout(terminal):
        make("steps.test=0").run()
    with os.fdopen(ours, "rb", buffering=0) as screen:
        assert "━━━" in screen.read(4096).decode(errors="replace")


@pytest.mark.parametrize(
    ("mistake", "said"),
    [("nchain=3", "did you mean nchains"), ("precision=8", "precision=8"), ("mesure", "key=value")],
)
def test_a_mistake_is_one_short_message(mistake, said):
    done = run_command(mistake)
    assert done.returncode == 1 and said in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not list(Path().iterdir())


def test_a_sweep_has_a_folder_a_job_and_a_saved_config_runs_again(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    run.main(["-m", *SMALL[1:], "steps.nera=0", "seed=1,2", "outdir=a sweep"])
    first, second = (histories(f"a sweep/{job}")["hmc"] for job in (0, 1))
    assert not first.equals(second)
    run.main(["--config", "a sweep/1/config.yaml", "outdir=again"])
    assert histories("again")["hmc"].equals(second)
    assert sorted(path.name for path in Path().iterdir()) == ["a sweep", "again"]
