"""Fits, ratios and continuum limits, on data whose true values are known."""

import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import gvar
import lsqfit
import numpy as np
import pyerrors
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from l2hmc.analysis import masses
from l2hmc.analysis.derived import linearised
from l2hmc.analysis.fits import fit, plateau
from l2hmc.analysis.glueballs import glueball_figures
from l2hmc.analysis.scales import Scales, parse_product, product_estimate
from l2hmc.analysis.slices import slice_figures, slice_warnings
from l2hmc.cli import continuum as command
from l2hmc.errors import ConfigError, StorageError
from l2hmc.report import Continuum, compare_runs, plot_comparison, read_runs
from l2hmc.storage.folder import RunFolder

X = np.arange(1.0, 9)
LINE = np.c_[X**0, X]


def remembering(white, memory, axis):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], white, axis=axis)


def noise(rng, draws, points=8, memory=0.5):
    """[chain, draw, point], correlated along both."""
    white = rng.normal(size=(1, draws + 20, points + 20))
    return remembering(remembering(white, memory, 1), 0.7, 2)[:, 20:, 20:]


def pulls(estimates, truth):
    return np.array([(e["mean"] - truth) / e["error"] for e in estimates])


def test_a_fit_agrees_with_lsqfit_and_pyerrors():
    series = 1 + 0.5 * X + X * noise(np.random.default_rng(0), 20000, memory=0)
    data = linearised(lambda a: a, series)
    ours = fit(data, LINE)
    judge = lsqfit.nonlinear_fit(
        data=gvar.gvar(data.values, data.covariance()), fcn=lambda p: LINE @ p, p0=np.ones(2)
    )
    assert ours.parameters.values == pytest.approx(gvar.mean(judge.p))
    assert ours.parameters.covariance() == pytest.approx(gvar.evalcov(judge.p), rel=0.03)
    assert (ours.chi2, ours.dof) == pytest.approx((judge.chi2, judge.dof))
    assert ours.p_value == pytest.approx(judge.Q, abs=1e-3)
    points = [pyerrors.Obs([a], ["e"]) for a in series[0].T]
    for point in points:
        point.gamma_method()
    other = pyerrors.least_squares(
        X, points, lambda p, x: p[0] + p[1] * x, correlated_fit=True, silent=True
    )
    other.gamma_method()
    for found, known in zip(ours.parameters.estimates(), other.fit_parameters, strict=True):
        assert abs(found["mean"] - known.value) < 0.1 * known.dvalue
        assert found["error"] == pytest.approx(known.dvalue, rel=0.03)
    assert ours.chi2 == pytest.approx(other.chisquare, rel=0.1)


@pytest.mark.parametrize("draws", [150, 1000])
@pytest.mark.slow
def test_the_errors_cover_the_truth_over_200_data_sets(draws):
    rng, slopes, chances, levels = np.random.default_rng(draws), [], [], []
    for _ in range(200):
        own = fit(linearised(lambda a: a, 1 + 0.5 * X + noise(rng, draws)), LINE)
        slopes.append(own.parameters.estimates()[1])
        chances.append(own.p_value)
        falling = 1 + np.exp(-1.5 * X) + 0.01 * 1.3**X * noise(rng, draws)
        levels += plateau(linearised(lambda a: a, falling), 0, 7).parameters.estimates()
    for found, truth in ((slopes, 0.5), (levels, 1.0)):
        misses = abs(pulls(found, truth))
        assert 0.58 < np.mean(misses < 1) < 0.8 and np.mean(misses < 2) > 0.9
    assert 0.4 < np.mean(chances) < 0.6 and np.mean(np.less(chances, 0.05)) < 0.11


def test_ratios_and_products_carry_correlations_across_spacings():
    rng, ratios, products = np.random.default_rng(0), [], []
    for _ in range(60):
        common, own = (0.2 * noise(rng, 1200, 1, 0.8)[..., 0] for _ in range(2))
        scales = Scales()
        entry = scales.add(["t0"], linearised(lambda a: [a], 4 + 4 * common[:, ::3]), every=3)
        tension = linearised(lambda a: [a], 0.04 * (1 - common + 0.3 * own))
        entry |= scales.add(["string_tension"], tension)
        entry |= scales.figures(entry)
        ratios.append(entry["sqrt_sigma_t0"])
        products.append(product_estimate(parse_product("String_Tension * t0"), entry))
    assert 0.75 < pulls(ratios, 0.4).std() < 1.25 and 0.7 < pulls(products, 0.16).std() < 1.3


