"""Derived quantities, on series whose true values are known."""

import numpy as np
import pyerrors
import pytest
import xarray as xr
from scipy import signal, special

from l2hmc.analysis import derive, gamma_method
from l2hmc.analysis.flow import flow_figures
from l2hmc.analysis.polyakov import polyakov_figures
from l2hmc.analysis.potential import lattice_coulomb, loop_figures
from l2hmc.errors import ConfigError
from l2hmc.lattice.paths import orientations, parse_path, plaquettes, static_c1


def noise(seed, shape=(2, 1500), memory=0.7):
    """Of variance 1, with tau_int = (1 + memory) / 2 (1 - memory)."""
    white = np.random.default_rng(seed).normal(size=shape)
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], white, axis=1)


def scatter(estimates, truth):
    """The root mean square of their pulls, which is 1 for right means and errors."""
    return np.sqrt(np.mean([((e["mean"] - truth) / e["error"]) ** 2 for e in estimates]))


def test_errors_carry_correlations_and_agree_with_pyerrors():
    a = 2 + 0.3 * noise(0, (1, 5000))
    b = a / 2 + 0.02 * noise(1, (1, 5000))
    found = derive(lambda x, y: np.log(x) / y**0.5, a, b)
    other = np.log(pyerrors.Obs([a[0]], ["e"])) / pyerrors.Obs([b[0]], ["e"]) ** 0.5
    other.gamma_method(S=2)
    assert found == pytest.approx({"mean": other.value, "error": other.dvalue}, rel=2e-3)
    assert derive(np.divide, a, b)["error"] < gamma_method(a[0].tolist()).mean["error"] / 3
    assert derive(lambda x: [np.log(-x), 1.0], a) == [None, None]
    with pytest.raises(ConfigError, match="same chains and draws"):
        derive(np.add, a, b[:, 1:])


def test_a_complex_series_keeps_both_parts():
    series = 0.3 + 0.4j + 0.01 * (noise(0) + 1j * noise(1))
    found = derive(abs, series)
    assert found["error"] == pytest.approx(0.01 * np.sqrt(1.7 / 0.3 / 3000), rel=0.15)
    assert scatter([found], 0.5) < 3
    for call in (lambda: derive(np.square, series), lambda: gamma_method(series)):
        with pytest.raises(ConfigError, match="complex"):
            call()


def test_a_function_of_unequal_chains():
    chains = [noise(0)[0] + 2, noise(1)[0, :400] + 2]
    assert derive(lambda x: 3 * x, chains)["error"] == pytest.approx(
        3 * gamma_method(chains).mean["error"]
    )


@pytest.mark.slow
def test_the_scales_and_the_susceptibility_have_right_errors():
    times, found = np.linspace(0, 3, 21), []
    for seed in range(40):
        # In the mean t^2 E = 0.1 + 0.125 t away from t = 0, so t0 = 1.6 and w0^2 = 2.4.
        size = 1 + 0.1 * noise(seed)[..., None]
        energy = (0.1 * np.tanh(9 * times) + 0.125 * times * size) / np.maximum(times, 0.01) ** 2
        charge = (size * noise(seed + 99)[..., None]) * np.sqrt(1 + times)
        along = ("chain", "draw", "flow_time")
        history = xr.Dataset(
            {"flow_E": (along, energy), "flow_Q": (along, charge)}, {"flow_time": times}
        )
        history = history.assign(E=history["flow_E"][..., -1]).assign_attrs(
            latvolume=[2, 5], group="SU3"
        )
        found.append(flow_figures(history, {"mean": 1.0, "error": 0.1}))
    truths = {"t0": 1.6, "w0": 2.4**0.5, "chi_top_t0_squared": 1.01 * 2.6 * 1.6**2 / 10}
    truths["chi_top"] = 1.01 * 2.6 / 10
    for name, truth in truths.items():
        assert 0.7 < scatter([figures[name] for figures in found], truth) < 1.3, name
    short = flow_figures(history.isel(flow_time=slice(14)), None)
    assert short["t0"] and short["w0"] is short["chi_top_t0_squared"] is None


def test_the_polyakov_loop_of_a_confined_phase():
    found = []
    for seed in range(40):
        parts = {
            f"polyakov_{p}": (("chain", "draw"), noise(2 * seed + n))
            for n, p in enumerate(["re", "im"])
        }
        found.append(polyakov_figures(xr.Dataset(parts, attrs={"latvolume": [9, 2, 2, 2]})))
    for name, truth in {
        "polyakov_abs": np.sqrt(np.pi / 2),
        "chi_polyakov": 8 * (2 - np.pi / 2),
    }.items():
        assert 0.7 < scatter([figures[name] for figures in found], truth) < 1.3


def test_the_lattice_coulomb_potential():
    # Watson's integral gives the Green function of the cubic lattice at the origin.
    assert lattice_coulomb(1) == pytest.approx(4 * np.pi * (1.516386059 - 1) / 6, rel=1e-6)
    assert lattice_coulomb(20) == pytest.approx(1 / 20, rel=1e-3)
    assert lattice_coulomb(9, axes=3) == pytest.approx(1 / 243**0.5, rel=2e-3)
    # The Green function solves Laplace's equation at (1, 0, 0), beside that at the origin.
    around = 4 * np.pi * 1.516386059 / 6 + lattice_coulomb(2) + 4 * lattice_coulomb(1, axes=2)
    assert around == pytest.approx(6 * lattice_coulomb(1), rel=1e-6)


