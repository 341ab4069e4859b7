"""Whole runs on the CUDA engine, whose GPU is the host."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from l2hmc.build.framework import Device
from l2hmc.kernels.cuda.engine import CudaEngine
from support import BIAS, SU3, histories

pytestmark = pytest.mark.slow
LATTICE = "dynamics.latvolume=[2,4,2,4]"


@pytest.fixture
def with_cuda_kernels(shim, make, monkeypatch):
    def build(*overrides):
        twin = type(make(*overrides))
        with monkeypatch.context() as patch:
            device = Device("cpu:0" if twin._framework == "tensorflow" else "cpu", "a test", True)
            patch.setattr(twin, "_claim_device", staticmethod(lambda *_: device))
            experiment = make(*overrides)
        assert isinstance(experiment.simulation.lattice.engine, CudaEngine)
        return experiment

    return build


def test_training_hmc_and_measurements_equal_the_cpus(with_cuda_kernels, make, framework):
    settings = [
        *SU3,
        LATTICE,
        f"framework={framework}",
        "rng=portable",
        "nchains=2",
        "steps.test=3",
    ]
    settings += ["observables=[wilson_loops]", "wilson_loops.smearing=ape", "wilson_loops.steps=1"]
    with_cuda_kernels(*settings, "outdir=gpu", "compile=true").run()
    make(*settings, "outdir=cpu").run()
    found, expected = histories("gpu"), histories("cpu")
    assert list(found) == ["eval", "hmc", "train"]
    for stage, history in expected.items():
        for name, values in history.items():
            np.testing.assert_allclose(found[stage][name], values, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("move", ["overrelax", "local", "hmc"])
def test_the_bias_is_trained_and_resumes_bit_for_bit(with_cuda_kernels, framework, move):
    settings = [*BIAS, LATTICE, f"framework={framework}", f"bias.move={move}", "bias.smearing=2"]
    settings += ["bias.step_size=0.2"] * (move == "hmc")
    with_cuda_kernels(*settings, "outdir=whole", "steps.test=4").run()
    for draws in (2, 4):
        with_cuda_kernels(*settings, "outdir=parts", f"steps.test={draws}").run()
    whole = histories("whole")["eval"]
    assert whole.identical(histories("parts")["eval"])
    assert whole.acc.mean() > 0.1 and (whole.plaqs.diff("draw") != 0).all()


def test_the_heat_bath_and_tempering_find_the_cpus_plaquette(with_cuda_kernels, make):
    settings = [*SU3, LATTICE, "samplers=[heatbath,tempering]", "steps.test=60", "steps.therm=10"]
    settings += ["heatbath.overrelax=1", "heatbath.updates=1", "tempering.ladder=[1,0.5,0]"]
    settings += ["tempering.defect=1", "tempering.local=2", "tempering.cycles=1", "flow.time=0"]
    expected = make(*settings).run()["samplers"]["heatbath"]["plaqs"]
    for found in with_cuda_kernels(*settings).run()["samplers"].values():
        error = np.hypot(found["plaqs"]["error"], expected["error"])
        assert abs(found["plaqs"]["mean"] - expected["mean"]) < 4 * error < 0.008


def test_the_benchmark_runs(shim, capsys):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "su3_gpu.py"))
    benchmark["main"].__globals__.update(STEPS=2, REPEATS=2)
    benchmark["main"](["--side", "4", "--device", "cpu", "--precision", "float64"])
    assert re.search(r"HMC step \| float64 \| [0-9.]+ ± [0-9.]+ \| 0%", capsys.readouterr().out)
