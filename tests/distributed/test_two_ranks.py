"""Two real ranks on loopback, for each pairing of a framework and an engine."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from l2hmc.gauge import read_gauge
from launching import assert_alike, ended, finish, free_port, launcher, logged, started
from support import (
    BIAS,
    QUARKS,
    SHIFT,
    SMALL,
    SU3,
    SWITCHES,
    fastest,
    histories,
    needs,
    pull,
    wait_for,
)

JOBS = Path(__file__).with_name("jobs.py")
slow = pytest.mark.slow

PAIRINGS = [
    pytest.param("pytorch", "DDP", marks=slow),
    pytest.param("pytorch", "mpi", marks=[slow, needs("mpi4py")]),
    pytest.param("pytorch", "horovod", marks=[slow, needs("horovod")]),
    pytest.param("pytorch", "deepspeed", marks=[slow, needs("deepspeed")]),
    pytest.param("tensorflow", "mpi", marks=[slow, needs("mpi4py", "tensorflow")]),
    pytest.param("tensorflow", "horovod", marks=[slow, needs("horovod", "tensorflow")]),
]


def common(framework, backend):
    single = backend == "deepspeed"
    settings = [f"framework={framework}", "rng=portable", "nchains=5", "dynamics.nleapfrog=1"]
    settings += ["precision=float32"] if single else []
    return settings, 2e-4 if single else 1e-8


@pytest.mark.parametrize(("framework", "backend"), PAIRINGS)
def test_two_ranks_do_the_work_of_one(make, examples, framework, backend):
    settings, tolerance = common(framework, backend)
    dense = [*SWITCHES["dense regularised"], "dynamics.nleapfrog=1", "compile=false"]
    # What both run, and what only the two ranks do.
    cases = {
        "plain": (
            [SHIFT, "dynamics.nchains=32", "save_gauge.every=5"],
            ["dynamics.nchains=16", *fastest(framework)],
        ),
        "dense": (
            [*dense, "dynamics.nchains=8", "loss.aux_weight=1", "steps.nepoch=2"],
            ["dynamics.nchains=2", "gradient_accumulation_steps=2"],
        ),
        "su3": ([*SU3, "steps.test=2", "steps.nepoch=1"], ["dynamics.nchains=1"]),
    }
    if backend == "mpi":
        module = "mine" if framework == "pytorch" else "mine_keras"
        own = [
            f"network.custom={{_target_:{module}.Perceptron}}",
            "steps.nepoch=1",
            "compile=false",
        ]
        own += ["samplers=[eval,{_target_:mine.Metropolis},{_target_:mine.Conjugated}]"]
        own += ["observables=[{_target_:mine.Defects},{_target_:mine.SlicePlaquette}]"]
        cases["own"] = ([*own, "dynamics.nchains=4"], ["dynamics.nchains=2", "steps.test=3"])
        bath = [*SU3, "samplers=[heatbath]", "heatbath.overrelax=1", "heatbath.updates=2"]
        cases["heatbath"] = ([*bath, "heatbath.thermalise=1"], ["dynamics.nchains=1"])
        ladder = [*SU3, "samplers=[tempering]", "tempering.ladder=[1,0.8,0.6]", "tempering.local=2"]
        ladder += ["tempering.defect=1", "tempering.cycles=1", "heatbath.thermalise=1"]
        cases["tempering"] = (ladder, ["dynamics.nchains=1"])
        forgetting = ["samplers=[tempering]", "tempering.ladder=[1,0.5,0]", "tempering.local=2"]
        forgetting += ["tempering.defect=1", "tempering.cycles=1", "start=cold", "steps.therm=8"]
        cases["forgetting"] = ([*forgetting, "save_gauge.every=5"], ["dynamics.nchains=3"])
        pair = [*BIAS, "steps.test=3", "dynamics.nchains=2", "nchains=5"]
        cases["bias"] = (pair, ["dynamics.nchains=1"])
        sea = [*QUARKS, "quarks.kappa=0.26", "hmc.tolerance=null", "observables=[mesons]"]
        cases["quarks"] = ([*sea, "steps.test=3"], [])
        cases["su2"] = ([*cases["su3"][0], "dynamics.group=SU2"], ["dynamics.nchains=1"])
        cases["su3"][0].append("action_terms=[{path:x y z -x -y -z,coefficient:0.01}]")
    if backend == "deepspeed":
        logs = {"flops_profiler": {"enabled": True}, "comms_logger": {"enabled": True}}
        Path("1.json").write_text(json.dumps({"zero_optimization": {"stage": 1}} | logs))
        Path("2.yaml").write_text("zero_optimization: {stage: 2}\ntrain_batch_size: auto\n")
        cases["dense"][1].append("ds_config_path=1.json")
        cases["zero2"] = (["dynamics.nchains=32"], ["dynamics.nchains=16", "ds_config_path=2.yaml"])
    jobs = [[*both, *own, f"outdir={name}"] for name, (both, own) in cases.items()]
    jobs.append([*jobs[0], "compression=fp16", "outdir=half"])
    tuned = ["hmc.nleapfrog=null", "hmc.tune_seconds=0.1", "seed=null", "outdir=null"]
    tuned += ["samplers=[hmc,heatbath,tempering]", "tempering.tune_seconds=0.5"]
    jobs.append([*tuned, "rng=native"])
    native = [
        *fastest(framework),
        "rng=native",
        "nchains=128",
        "steps.test=100",
        "steps.therm=40",
        "start=cold",
    ]
    jobs.append([*native, "outdir=native"])
    jobs.append(["stages=[{steps:{test:0}},{beta:3,steps:{nera:0}}]", "outdir=staged"])
    every = [*SMALL, *settings, f"backend={backend}"]
    said = finish([*launcher(backend), JOBS, json.dumps([[*every, *job] for job in jobs])])

    if "own" in cases:  # one rank goes on with the extra state that two have saved
        make(*settings, *cases["own"][0], "outdir=own").run()
    for name, (both, _) in cases.items():
        make(*settings, *both, f"outdir={name}-alone").run()
        assert_alike(name, f"{name}-alone", tolerance)
        for path in Path(name).glob("*/gauge/*"):
            alone = read_gauge(Path(f"{name}-alone", *path.parts[1:])).metadata
            found = read_gauge(path).metadata | {"run": alone["run"]}
            assert found == pytest.approx(alone, abs=100 * tolerance)
    assert len(list(Path("plain/hmc/gauge").iterdir())) == 5 * 2
    norms = [histories(run)["train"]["grad_norm"][0].item() for run in ("plain", "half")]
    assert 1e-7 < abs(norms[1] / norms[0] - 1) < 1e-2
    assert len(list(Path("outputs").iterdir())) == 1 and Path("staged/summary.json").exists()
    assert Path("native/run.log").read_text().count("Gain over HMC") == 1
    exact = json.loads(Path("native/summary.json").read_text())["exact"]["plaqs"]
    for stage, history in histories("native").items():
        assert len(np.unique(history["plaqs"], axis=0)) == history.sizes["chain"]
        if stage != "train":
            distance, error = pull(history["plaqs"], exact)
            assert distance < 4 and error < 0.004 and history.sizes["chain"] == 128
    if backend == "deepspeed":
        assert "Flops Profiler" in said and "Comm. Op" in said


@slow
@pytest.mark.parametrize(("framework", "backend"), PAIRINGS)
def test_a_killed_rank_ends_the_job_and_loses_nothing(make, framework, backend):
    settings, tolerance = common(framework, backend)
    settings += ["steps.nepoch=6", "steps.print=1", "steps.test=2"]
    job = [*SMALL, *settings, f"backend={backend}", "dynamics.nchains=3", "outdir=parts"]
    if backend == "deepspeed":
        Path("ds.yaml").write_text("zero_optimization: {stage: 2}")
        job, tolerance = [*job, "ds_config_path=ds.yaml"], 2e-2
    for step, victim in ((2, 1), (6, 0)):
        command = [*launcher(backend), JOBS, json.dumps([[*job, "checkpoint_seconds=0"]])]
        with started(command, PAUSE_A_STEP="0.25") as process:
            wait_for(logged(process, "parts/run.log", f"train {step}/"))
            family = [child.pid for child in process.children(recursive=True)]
            victim_pid = int(Path(f"rank{victim}.pid").read_text())
            assert victim_pid in family
            os.kill(victim_pid, signal.SIGKILL)
            process.communicate(timeout=60)
            assert process.returncode != 0
            wait_for(lambda family=family: all(map(ended, family)), 10)
    assert 6 <= histories("parts")["train"].sizes["draw"] < 12
    make(*settings, "outdir=parts").run()
    make(*settings, "outdir=whole").run()
    assert_alike("parts", "whole", tolerance)


@slow
def test_ranks_end_cleanly_while_their_group_is_still_held():
    for _ in range(10):  # an unguarded exit aborts one run in four, or more
        finish([*launcher("DDP"), JOBS.with_name("leave_at_once.py")])


@slow
@needs("mpi4py")
def test_the_command_detects_its_launcher_and_says_a_mistake_once(make):
    command = [*launcher("mpi"), "-m", "l2hmc", *SMALL, "steps.test=0", "outdir=run"]
    make("steps.test=0", "outdir=run").run()
    said = finish(command, status=1)
    assert said.count("cannot resume") == 1 and "Traceback" not in said
    assert finish([*command, "dynamics.nchains=3"]).count("2 ranks, joined by mpi") == 1


@slow
def test_ranks_of_srun_meet_at_a_port_and_stop_together_on_one_signal():
    command = [sys.executable, "-m", "l2hmc", *SMALL, "steps.nepoch=99999", "steps.print=5"]
    command += ["outdir=run", f"port={free_port()}"]
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2"}
    with (
        started(command, **step, SLURM_PROCID="0", SLURM_LOCALID="0") as root,
        started(command, **step, SLURM_PROCID="1", SLURM_LOCALID="1") as other,
    ):
        wait_for(logged(root, "run/run.log", "train 5/"))
        other.send_signal(signal.SIGUSR2)
        assert [root.wait(60), other.wait(60)] == [140, 140]
    assert histories("run")["train"].sizes["chain"] == 12
    assert "joined by DDP" in Path("run/run.log").read_text()


@slow
@needs("submitit")
def test_submitit_saves_and_requeues_at_the_time_limit(make):
    settings = ["steps.nepoch=100", "steps.print=5", "steps.test=0", "checkpoint_seconds=1000"]
    command = [sys.executable, "-m", "l2hmc", "-m", "launcher=local", *SMALL, *settings]
    with started([*command, "outdir=sweep"]) as process:
        wait_for(logged(process, "sweep/0/run.log", "train 5/"))
        family = process.children(recursive=True)
        (task,) = [child for child in family if "submitit.core._submit" in child.cmdline()]
        task.send_signal(signal.SIGUSR2)
        said = process.communicate(timeout=200)[0]
        assert process.returncode == 0, said
    assert "train: resuming at step" in Path("sweep/0/run.log").read_text()
    make(*settings, "outdir=whole").run()
    assert_alike("sweep/0", "whole", 0)
