import os

import numpy as np
import pytest
import xarray as xr

from support import SHIFT, SMALL, run_command

ANNEALED = ["steps.nera=3", "steps.nepoch=2", "dynamics.nleapfrog=3", "rng=portable"]


def compilations(framework, monkeypatch):
    """A function that counts the graphs made so far."""
    if framework == "pytorch":
        from torch._dynamo.utils import counters

        return lambda: counters["stats"]["unique_graphs"]
    from l2hmc.lattice.u1 import U1Lattice

    traces, force = [], U1Lattice.force
    monkeypatch.setattr(U1Lattice, "force", lambda *a: traces.append(1) or force(*a))
    return lambda: len(traces)


@pytest.mark.slow
def test_compiled_runs_equal_eager_ones_and_compile_once(make, framework, monkeypatch):
    count = compilations(framework, monkeypatch)
    eager, compiled = (
        make(f"framework={framework}", f"compile={on}", SHIFT, *ANNEALED) for on in (False, True)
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


def test_without_a_compiler_pytorch_warns_and_runs_eagerly(tmp_path):
    bare = os.environ | {"CXX": "/no/compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = run_command(*SMALL, "compile=true", "outdir=run", env=bare)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("runs eagerly") == 1
    assert (tmp_path / "run/summary.json").exists()


@pytest.mark.parametrize("count", [1, 3])
def test_native_numbers_depend_on_the_key_alone(make, framework, count):
    ops = make(f"framework={framework}").trainer.lattice.ops
    first, other, again = (ops.to_numpy(ops.normal(k, (count,), "float64")) for k in (5, 6, 5))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
