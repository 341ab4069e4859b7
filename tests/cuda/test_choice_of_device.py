"""The frameworks are told that they have GPUs, and what they then ask for is recorded."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from l2hmc.build.framework import Device
from l2hmc.errors import ConfigError
from l2hmc.experiment import create_experiment, kernels_only, multistage
from l2hmc.experiment.pytorch.device import claim_device
from l2hmc.kernels.cuda import driver
from l2hmc.ops.protocol import Spec
from l2hmc.ops.pytorch import TorchOps
from l2hmc.preflight.memory import MemoryEstimate
from support import needs_tensorflow, quick_config

SU3 = "experiment=su3"


@pytest.fixture
def gpus(monkeypatch):
    gpus = SimpleNamespace(capability=(9, 0), current=None, missing=None)
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 4,
        "get_device_capability": lambda index: gpus.capability,
        "get_arch_list": lambda: ["sm_75", "sm_90", "sm_100", "compute_120"],
        "get_device_name": lambda index: "Tesla",
        "get_device_properties": lambda index: SimpleNamespace(total_memory=10**10),
        "set_device": lambda index: setattr(gpus, "current", index),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    monkeypatch.setattr(driver, "missing_part", lambda: gpus.missing)
    return gpus


@pytest.mark.parametrize(
    ("settings", "name", "reason", "kernels"),
    [
        ([SU3], "cuda:1", "there is a GPU", True),
        ([SU3, "device=cuda:0"], "cuda:0", "device=cuda:0", True),
        ([SU3, "device=cpu"], "cpu", "device=cpu", False),
        ([SU3, "samplers=[tempering]"], "cpu", "tempering", False),
        ([SU3, "kernels=false"], "cpu", "too small", False),
        ([SU3, "action_terms=[{_target_:mine.Term}]"], "cpu", "action term", False),
        ([], "cpu", "too small", False),
        (["dynamics.latvolume=[64,64]"], "cuda:1", "there is a GPU", True),
    ],
)
def test_a_gpu_is_picked_only_where_it_helps(gpus, settings, name, reason, kernels):
    found = claim_device(quick_config(*settings), local_rank=5)
    assert (found.name, found.cuda_kernels) == (name, kernels) and reason in found.reason
    assert gpus.current == (None if name == "cpu" else int(name[-1]))


def test_without_the_kernels_su3_stays_on_the_cpu_unless_told(gpus):
    gpus.missing = "NVRTC is not installed"
    assert claim_device(quick_config(SU3), 0)[:2] == ("cpu", gpus.missing)
    told = claim_device(quick_config(SU3, "device=gpu"), 0)
    assert told.name == "cuda:0" and "far slower" in told.reason and not told.cuda_kernels


def test_a_gpu_that_is_too_old_is_named(gpus):
    gpus.capability = (7, 0)
    assert claim_device(quick_config(SU3), 0).name == "cpu"
    with pytest.raises(ConfigError, match=r"capability 7\.5 or more, and Tesla has 7\.0"):
        claim_device(quick_config(SU3, "device=cuda"), 0)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("capability", 35, r"compiles for compute capabilities .* the GPU has 3\.5.*cuda12"),
        ("version", 11080, r"NVRTC is for CUDA 1\d, and the driver supports 11\.8"),
    ],
)
def test_an_old_card_or_driver_leaves_the_run_on_the_cpu(shim, name, value, reason):
    assert kernels_only._device(quick_config(SU3)).name == "gpu"
    shim.variable(name).value = value
    found = kernels_only._device(quick_config(SU3))
    assert found.name == "cpu" and re.search(reason, found.reason)


def test_a_pytorch_that_is_too_new_for_the_driver_is_named(shim, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    shim.variable("version").value = 12040
    assert "CUDA 13, and the driver supports 12.4" in claim_device(quick_config(SU3), 0).reason


def test_stages_claim_their_devices_before_the_ranks_meet(gpus, monkeypatch):
    def connect(config):
        raise ConfigError(f"they meet on GPU {gpus.current}")

    monkeypatch.setattr(multistage, "connect", connect)
    with pytest.raises(ConfigError, match="on GPU 0"):
        create_experiment(quick_config("stages=[{beta:2},{dynamics.latvolume:[64,64]}]"))


def test_the_heat_bath_loads_a_framework_only_for_a_gpu(gpus, monkeypatch):
    config = quick_config("experiment=ensemble")
    for memories in ([], [10**10]):
        monkeypatch.setattr(kernels_only, "gpu_memories", lambda found=memories: found)
        assert kernels_only.needs_no_framework(config) == (not memories)


def test_the_log_says_what_was_picked_and_why(make):
    make("outdir=run", "steps.nera=0", "device=cpu").run()
    assert "Computing on cpu: device=cpu" in Path("run/run.log").read_text()


def test_the_memory_of_the_gpu_is_checked():
    config = quick_config("experiment=ensemble", "dynamics.latvolume=[16,16,16,16]")
    MemoryEstimate(config, 1, Device("cuda:0", "", True, 10**10)).check()
    with pytest.raises(ConfigError, match=r"the GPU cuda:0 has 0\.1 GB"):
        MemoryEstimate(config, 1, Device("cuda:0", "", True, 10**8)).check()


@needs_tensorflow
def test_a_tensorflow_rank_takes_one_gpu_as_it_needs_it_without_tf32(gpus, monkeypatch):
    import tensorflow as tf

    from l2hmc.experiment.tensorflow import device

    config, asked = quick_config(SU3, "framework=tensorflow"), {}
    assert "tensorflow-cuda" in device.claim_device(config, 0).reason
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["first", "second"])
    # As in TensorFlow, the first choice is final.
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda a, _: asked.setdefault("seen", a))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: asked.get("seen", ["all"]))
    monkeypatch.setattr(os, "environ", {})
    for name in ("set_memory_growth", "enable_tensor_float_32_execution", "enable_op_determinism"):
        monkeypatch.setattr(tf.config.experimental, name, lambda *a, n=name: asked.update({n: a}))
    assert "too small" in device.claim_device(quick_config("framework=tensorflow"), 3).reason
    assert device.claim_device(config, 3)[::2] == ("gpu:0", True)
    assert asked == {
        "seen": ["second"],
        "set_memory_growth": ("second", True),
        "enable_tensor_float_32_execution": (False,),
    }
    assert os.environ["TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS"] == "1"
    asked["seen"] = []
    assert device.claim_device(config, 3)[:2] == ("cpu:0", "TensorFlow has started without a GPU")


def test_gradients_from_the_host_return_to_the_device(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "numpy", lambda a, force: torch.ones(a.shape).detach().cpu())
    monkeypatch.setattr(torch, "from_numpy", lambda a: a)
    x = torch.ones(2, device="meta", requires_grad=True)
    ops = TorchOps()
    ops.device = x.device
    (y,) = ops.on_host(lambda a: a, lambda a, b, c: c, [x], [Spec((2,), "float32")])
    assert torch.autograd.grad(y.sum(), x)[0].device == x.device


def test_any_error_of_the_compiler_falls_back_to_eager(monkeypatch, caplog):
    class TritonError(Exception):
        pass

    def broken(*_):
        raise TritonError("out of resource: shared memory")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    assert TorchOps(compiled=True).compile(torch.square)(torch.tensor(3)) == 9
    assert "shared memory" in caplog.text
