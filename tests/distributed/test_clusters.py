"""What a cluster does to a job: other launchers, several hosts, time limits, and no file locks."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from l2hmc.storage.lock import locked
from launching import BIN, assert_alike, ended, finish, free_port, host, launcher, logged, started
from support import COMMAND, SMALL, histories, needs, run_command, wait_for

pytestmark = pytest.mark.slow
SHORT = ["rng=portable", "steps.nera=0", "outdir=run"]
ENDLESS = ["steps.nepoch=99999", "steps.print=5", "checkpoint_seconds=1000", "outdir=run"]
PATH = os.pathsep.join([str(BIN), os.environ["PATH"]])


def executable(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return Path(name).absolute()


def assert_as_alone(make, backend):
    assert f"2 ranks, joined by {backend}" in Path("run/run.log").read_text()
    make(*SHORT, "outdir=alone").run()
    assert_alike("run", "alone", 1e-8)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_is_left_alone_gives_up_and_says_why(rank):
    step = {
        "SLURM_STEP_NUM_TASKS": "4",
        "SLURM_STEP_TASKS_PER_NODE": "4",
        "SLURM_PROCID": str(rank),
    }
    done = run_command(*SMALL, "rank_timeout=3", f"port={free_port()}", env=os.environ | step)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"rank {rank} of the 4 that Slurm announces gave up" in done.stderr


@needs("mpi4py")
@pytest.mark.skipif(not shutil.which("mpiexec.openmpi"), reason="Open MPI is not installed")
def test_open_mpi(make):
    options = ["--allow-run-as-root", "--oversubscribe", "-n", "2", "--mca", "btl", "self,vader"]
    with host("localhost") as near:
        finish([*near, "mpiexec.openmpi", *options, *COMMAND, *SMALL, *SHORT])
    assert_as_alone(make, "mpi")


@needs("horovod")
def test_horovodrun_over_mpi(make):
    """The mpich wheel's launcher does not give the name by which horovodrun would know it."""
    executable("mpirun", f'[ "$1" = --version ] && echo MPICH || exec {BIN}/mpirun "$@"')
    no_mpi4py = "import sys; sys.modules['mpi4py'] = None; from l2hmc.cli import main; main()"
    command = [BIN / "horovodrun", "-np", "2", sys.executable, "-c", no_mpi4py, *SMALL, *SHORT]
    with host("localhost") as near:
        finish([*near, "env", f"PATH={Path.cwd()}:{PATH}", *command])
    assert_as_alone(make, "horovod")


@pytest.mark.parametrize("backend", ["DDP", pytest.param("mpi", marks=needs("mpi4py"))])
def test_two_ranks_on_two_hosts(make, backend):
    job = ["-m", "l2hmc", *SMALL, *SHORT]
    with host("near") as near, host("far", near) as far:
        wire = ["env", "GLOO_SOCKET_IFNAME=wire", "FI_TCP_IFACE=wire", "FI_PROVIDER=tcp"]
        wire.append("MPIR_CVAR_CH4_NETMOD=ofi")
        if backend == "mpi":
            ssh = executable("ssh", f'shift 2; exec {" ".join(far)} sh -c "$*"')
            options = ["-launcher-exec", ssh, "-iface", "wire", "-hosts", "10.1.0.1,10.1.0.2"]
            finish([*near, *wire, BIN / "mpiexec", *options, sys.executable, *job])
        else:
            torchrun = [*wire, BIN / "torchrun", "--nnodes=2", "--master-addr=10.1.0.1"]
            with started([*far, *torchrun, "--node-rank=1", *job]) as second:
                finish([*near, *torchrun, "--node-rank=0", *job])
                assert second.wait(60) == 0
        sent = subprocess.check_output([*far, "cat", "/proc/net/dev"], text=True)
    assert int(sent.partition("wire:")[2].split()[8]) > 5000
    assert_as_alone(make, backend)


