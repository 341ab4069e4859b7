import os

import numpy as np
import pytest
import xarray as xr

from l2hmc.kernels.portable import PortableEngine
from support import SHIFT, SMALL, run_command

ANNEALED = ["steps.nera=3", "steps.nepoch=2", "dynamics.nleapfrog=3", "rng=portable"]


def compilations(framework, monkeypatch):
    """A function that counts the graphs made so far."""
    if framework == "pytorch":
        from torch._dynamo.utils import counters

        return lambda: counters["stats"]["unique_graphs"]
    import tensorflow as tf

    traces, apply = [], PortableEngine.apply

    def counted(*arguments):
        traces.append(not tf.executing_eagerly())
        return apply(*arguments)

    monkeypatch.setattr(PortableEngine, "apply", counted)
    return lambda: sum(traces)


@pytest.mark.slow
def test_compiled_runs_equal_eager_ones_and_compile_once(make, framework, monkeypatch):
    count = compilations(framework, monkeypatch)
    eager, compiled = (
        make(f"framework={framework}", f"compile={on}", "kernels=false", SHIFT, *ANNEALED)
        for on in (False, True)
    )
    x = np.zeros((6, 2, 4, 6))

    def steps(experiment, beta, eps, nleapfrog):
        trainer = experiment.trainer
        trained = trainer.train_step((x, beta))[0]
        return (
            trained,
            trainer.eval_step((x, beta))[0],
            trainer.hmc_step((x, beta), eps, nleapfrog)[0],
        )

    expected, before = steps(eager, 1.0, 0.1, 4), count()
    np.testing.assert_allclose(steps(compiled, 1.0, 0.1, 4), expected, atol=1e-10)
    settled = count()
    assert settled > before
    steps(compiled, 2.5, 0.07, 9)
    history = compiled.train()
    assert count() == settled, "beta, the step size, the length or the rate made a new graph"
    xr.testing.assert_allclose(history[["beta", "lr"]], eager.train()[["beta", "lr"]])
    compiled.trainer.hmc_step((x[:2], 1.0), 0.1, 1)
    assert count() > settled, "another number of chains needs new graphs, and they must be counted"


@pytest.mark.slow
def test_the_default_run_of_pytorch_compiles_nothing(make, monkeypatch):
    def compiled(*_):
        pytest.fail("a compiled function was called")

    monkeypatch.setattr("torch.compile", lambda *_, **options: compiled)
    summary = make(
        "compile=true", SHIFT, "network.sweeps=1", "compare_winding=true", "start=hot"
    ).run()
    assert list(summary["samplers"]) == ["eval", "hmc", "winding"]


@pytest.mark.slow
def test_without_a_compiler_pytorch_warns_and_runs_eagerly(tmp_path):
    bare = os.environ | {"CXX": "/no/compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = run_command(
        *SMALL, "compile=true", "kernels=false", "steps.nera=0", "outdir=run", env=bare
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("runs eagerly") == 1
    assert (tmp_path / "run/summary.json").exists()
