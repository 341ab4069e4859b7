import numpy as np
import pytest
import xarray as xr

from l2hmc.errors import ConfigError
from support import SU3, fastest, needs_tensorflow, pull

# With this step the trajectories stand still, so the move alone must find the distribution.
ALONE = ["dynamics.latvolume=[4,4]", "dynamics.eps_hmc=1e-6", "hmc.nleapfrog=1", "start=hot"]
ALONE += ["diffusion.moves=1", "precision=float32", "steps.therm=0"]


@pytest.mark.parametrize(
    ("framework", "fit_steps", "least"),
    [("pytorch", 0, 0.05), pytest.param("tensorflow", 300, 0.2, marks=needs_tensorflow)],
)
@pytest.mark.slow
def test_the_move_alone_is_exact_on_4x4(make, framework, fit_steps, least):
    experiment = make(*fastest(framework), *ALONE, f"diffusion.fit_steps={fit_steps}")
    history = experiment.evaluate("hmc", nchains=128, eval_steps=260).isel(draw=slice(80, None))
    assert history["diffusion_acc"].mean() > least
    for (distance, error), most in (
        (pull(history["plaqs"], 0.6992519), 0.005),
        (pull(history["intQ"], 0.29064, np.square), 0.025),
    ):
        assert distance < 4 and error < most


@needs_tensorflow
def test_both_frameworks_fit_and_propose_alike(make):
    settings = ["rng=portable", "diffusion.moves=1", "diffusion.fit_steps=5", "diffusion.nsteps=3"]
    first, second = (
        make(*settings, *fastest(framework), "dynamics.latvolume=[2,2]").evaluate(
            "hmc", eval_steps=3
        )
        for framework in ("pytorch", "tensorflow")
    )
    xr.testing.assert_allclose(first, second, rtol=1e-7, atol=1e-8)


def test_the_move_is_refused_where_it_cannot_work(make):
    for settings in (SU3, ["dynamics.latvolume=[64,64]"]):
        with pytest.raises(ConfigError, match=r"diffusion\.moves"):
            make(*settings, "diffusion.moves=1")
