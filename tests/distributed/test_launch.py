import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from l2hmc import configs, launch
from l2hmc.configs import get_config
from l2hmc.distributed import connect, ddp
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.experiment.pytorch.deepspeed import _local_rank, engine_settings
from l2hmc.launch import Launch, detect
from l2hmc.storage import limits
from support import SMALL, needs, run_command

SRUN = {"SLURM_STEP_NUM_TASKS": "7", "SLURM_PROCID": "5", "SLURM_LOCALID": "1"}
SRUN["SLURM_STEP_TASKS_PER_NODE"] = "4,3"
TORCHRUN = {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}
PMI = {"PMI_SIZE": "7", "PMI_RANK": "5"}
PALS = {"PALS_RANKID": "5", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "4"}
CRAY = {"PMI_LOCAL_RANK": "1", "PMI_LOCAL_SIZE": "4"}


@pytest.mark.parametrize(
    ("environment", "expected", "backend"),
    [
        ({}, Launch(), None),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, Launch(), None),
        (SRUN | PMI, Launch("Slurm", 7, 5, 4, 1), "DDP"),
        (PALS | PMI, Launch("PALS", 7, 5, 4, 1), "mpi"),
        (PMI | CRAY | {"PALS_RANKID": "5"}, Launch("PALS", 7, 5, 4, 1), "mpi"),
        (PMI | CRAY, Launch("MPICH", 7, 5, 4, 1), "mpi"),
        (SRUN | PMI | CRAY, Launch("Slurm", 7, 5, 4, 1), "DDP"),
        (SRUN | TORCHRUN, Launch("torchrun", 4, 3, 2, 1), "DDP"),
        (SRUN | {"WORLD_SIZE": "1", "RANK": "0"}, Launch("Slurm", 7, 5, 4, 1), "DDP"),
        (SRUN | PMI | {"MPI_LOCALRANKID": "2"}, Launch("MPICH", 7, 5, 3, 2), "mpi"),
        (
            {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"},
            Launch("Open MPI", 2, 1),
            "mpi",
        ),
    ],
)
def test_launchers_are_told_apart(environment, expected, backend):
    assert detect(environment) == expected
    assert connect.choose_backend(get_config(), expected) == backend


@given(
    st.dictionaries(
        st.sampled_from(" ".join(launch._VARIABLES.values()).split()),
        st.text(max_size=5) | st.integers(-1, 4).map(str),
    )
)
def test_any_environment_gives_a_rank_or_a_refusal(monkeypatch, environment):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    try:
        found = detect(environment)
    except ConfigError:
        return
    assert 0 <= found.rank < found.size and found.local_rank < found.local_size


def test_ranks_share_the_cores_unless_they_are_bound(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(connect, "core_quota", lambda: 32)
    for allowed in (32, 8):
        monkeypatch.setattr(connect, "affinity", lambda n=allowed: range(n))
        assert connect.cores_for(get_config(), Launch("Slurm", 8, 0, 4, 0)) == 8
    # A job has 8 of the node's cores, and its four ranks have found that they share those.
    assert connect.cores_for(get_config(), Launch("Slurm", 8, 0, 4, 0, sharing=4)) == 2


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (["backend=ds", "framework=tf"], "serves only PyTorch"),
        (["backend=ddp", "framework=tf"], "serves only PyTorch"),
        (["backend=deepspeed"], "would round float64"),
        (["ranks=4"], "but 1 are running"),
        (["backend=hvd"], "scripts/build-horovod"),
    ],
)
def test_refusals(make, monkeypatch, settings, said):
    monkeypatch.setattr(connect, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=said):
        make(*settings)


@needs("mpi4py")
@pytest.mark.slow
def test_ranks_that_their_engine_cannot_see_never_run_apart():
    done = run_command(*SMALL, "backend=mpi", env=os.environ | SRUN)
    assert done.returncode == 1 and "separate jobs" in done.stderr and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"train_batch_size": 7}', "make it 128"),
        ("zero_optimization: {stage: 3}", "0, 1 or 2"),
        ("fp16: {enabled: true}", "set precision"),
        ("[1, 2]", "cannot read"),
    ],
)
def test_deepspeed_settings_come_from_ours(text, said):
    config = get_config(["backend=ds", "ranks=2", "dynamics.nchains=64", "ds_config_path=ds"])
    Path("ds").write_bytes(
        b'\xef\xbb\xbf{\r\n\t"fp16": {"enabled": false}, "steps_per_print": 3\r\n}'
    )
    found = engine_settings(config)
    assert (found["train_batch_size"], found["steps_per_print"]) == (128, 3)
    Path("ds").write_text(text)
    with pytest.raises(ConfigError, match=said):
        engine_settings(config)


