import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l2hmc.build.theory import exact_values
from l2hmc.errors import ConfigError
from l2hmc.lattice import measure
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.samplers import Noise, State
from l2hmc.samplers.winding import WilsonHops, winding_field
from support import SU3, fastest, histories, lattice_for, pull

# Where the trajectories alone would hardly ever change the charge.
FROZEN = ["annealing_schedule.beta_final=8", "dynamics.latvolume=[9,14]", "start=cold"]
FROZEN += ["dynamics.eps_hmc=0.1", "dynamics.eps=0.07", "steps.therm=80", "precision=float32"]


@given(st.tuples(st.integers(2, 12), st.integers(2, 12)).filter(lambda shape: shape != (2, 2)))
def test_the_field_is_one_quantum_of_uniform_flux(shape):
    found = measure(winding_field(shape))
    flux = 2 * np.pi / np.prod(shape)
    assert found.charges.intQ == 1 and found.plaqs == pytest.approx(np.cos(flux), abs=1e-12)


@given(st.tuples(st.integers(3, 9), st.integers(2, 9)), st.integers(1, 12), st.integers(0, 99))
def test_the_closed_form_decides_as_the_action_does(shape, count, seed):
    lattice, beta = lattice_for(shape), 1.7
    action, noise = plaquette_action(lattice), Noise(lattice, True, (seed,))
    x, field = noise.links("exact", beta, 5), lattice.links_from_numpy(winding_field(shape))
    found, statistics = WilsonHops(lattice, count).step(State(x, {}), beta, noise)
    chances = []
    for coin, uniform in zip(*noise.uniform("hop", 5, (2, count)), strict=True):
        moved = x + np.where(coin < 0.5, 1, -1) * field
        chances.append(np.minimum(np.exp(-beta * (action.value(moved) - action.value(x))), 1))
        x = np.where(1 - uniform < chances[-1], moved, x)
    np.testing.assert_allclose(np.exp(1j * found.x), np.exp(1j * x), atol=1e-9)
    np.testing.assert_allclose(statistics["winding_acc"], np.mean(chances, 0), atol=1e-9)


@pytest.mark.parametrize(("job", "hops"), [("hmc", 1), ("eval", 3)])
def test_hops_unfreeze_either_sampler_exactly(make, framework, job, hops):
    experiment = make(*fastest(framework), *FROZEN, f"winding={hops}", spread=0.01)
    history = experiment.evaluate(job, nchains=128, eval_steps=120)
    exact = exact_values(experiment.config, 8)
    for (distance, error), most in (
        (pull(history["intQ"], exact["Q2"], np.square), 0.012),
        (pull(history["plaqs"], exact["plaqs"]), 0.0004),
    ):
        assert distance < 4 and error < most
    assert 0.3 < history["winding_acc"].mean() < 0.5 and history["dQint"].max() >= min(hops, 2)


@pytest.mark.slow
def test_a_hop_stands_beside_every_learned_result(make, capsys):
    summary = make(*FROZEN, "compare_winding=true", "steps.test=200", "outdir=run").run()
    hops = summary["samplers"]["winding"]
    assert summary["samplers"]["hmc"]["frozen"] and not hops["frozen"]
    assert hops["gain_over"]["hmc"]["above"]["per_trajectory"] > 5
    assert "HMC + winding" in capsys.readouterr().out
    assert [name for name, h in histories("run").items() if "winding_acc" in h] == ["winding"]
    assert "winding" not in make("compare_winding=false").run()["samplers"]
    with pytest.raises(ConfigError, match="winding=1 has no effect"):
        make(*SU3, "winding=1")