def test_ranks_save_and_stop_when_torchrun_dies_of_sigusr1():
    with started([*launcher("DDP"), "-m", "l2hmc", *SMALL, *ENDLESS]) as process:
        wait_for(logged(process, "run/run.log", "train 5/"))
        ranks = process.children()
        process.send_signal(signal.SIGUSR1)
        try:
            wait_for(lambda: all(ended(rank.pid) for rank in ranks), 60)
        finally:
            for rank in (rank for rank in ranks if not ended(rank.pid)):
                rank.kill()
    assert histories("run")["train"].sizes["draw"] >= 5


QSTAT = """Job Id: 7.server
    Job_Name = l2hmc
    queue = prod
    Account_Name = my-grant
    Resource_List.filesystems = home:eagle
    Resource_List.ncpus = 64
    Resource_List.ngpus = 8
    Resource_List.nodect = 2
    Resource_List.select = 2:ncpus=32:
\tngpus=4
    Resource_List.walltime = 06:00:00
    project = _pbs_project_default
"""


@needs("mpi4py")
def test_the_pbs_script_stops_in_time_and_submits_itself_again():
    """The scheduler is a stand-in that sets PBS's variables. The launcher and ranks are real."""
    script = Path(__file__).parents[2] / "scripts" / "l2hmc.pbs"
    executable("qsub", 'echo "submitted $OUTDIR $*"')
    executable("qstat", f"printf '{QSTAT}'")
    Path("nodes").write_text("localhost\n" * 2)
    job = [f"PATH={Path.cwd()}:{PATH}", f"PBS_O_WORKDIR={Path.cwd()}", "PBS_NODEFILE=nodes"]
    job = ["env", *job, "PBS_JOBID=7.server", "CONFIG=job.yaml", "RUN_SECONDS=999", "bash", script]
    settings = "hmc: {integrator: leapfrog, nleapfrog: 2}\ndynamics: {eps_hmc: 0.1}"
    Path("job.yaml").write_text(f"samplers: [hmc]\nsteps: {{test: 9999999, print: 5}}\n{settings}")
    # Bash counts its seconds on from SECONDS, and SIGALRM tells `timeout` that its time is up.
    with started(job, SECONDS="999") as process:
        wait_for(logged(process, "runs/7.server/run.log", "hmc 5/"))
        for child in process.children(recursive=True):
            if child.name() == "timeout":
                child.send_signal(signal.SIGALRM)
        said = process.communicate(timeout=400)[0]
    kept = "-N l2hmc -q prod -A my-grant -l select=2:ncpus=32:ngpus=4"
    kept += " -l filesystems=home:eagle -l walltime=06:00:00"
    assert f"submitted runs/7.server {kept} -v CONFIG,OUTDIR,RUN_SECONDS {script}" in said
    assert "stopped" in Path("runs/7.server/run.log").read_text()
    Path("job.yaml").write_text("no_such_key: 1")
    assert "submitted" not in finish(job, status=1)


@pytest.mark.parametrize("errno", [524, 38])
def test_a_file_system_without_locks(make, errno):
    source = f"#include <errno.h>\nint flock(int file, int how) {{ errno = {errno}; return -1; }}"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "a.so"], input=source.encode())
    lockless = os.environ | {"LD_PRELOAD": str(Path("a.so").absolute())}
    make(*SHORT, "save_gauge.every=1").run()
    for arguments in (["outdir=run", "steps.test=9"], ["analyse", "run/hmc/gauge", "-o", "out"]):
        done = run_command(*arguments, env=lockless)
        assert done.returncode == 0, done.stderr
    assert [h.sizes["draw"] for h in (histories("run")["hmc"], histories("out")["files"])] == [9, 9]
    with locked(Path("run")):
        done = run_command("outdir=run", "steps.test=10", env=lockless)
    assert done.returncode == 1 and "in use by another process" in done.stderr