def test_deepspeed_takes_its_blocks_from_a_script():
    Path("ds.json").write_text('{"steps_per_print": 3, "zero_optimization": {"stage": 1}}')
    config = get_config(["backend=ds", "ds_config_path=ds.json", "ds_config={steps_per_print:4}"])
    assert engine_settings(config)["steps_per_print"] == 4
    blocks = config.load_ds_config("ds.json") | {
        "zero_optimization": configs.ZeroOptimization(2),
        "flops_profiler": configs.FlopsProfiler(enabled=True, profile_step=2),
        "comms_logger": configs.CommsLogger(True).to_dict(),
        "autotuning": configs.AutoTuning(False),
        "optimizer": configs.OptimizerConfig("AdamW", {"lr": 0.02, "betas": [0.9, 0.999]}),
        "fp16": configs.fp16Config(enabled=True),
    }
    config.set_ds_config(blocks)
    found = engine_settings(config)
    assert (found["zero_optimization"]["stage"], found["flops_profiler"]["profile_step"]) == (2, 2)
    assert found["comms_logger"]["enabled"] and not found.keys() & {"optimizer", "fp16"}
    ours = (config.optimizer.name, config.learning_rate.lr_init, config.precision)
    assert ours == ("adamw", 0.02, "float16")
    with pytest.raises(ConfigError, match="cannot have eps=1"):
        config.set_ds_config({"optimizer": configs.OptimizerConfig("Adam", {"eps": 1})})
    with pytest.raises(ConfigError, match="precision=float32 contradicts ds_config"):
        get_config(["precision=float32", "ds_config={fp16:{enabled:true}}"])
    config.set_ds_config({"autotuning": configs.AutoTuning(True)})
    with pytest.raises(ConfigError, match="autotuning changes the batch size"):
        engine_settings(config)


def test_deepspeed_keeps_to_gpu_0():
    ranks = Ranks(launch=Launch("Slurm", 4, 3, 4, 3))
    assert [_local_rank(torch.device(name), ranks) for name in ("cuda:0", "cpu")] == [0, 3]


def test_horovodrun_over_mpi_needs_no_mpi4py(monkeypatch):
    monkeypatch.setattr(connect, "find_spec", lambda name: name == "horovod")
    assert connect.choose_backend(get_config(), Launch("Open MPI", 2)) == "horovod"


def test_pals_with_pmix_asks_mpi_for_the_size(monkeypatch):
    world = SimpleNamespace(COMM_WORLD=SimpleNamespace(size=12))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", world)
    assert detect(PALS) == Launch("PALS", 12, 5, 4, 1)
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ConfigError, match="set PMI_SIZE"):
        detect(PALS)


def test_ddp_meets_on_the_first_node_of_pbs(monkeypatch):
    Path("nodes").write_text("x3001\nx3001\nx3002\n")
    monkeypatch.setenv("PBS_NODEFILE", "nodes")
    assert ddp._master(detect(PALS | PMI)) == "x3001"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": "3000000",
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "250000 100000",
                "slurm/job/step/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job/step\n2:cpu,cpuacct:/job\n1:name=systemd:/\n0::/",
            {
                "memory/job/memory.limit_in_bytes": "3000000",
                "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "250000",
                "cpu/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_the_limits_of_a_nested_cgroup_hold(monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(limits, "_HIERARCHY", Path.cwd())
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    assert (limits.memory_limit(), limits.available_cores()) == (3_000_000, 2)
    assert connect.cores_for(get_config(), Launch()) == 2
    assert connect.cores_for(get_config(), Launch("Slurm", 2, 0, 2, 0, sharing=1)) == 1
