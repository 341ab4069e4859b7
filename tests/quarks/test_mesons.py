"""The masses and their fits, and mesons in runs, `measure` and `analyse`."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from l2hmc import quarks
from l2hmc.analysis import masses
from l2hmc.cli import analyse, measure
from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.report import read_run
from support import GAUGE_FILES, QUARKS, histories, needs_gauge_files

T = np.arange(24)


def state(mass, sign=1):
    return np.exp(-mass * T) + sign * np.exp(-mass * (len(T) - T))


def synthetic(rng, excited=1.0, draws=400):
    """Its noise is correlated in t and from draw to draw. The pion has mass 0.4, and PCAC 0.05."""
    noise = rng.normal(size=(2, 1, draws + 2, len(T))).cumsum(-1) + 3 * rng.normal(
        size=(1, draws + 2, 1)
    )
    noise = 1 + 0.01 * (noise[:, :, 2:] + noise[:, :, 1:-1] + noise[:, :, :-2])
    pion = noise[0] * (state(0.4) + excited * state(1.6))
    axial = noise[1] * 0.1 / np.sinh(0.4) * state(0.4, -1)
    columns = {"pion": pion, "axial": axial, "condensate": pion[..., 0], "plaqs": pion[..., 0]}
    attrs = {"mesons_every": 1, "mesons_kappa": 0.1}
    return xr.Dataset(
        {k: (("chain", "draw", "t")[: a.ndim], a) for k, a in columns.items()}, attrs=attrs
    )


def test_the_effective_masses_of_one_state_are_exact():
    assert_allclose(masses.effective_mass(state(0.7))[1:], 0.7, rtol=1e-12)
    found = masses.effective_pcac_mass(state(0.7), 0.2 / np.sinh(0.7) * state(0.7, -1))
    assert_allclose(found[2:], 0.1, rtol=1e-12)
    assert np.isnan(masses.effective_mass(1.0 + T * (len(T) - T))).all()


@pytest.mark.slow
def test_the_fits_have_right_errors_and_chi_squared_behind_an_excited_state():
    rng, pulls, chi2 = np.random.default_rng(0), [], []
    for _ in range(30):
        found = masses.meson_figures(synthetic(rng))
        fit = found["pion_fit"]
        assert fit["range"][0] > 2 and fit["dof"] == np.diff(fit["range"])[0] > 0
        pulls.append(
            [
                (found[f"{n}_mass"]["mean"] - m) / found[f"{n}_mass"]["error"]
                for n, m in (("pion", 0.4), ("pcac", 0.05))
            ]
        )
        chi2.append(fit["chi2"] / fit["dof"])
    assert (abs(np.mean(pulls, 0)) < 0.8).all() and (abs(np.std(pulls, 0) - 1) < 0.45).all()
    assert 0.6 < np.mean(chi2) < 1.4


def test_masses_that_the_data_do_not_support_are_withheld_or_doubted():
    def judged(history):
        found = masses.meson_figures(history)
        return found, " ".join(masses.meson_warnings(found))

    history = synthetic(np.random.default_rng(0))
    assert not judged(history)[1]
    found, said = judged(
        history.assign(pion=history["pion"] * (1 + 5 * state(0.9) / state(0.4) ** 0.5 * 8))
    )
    assert "no plateau" in said and not found["pion_fit"]["confirmed"]
    found, said = judged(history.assign(axial=-history["axial"]))
    assert "beyond the critical" in said and found["pion_mass"] is None
    broken = history.where(history["draw"] != 7).assign(plaqs=history["plaqs"])
    found, said = judged(broken)
    assert "failed on 1 fields" in said and not (found["pion_mass"] or found["condensate"])


@pytest.mark.plots
@pytest.mark.slow
def test_quenched_mesons_at_several_kappas_in_a_run_and_from_its_files(make, capsys):
    settings = [
        "samplers=[heatbath]",
        "heatbath.overrelax=1",
        "heatbath.updates=3",
        "beta=6",
        "nchains=4",
    ]
    settings += ["dynamics.latvolume=16x8", "steps.test=60", "save_gauge.every=2", "outdir=run"]
    make(*settings).run()
    plain = histories("run")["heatbath"]
    mesons = ["observables=[mesons]", "mesons.kappa=[0.2,0.23]", "mesons.every=2"]
    ran = make(*settings, *mesons).run()["samplers"]["heatbath"]
    history = histories("run")["heatbath"]
    xr.testing.assert_equal(history["plaqs"], plain["plaqs"])
    assert history["pion"].dims == ("chain", "draw", "kappa", "t") and list(history["kappa"]) == [
        0.2,
        0.23,
    ]
    assert "pion mass, kappa 0.23" in capsys.readouterr().out
    assert {"pion_correlator", "effective_masses"} <= {p.stem for p in Path("run/plots").iterdir()}
    assert len(read_run("run").tables()["mesons"]) == 6

    analyse.main(
        ["run/heatbath/gauge", "-o", "out", "--observables", "mesons", "--kappa", "0.2,0.23"]
    )
    analysed = read_run("out").summary["samplers"]["files"]
    for name in ("pion_mass", "pcac_mass", "condensate"):
        for first, second in zip(ran[name], analysed[name], strict=True):
            assert abs(first["mean"] - second["mean"]) < 4 * np.hypot(
                first["error"], second["error"]
            )
    # The free quark has the mass ln(1 + m), and the pion is a little heavier than two.
    assert (
        2 * np.log(1.5) < ran["pion_mass"][0]["mean"] < 1.1 and ran["pion_mass"][0]["error"] < 0.03
    )
    assert ran["pcac_mass"][0]["mean"] > ran["pcac_mass"][1]["mean"] > 0
    with pytest.raises(ConfigError, match="need --kappa"):
        analyse.main(["run/heatbath/gauge", "-o", "other", "--observables", "mesons"])


@pytest.mark.parametrize("suffix", ["nersc", "ildg", "h5"])
@pytest.mark.slow
def test_files_record_the_quarks_and_hold_no_sign(make, capsys, suffix):
    settings = [
        "dynamics.group=SU3",
        "dynamics.latvolume=4x2x2x2",
        "flow.time=0",
        "nchains=1",
        "steps.test=3",
    ]
    settings += [
        "save_gauge.every=1",
        f"save_gauge.format={suffix}",
        "steps.nera=0",
        "dynamics.eps_hmc=0.1",
    ]
    make(*settings, *QUARKS, "quarks.csw=1.1", "outdir=sea").run()
    stored = read_gauge(path := f"sea/hmc/gauge/chain0000-00000002.{suffix}")
    assert {"kappa": 0.12, "csw": 1.1, "flavours": 2}.items() <= stored.metadata.items()
    assert not stored.notices and stored.plaqs == pytest.approx(
        histories("sea")["hmc"]["plaqs"][0, 2]
    )
    capsys.readouterr()
    measure.main([path, "--kappa", "0.1", "--json"])
    (found,) = json.loads(capsys.readouterr().out)
    assert (
        found["kappa"] == 0.12 and found["pion"] == quarks.pion(stored.links[None], 0.1)[0].tolist()
    )

    make(*settings, "steps.test=2", "outdir=without").run()
    with pytest.raises(SystemExit):
        analyse.main(["sea", "without", "-o", "out", "--flow-time", "0", "--observables", "mesons"])
    run = read_run("out")
    assert (
        "mixed flavours" in " ".join(run.summary["warnings"])
        and "kappa 0.12, c_sw 1.1" in run.title
    )
    assert run.histories["files"].attrs["mesons_csw"] == 1.1


@pytest.mark.slow
def test_files_with_quarks_have_no_exact_values(make):
    make(*QUARKS, "save_gauge.every=1", "outdir=run").run()
    analyse.main(["run", "-o", "out"])
    assert not read_run("out").summary["exact"]


@needs_gauge_files
def test_measure_prints_the_correlator(capsys):
    measure.main([str(GAUGE_FILES / "milc-l4444.milc"), "--kappa", "0.12", "--csw", "1.5"])
    assert "from t = 0: 16.1735" in capsys.readouterr().out


def test_measure_names_what_it_cannot_do(capsys):
    write_gauge("odd.h5", np.zeros((2, 4, 3)))
    with pytest.raises(SystemExit):
        measure.main(["odd.h5", "--kappa", "0.1"])
    assert "odd.h5: quarks need even extents" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="kappa"):
        measure.main(["odd.h5", "--kappa", "nan"])