def test_products_are_read_as_people_type_them():
    for text in ("chi_top*t0^2", " t0 ** 2 * chi_top", "chi_top / t0^-2", "chi_top*sqrt(t0)^(8/2)"):
        assert parse_product(text) == (1, {"chi_top": 1, "t0": 2})
    for text in ("t0 + w0", "t0^t0", "2", "plaqs", "t0^1e999", "open('a')", "t0/0", "(-1)^.5*t0"):
        with pytest.raises(ConfigError):
            parse_product(text)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.sampled_from(["t0", "r0", "sqrt", *"*/^()-.9e0 j\0\n"]), max_size=14) | st.text()
)
@pytest.mark.slow
def test_any_text_gives_a_product_or_a_clear_error(parts):
    with suppress(ConfigError):
        assert np.isfinite(parse_product("".join(parts)).dimension)


def history(boundary, **columns):
    """Columns [chain, draw, ..., t]."""
    first = next(iter(columns.values()))
    dims = ("chain", "draw", *"ab"[: first.ndim - 3], "t")
    found = {name: (dims, a) for name, a in columns.items()}
    found["plaqs"] = (dims[:2], np.ones(first.shape[:2]))
    return xr.Dataset(found, attrs={"boundary": boundary, "latvolume": [first.shape[-1], 5]})


@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_the_glueball_is_found_under_heavier_states_and_a_vacuum(boundary):
    rng, found = np.random.default_rng(0), []
    overlaps = np.array([[1, 1, 1], [1, -0.5, 2], [1, 2, 0.3], [2, 2, 2]])
    extent = 12 if boundary == "periodic" else 24
    momenta = 2 - 2 * np.cos(2 * np.pi * np.arange(extent) / extent)
    spectra = 1 / np.sqrt(momenta + 2 * np.cosh([[0.8], [2], [3]]) - 2)
    for _ in range(25):
        states = np.fft.ifft(np.fft.fft(rng.normal(size=(1, 600, 3, extent))) * spectra).real
        operators = (7 + overlaps @ states).reshape(1, 600, 2, 2, extent)
        found.append(glueball_figures(history(boundary, glueball_operators=operators)))
    off = pulls([own["glueball_mass"] for own in found], 0.8)
    assert abs(off.mean()) < 0.6 and 0.5 < off.std() < 1.4
    assert np.median([own["glueball_mass"]["error"] for own in found]) < 0.06


@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_the_sum_over_slices_reaches_as_far_as_their_correlations(boundary):
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        white = rng.normal(size=(1, 400, 30))
        charge = white + np.roll(white, 1, -1) - 0.5 * np.roll(white, 3, -1)
        energy = 1 + 0.01 * white + 0.3 * np.exp(-0.4 * np.arange(30))
        own = history(boundary, Q_slice=charge, E_slice=energy)
        found.append(slice_figures(own, Scales(), 1, False))
    off = pulls([own["chi_top_slices"] for own in found], 1.5**2 / 5)
    assert abs(off.mean()) < 0.7 and 0.6 < off.std() < 1.4
    said = " ".join(slice_warnings(found[0] | {"flow_time": 1}))
    assert ("not flat" in said) == (boundary == "open")


def test_the_effective_mass_from_the_middle_of_an_open_lattice():
    pion = np.sinh(0.3 * np.r_[7:-1:-1, :8])
    assert masses.effective_mass(pion, is_open=True)[1:6] == pytest.approx(0.3)


def ensemble(t0, chi, extent=None, **changes):
    """What `Continuum` reads of a run."""
    entry = {"t0": {"mean": t0, "error": 1e-3 * t0}}
    entry["chi_top"] = {"mean": chi / t0**2, "error": 1e-5 / t0**2}
    record = {"group": "SU3", "beta": t0, "quarks": {}, "boundary": "periodic", "keys": {"c1": 0}}
    record["latvolume"] = [extent or round(7 * t0**0.5)] * 4
    summary = {"samplers": {"files": entry}, "warnings": []}
    folder = RunFolder(Path(f"t0-{t0}"))
    return SimpleNamespace(record=record | changes, summary=summary, folder=folder, name="50% & $")


