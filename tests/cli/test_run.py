import os
import pty
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pytest
import yaml

from l2hmc.cli import help, plan
from l2hmc.cli.commands import COMMANDS, command_of
from l2hmc.configs import as_config, get_config
from l2hmc.configs.schema.defaults import defaults
from l2hmc.errors import ConfigError
from support import DOCS, SMALL, histories, run_command


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_saved_config_runs_again_without_a_warning(command, capsys):
    command(*SMALL, "steps.nera=0", "network.units=[3]", "name=1e3", "outdir=first")
    assert "network.units=[3]" in capsys.readouterr().out
    assert "network.units=[3]" in Path("first/run.log").read_text()
    command("--config", "first/config.yaml", "outdir=again")
    said = capsys.readouterr().out
    assert "no effect" not in said and "1e3: U1" in said
    assert histories("again")["hmc"].equals(histories("first")["hmc"])
    command("--config", "first/config.yaml", "outdir=third", "steps.nepoch=9", "mode=debug")
    said = capsys.readouterr().out
    assert "steps.nepoch=9 has no effect" in said and "mode=debug has no effect" in said


def test_cfg_shows_what_would_run(command, capsys):
    command("dynamics.group=SU3", "beta=5.7", "--cfg", "job")
    shown = yaml.safe_load(capsys.readouterr().out)
    assert as_config(shown) == get_config(["experiment=su3", "beta=5.7"])


def test_help_fits_a_screen_and_explains_each_key(command, capsys):
    command("--help")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 23 and max(map(len, lines)) <= 80
    assert all(f"l2hmc {name} " in "".join(lines) for name in COMMANDS)
    for topic, texts in {
        "precision": ["float32 for U(1)", "bfloat16 (bf16"],
        "Steps": ["steps.nera = 3 (SU(N): 1)", "steps.test = 4000", "at least 1"],
        "step": ["flow.step = 0.1", "at least 0.001, at most 0.15"],
        "network": ["network=dense", "network.units = [16,16]"],
        "experiment": ["experiment=ensemble", "heat bath"],
        "keys": ["outdir", "tempering"],
    }.items():
        command("--help", topic)
        said = " ".join(capsys.readouterr().out.split())
        assert all(text in said for text in texts), topic
    with pytest.raises(ConfigError, match=r"did you mean steps\.nera"):
        command("-h", "steps.neras")


def test_the_manual_lists_every_key_of_the_schema():
    keys = help.all_keys()
    assert {key.name for key in keys} == set(defaults()) and all(key.meaning for key in keys)
    assert (DOCS / "keys.md").read_text() == help.reference()


def test_help_on_a_command_is_that_commands_own(capsys):
    with suppress(SystemExit):
        plan.main(command_of(["--help", "plan"])[1])
    assert "budget=" in capsys.readouterr().out
    assert (
        command_of(["--help", "Analyse"])
        == command_of(["analyze", "--help"])
        == ("analyse", ["--help"])
    )
    assert command_of(["--help", "beta"]) == ("run", ["--help", "beta"])
