import numpy as np
import pytest

from support import SU3, histories


def test_no_two_steps_or_stages_share_their_numbers(make):
    noise = make("seed=1").simulation.noise.at("hmc")
    assert len({noise.at(step).momenta(1).numpy().tobytes() for step in range(2000)}) == 2000

    stages = "stages=[{name:a},{name:b}]"
    for seed in (1, 2):
        make(f"seed={seed}", "steps.nera=0", "samplers=[hmc]", stages, f"outdir={seed}").run()
    assert not histories("1/02-b")["hmc"].equals(histories("2/01-a")["hmc"])


@pytest.mark.slow
def test_one_seed_gives_independent_ensembles_at_two_couplings(make):
    settings = [*SU3, "samplers=[heatbath]", "heatbath.overrelax=0", "heatbath.updates=1"]
    settings += ["flow.time=0", "nchains=1", "steps.therm=20", "seed=1"]
    first, second = (
        make(*settings, f"beta={beta}").evaluate("heatbath", eval_steps=1500)["plaqs"].values[0]
        for beta in (5.9, 5.91)
    )
    assert abs(np.corrcoef(np.diff(first), np.diff(second))[0, 1]) < 0.1