def test_the_continuum_limit_has_right_errors_over_200_data_sets():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        runs = [ensemble(t0, 6e-4 + 2e-4 / t0 + 1e-5 * rng.normal()) for t0 in (2, 3, 4, 8)]
        found.append(Continuum(runs, "chi_top*t0^2").summary["continuum"]["chi_top*t0^2"])
    assert 0.6 < np.mean(abs(pulls(found, 6e-4)) < 1) < 0.76
    assert np.mean([own["chi2"] / own["dof"] for own in found]) == pytest.approx(1, abs=0.2)


def test_what_does_not_belong_together_is_refused_or_named():
    def said(other, observable="chi_top*t0^2"):
        runs = [ensemble(2, 6e-4), ensemble(4, 6e-4), other]
        return " ".join(Continuum(runs, [observable]).summary["warnings"])

    assert not said(ensemble(8, 6e-4))
    assert "volumes do not match" in said(ensemble(8, 6e-4, 12))
    assert "not linear" in said(ensemble(8, 9e-4))
    for change, cause in (
        ({"group": "SU2"}, "gauge group"),
        ({"keys": {"c1": -0.331}}, "c1"),
        ({"quarks": {"flavours": 2}}, "flavours"),
    ):
        with pytest.raises(ConfigError, match=cause):
            said(ensemble(8, 6e-4, **change))
    for text, cause in (("chi_top*t0", r"try chi_top\*t0\*t0\^1"), ("r0/w0", "two or more")):
        with pytest.raises(ConfigError, match=cause):
            said(ensemble(8, 6e-4), text)
    runs = [ensemble(t0, 6e-4, quarks={"flavours": 2, "csw": 1.5}) for t0 in (2, 4)]
    for run in runs:
        run.summary["samplers"]["files"]["pion_mass"] = {"mean": 0.3, "error": 0.01}
    assert "quark masses do not match" in " ".join(
        Continuum(runs, "chi_top*t0^2").summary["warnings"]
    )


@pytest.mark.plots
@pytest.mark.slow
def test_from_runs_to_a_limit_with_its_figure_and_tables(make, capsys):
    settings = ["experiment=su3", "samplers=[heatbath]", "heatbath.overrelax=1", "nchains=1"]
    settings += ["heatbath.updates=2", "dynamics.latvolume=6x6x6x6", "heatbath.thermalise=20"]
    settings += ["observables=[improved_charge,slices]", "flow.time=1.5", "flow.step=0.15"]
    settings += ["precision=float32", "steps.test=60", "figures=false"]
    for beta in (5.4, 5.5, 5.6):
        make(*settings, f"beta={beta}", f"outdir=runs/{beta}").run()
    command.main(["runs", "--observables", "chi_top*t0^2, chi_top_improved * t0^2", "-o", "limit"])
    assert "in the continuum" in capsys.readouterr().out
    summary, runs = json.loads(Path("limit/summary.json").read_text()), read_runs("runs")
    assert summary["continuum"]["chi_top*t0^2"]["dof"] == 1
    for point, run in zip(summary["points"], runs, strict=False):
        own = run.summary["samplers"]["heatbath"]["chi_top_t0_squared"]
        assert point["value"] == pytest.approx(own["mean"])
        # Each factor has its own window for tau_int, which 60 draws leave this uncertain.
        assert point["error"] == pytest.approx(own["error"], rel=0.3)
    table = Path("limit/tables/points.tex").read_text()
    assert r"\chi_\mathrm{top}\,t_0^{2}" in table and r"\_" not in table
    assert Path("limit/plots/continuum-2.pdf").exists()
    with pytest.raises(StorageError, match="other results"):
        command.main(["runs", "-o", "runs/5.4"])
    (drawn,) = plot_comparison(compare_runs(runs), "t0", "chi_top").axes[0].containers
    assert drawn.has_xerr and len(drawn.lines[0].get_xdata()) == 3