@pytest.mark.parametrize(("c1", "at_two"), [(0, 0.539), (-0.331, 0.487), (-1.4088, 0.435)])
def test_rectangles_change_the_coulomb_term(c1, at_two):
    assert lattice_coulomb(2, c1) == pytest.approx(at_two, abs=6e-4)
    as_paths = [(orientations(parse_path("x x y -x -x -y"), 4), c1), (plaquettes(4), -8 * c1)]
    assert static_c1(0.0, as_paths) == pytest.approx(c1) == static_c1(c1, [])


def exact_loops(longest, c1):
    r, t = np.arange(1, longest + 1)[:, None], np.arange(1, 7)
    potential = 0.6 + 0.05 * r - 0.27 * np.array([[lattice_coulomb(n, c1)] for n in r[:, 0]])
    series = np.exp(-potential * t) * (1 + 1e-4 * noise(0, (1, 200, longest, 6)))
    columns = {"wilson_loops": (("chain", "draw", "R", "T"), series)}
    return xr.Dataset(columns, attrs={"latvolume": [16] * 4})


def test_the_potential_is_fitted_with_its_own_action_and_a_degree_of_freedom():
    found = loop_figures(exact_loops(5, -1.4088), -1.4088)
    assert found["string_tension"]["mean"] == pytest.approx(0.05, rel=1e-3)
    assert found["potential_fit"]["dof"] == 1
    short = loop_figures(exact_loops(4, 0.0))
    assert len(short["potential"]) == 4 and short["string_tension"] is short["r0"] is None


@pytest.mark.slow
def test_the_potential_is_found_behind_excited_states():
    r, t = np.arange(1, 8)[:, None], np.arange(1, 10)
    potential = 0.6 + 0.05 * r - 0.27 * np.array([[lattice_coulomb(n)] for n in r[:, 0]])
    loops, found = np.exp(-potential * t) * (1 + 0.1 * r * np.exp(-2.5 * t)), []
    for seed in range(60):
        shape = (1, 400, 7, 9)
        series = loops * (1 + 0.02 * noise(seed, shape[:2])[..., None, None] * r * t / 10)
        series += 2e-4 * noise(seed + 99, shape, memory=0.2)
        history = xr.Dataset(
            {"wilson_loops": (("chain", "draw", "R", "T"), series)}, attrs={"latvolume": [16] * 4}
        )
        found.append(loop_figures(history))
    assert scatter([figures["potential"][3]["V"] for figures in found], potential[3, 0]) < 1.5
    for name, truth in {"string_tension": 0.05, "r0": np.sqrt(1.38 / 0.05)}.items():
        assert 0.6 < scatter([figures[name] for figures in found], truth) < 1.5, name
    creutz = -np.log(loops[2, 2] * loops[1, 1] / loops[2, 1] / loops[1, 2])
    assert scatter([figures["creutz_ratios"][2][2] for figures in found], creutz) < 1.4


@pytest.mark.slow
def test_a_light_excited_state_does_not_raise_the_string_tension():
    r, t = np.arange(1, 9)[:, None], np.arange(1, 9)
    potential = 0.6 + 0.047 * r - 0.27 * np.array([[lattice_coulomb(n)] for n in r[:, 0]])
    loops, found = np.exp(-potential * t) * (1 + 0.0025 * r**2 * np.exp(-0.55 * t)), []
    for seed in range(40):
        steps = 0.0015 * r * 1.6**t * noise(seed, (1, 300, 8, 8), memory=0)
        columns = {"wilson_loops": (("chain", "draw", "R", "T"), loops * (1 + steps.cumsum(-1)))}
        found.append(loop_figures(xr.Dataset(columns, attrs={"latvolume": [16] * 4})))
    misses = [
        (own["string_tension"]["mean"] - 0.047) / own["string_tension"]["error"] for own in found
    ]
    assert abs(np.mean(misses)) < 0.6 and 0.6 < np.std(misses) < 1.4


def test_u1_has_its_exact_loops_and_string_tension(make):
    settings = ["samplers=[heatbath]", "heatbath.overrelax=0", "heatbath.updates=1", "beta=3"]
    settings += ["observables=[wilson_loops]", "dynamics.latvolume=[8,10]", "nchains=64"]
    summary = make(*settings, "steps.test=300").run()
    found, exact = summary["samplers"]["heatbath"], summary["exact"]
    assert exact["string_tension"] == pytest.approx(-np.log(special.i1(3) / special.i0(3)))
    assert exact["wilson_loops"][0][0] == pytest.approx(exact["plaqs"])
    assert scatter([found["string_tension"]], exact["string_tension"]) < 3
    assert found["string_tension"]["error"] < 0.002 and np.shape(exact["wilson_loops"]) == (5, 4)
    for row, exact_row in zip(found["wilson_loops"], exact["wilson_loops"], strict=True):
        assert all(scatter([w], known) < 3.5 for w, known in zip(row, exact_row, strict=True))
