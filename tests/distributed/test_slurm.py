"""A real Slurm of one node, in a network namespace that has only loopback."""

import os
import pty
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from launching import BIN, assert_alike, finish, host, started
from support import SMALL, needs, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="Slurm is not installed"),
]
SCRIPT = Path(__file__).parents[2] / "scripts" / "l2hmc.sbatch"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""
SETTINGS = ["rng=portable", "steps.nera=0", "steps.print=5", "checkpoint_seconds=1000"]
# Each draw waits while the file `hold` exists, so a job lasts until its signal.
SLOW = """
import pathlib, time
from l2hmc.callbacks import Callback
class Slow(Callback):
    def after_step(self, stage, row):
        time.sleep(0.5 * pathlib.Path("hold").exists())
"""
HELD = [*SMALL, *SETTINGS, "steps.test=400", "callbacks=[{_target_:slow.Slow}]"]


@pytest.fixture
def slurm(tmp_path_factory):
    """The words that run a command on the cluster's login node."""
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "cgroup.conf").write_text("")
    Path("slow.py").write_text(SLOW)
    Path("hold").touch()
    with host("localhost") as inside:
        # Slurm looks up addresses only on a host that has one besides 127.0.0.1.
        subprocess.run([*inside, "ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        path = f"PATH={BIN}:{os.environ['PATH']}"
        login = [*inside, "env", f"SLURM_CONF={folder}/slurm.conf", path]
        with (
            started([*login, "sh", "-c", f"exec slurmctld -D >{folder}/controller.log 2>&1"]),
            started([*login, "sh", "-c", f"exec slurmd -D >{folder}/node.log 2>&1"]),
        ):
            wait_for(lambda: "idle" in said(login, "sinfo"), 60)
            yield login
            said(login, "scancel", "--partition=all")
            wait_for(lambda: not said(login, "squeue", "--noheader"), 60)


def said(login, *command):
    return subprocess.run([*login, *command], capture_output=True, text=True).stdout


def run_again_when_requeued(login, job):
    wait_for(lambda: re.search("PENDING.*Restarts=1", said(login, "scontrol", "-o", "show", "job")))
    Path("hold").unlink()
    time.sleep(2)  # Slurm revokes all credentials of the second in which it requeued the job
    finish([*login, "scontrol", "update", f"JobId={job}", "StartTime=now"])  # not in 2 minutes
    wait_for(lambda: not said(login, "squeue", "--noheader"))
    assert "JobState=COMPLETED" in said(login, "scontrol", "show", "job")


def has_logged(path, text):
    return lambda: Path(path).exists() and text in Path(path).read_text()


def assert_resumed(make, folder):
    assert "hmc: resuming at step" in Path(folder, "run.log").read_text()
    make(*SETTINGS, "steps.test=400", "outdir=whole").run()
    assert_alike(folder, "whole", 1e-8)


def test_the_script_saves_at_its_time_limit_requeues_and_resumes(slurm, make):
    sizes = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1"]
    job = finish([*slurm, "sbatch", "--parsable", *sizes, SCRIPT, *HELD]).strip()
    wait_for(has_logged(f"runs/{job}/run.log", "hmc 5/"))
    finish([*slurm, "scontrol", "update", f"JobId={job}", "TimeLimit=5"])
    wait_for(has_logged(f"runs/{job}/run.log", "stopped after step"))
    wait_for(lambda: "PENDING" in said(slurm, "squeue", "--long"))
    finish([*slurm, "scontrol", "update", f"JobId={job}", "TimeLimit=60"])
    run_again_when_requeued(slurm, job)
    assert_resumed(make, f"runs/{job}")

    failing = subprocess.run([*slurm, "sbatch", "--wait", *sizes, SCRIPT, "no_such_key=1"])
    assert failing.returncode and "Restarts=0" in said(slurm, "scontrol", "show", "job", "2")


@needs("submitit")
def test_a_sweep_with_a_config_folder_outlives_its_command(slurm, make):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/mine.yaml").write_text("\ufeff# @package _global_\nname: from my folder")
    Path("login-tmp").mkdir()
    sweep = ["l2hmc", "-m", "launcher=slurm", "experiment=mine", *HELD, "outdir=sweep"]
    temporary = f"TMPDIR={Path('login-tmp').absolute()}"
    with started([*slurm, temporary, *sweep, "--config-dir", "own"]) as command:
        wait_for(has_logged("sweep/0/run.log", "hmc 5/"))
        command.send_signal(signal.SIGINT)
        command.wait(30)
    shutil.rmtree("login-tmp")  # a compute node would never have seen it
    finish([*slurm, "scancel", "--signal=USR2", "1"])
    run_again_when_requeued(slurm, 1)
    assert "from my folder" in Path("sweep/0/run.log").read_text()
    assert_resumed(make, "sweep/0")


def test_a_command_typed_in_sruns_shell_runs_alone(slurm):
    ours, theirs = pty.openpty()
    command = [*slurm, "srun", "-n4", "--pty", "bash", "--norc"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        try:
            os.write(ours, f"l2hmc {' '.join(SMALL)} steps.nera=0 outdir=run >said 2>&1\n".encode())
            wait_for(has_logged("run/run.log", "plaquette"))
        finally:
            with suppress(OSError):
                os.write(ours, b"exit\n")
            shell.terminate()
    assert "ranks" not in Path("run/run.log").read_text()
