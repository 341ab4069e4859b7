"""HMC with dynamical quarks: its distribution, its tuning, its failures and its refusals."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.cli import analyse, check, plan
from l2hmc.configs import get_experiment
from l2hmc.errors import ConfigError, Interrupted, L2hmcError, SolverError
from l2hmc.gauge import read_gauge
from l2hmc.preflight import quark_checks
from l2hmc.quarks import operator
from l2hmc.quarks.terms import Pseudofermion
from l2hmc.runs.sampling import Sampling
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.storage.limits import memory_limit
from quark_reference import dense
from support import (
    QUARKS,
    SMALL,
    U1_GROUP,
    after_calls,
    agrees,
    assert_same_histories,
    histories,
    quick_config,
)

SCHWINGER = [
    *QUARKS,
    "beta=1",
    "quarks.kappa=0.25",
    "dynamics.latvolume=4x4",
    "hmc.integrator=omf2",
]
SCHWINGER += [
    "dynamics.eps_hmc=0.6",
    "steps.therm=30",
    "hmc.solver=cg",
    "hmc.masses=[]",
    "hmc.inner_steps=[1]",
]
FOUR = [
    "dynamics.group=SU3",
    "dynamics.latvolume=4x4x4x4",
    "flow.time=0",
    "hmc.integrator=force_gradient",
]


@pytest.mark.slow
def test_the_schwinger_model_on_4x4(make):
    sizes = ["nchains=256", "steps.test=120", "observables=[mesons]", "mesons.sources=2"]
    history = make(*SCHWINGER, *sizes, "hmc.twist=0.2").evaluate("hmc")
    assert agrees(history["plaqs"], 0.49508, 49e-5, 0.002)
    assert agrees(history["intQ"] ** 2, 0.5007, 19e-4, 0.008)
    assert agrees(history["condensate"], 1.83804, 4e-4, 0.002)
    for t, known in enumerate([(2.4329, 14e-4), (0.5631, 5e-4), (0.3534, 4e-4), (0.5631, 5e-4)]):
        assert agrees(history["pion"][..., t], *known, 0.006 * known[0])
    assert not history["solver_failures"].any() and history["iterations"].min() > 20


def reweighted_plaquette(beta, kappa, csw, flavours):
    """On 2x2, from uniform links and the determinant of the formula."""
    x = U1_GROUP.haar(np.random.default_rng(0), (4000, 2, 2, 2))
    plaquettes = np.cos(x[:, 0] + np.roll(x[:, 1], -1, 1) - np.roll(x[:, 0], -1, 2) - x[:, 1])
    determinants = np.array([np.linalg.det(dense(U1_GROUP, own, kappa, csw)).real for own in x])
    weights, values = (
        determinants**flavours * np.exp(beta * plaquettes.sum((1, 2))),
        plaquettes.mean((1, 2)),
    )
    mean = weights @ values / weights.sum()
    return mean, np.linalg.norm(weights * (values - mean)) / weights.sum()


@pytest.mark.slow
def test_four_clover_flavours_on_nested_levels(make):
    theory = [
        "beta=0",
        "quarks.kappa=0.3",
        "quarks.csw=2",
        "quarks.flavours=4",
        "dynamics.latvolume=2x2",
    ]
    levels = [
        "hmc.masses=[0.2,0.6]",
        "hmc.inner_steps=[1,0,1]",
        "hmc.nleapfrog=2",
        "dynamics.eps_hmc=0.5",
    ]
    history = make(
        *SCHWINGER, *theory, *levels, "nchains=512", "steps.therm=8", "steps.test=10"
    ).evaluate("hmc")
    known, with_two = (reweighted_plaquette(0, 0.3, 2, flavours) for flavours in (4, 2))
    assert agrees(history["plaqs"], *known, 0.015) and not agrees(
        history["plaqs"], *with_two, 0.015
    )
    assert history["acc"].mean() > 0.5


@pytest.mark.slow
def test_near_the_critical_kappa_the_tuned_twist_lets_the_determinant_change_its_sign(make):
    theory, chains = (
        ["beta=2", "quarks.kappa=0.276", "dynamics.latvolume=16x16", "hmc.masses=[0.5]"],
        32,
    )
    theory += [
        "hmc.inner_steps=[0,1]",
        "dynamics.eps_hmc=0.2",
        "hmc.nleapfrog=10",
        "hmc.twist=null",
    ]
    sizes = [f"nchains={chains}", "steps.therm=8", "steps.test=31", "save_gauge.every=10"]
    found = make(*SCHWINGER, *theory, *sizes, "outdir=run").run()["samplers"]["hmc"]
    links = [read_gauge(path).links for path in sorted(Path("run/hmc/gauge").iterdir())]
    signs = np.reshape(
        [np.linalg.slogdet(dense(U1_GROUP, x, 0.276))[0].real for x in links], (chains, -1)
    )
    assert 0.015 < found["settings"]["twist"] < 0.05 and found["acceptance"] > 0.5
    assert np.count_nonzero(np.diff(signs < 0)) >= 3 and np.mean(signs < 0) < 0.15
    heavy = make(*QUARKS, "hmc.twist=null", "steps.test=1").run()["samplers"]["hmc"]
    assert heavy["settings"]["twist"] == 0


@pytest.mark.slow
def test_a_wrong_factor_in_a_pseudofermions_action_shows(make, monkeypatch):
    """The force has it too, so that the trajectories conserve the wrong energy."""
    norms, force = Pseudofermion._norms, Pseudofermion._force
    monkeypatch.setattr(Pseudofermion, "_norms", lambda *given: 0.5 * norms(*given))
    monkeypatch.setattr(Pseudofermion, "_force", lambda *given: 0.5 * force(*given))
    history = make(*SCHWINGER, "nchains=256", "steps.therm=10", "steps.test=24").evaluate("hmc")
    assert history["acc"].mean() > 0.6 and not agrees(history["plaqs"], 0.49508, 49e-5, 0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theory", "draws", "known"),
    [
        ("beta=5.6 quarks.kappa=0.15 dynamics.eps_hmc=0.45", 150, (0.57285, 56e-5, 0.002)),
        (
            "beta=5.6 quarks.kappa=0.138 quarks.csw=1.76 dynamics.eps_hmc=0.28",
            120,
            (0.5905, 3e-4, 0.002),
        ),
        (
            "beta=1 quarks.kappa=0.1 dynamics.eps_hmc=0.7 precision=float32",
            100,
            (0.060765, 28e-6, 6e-4),
        ),
    ],
)
def test_the_plaquettes_of_qcd_on_4x4x4x4(make, theory, draws, known):
    sizes = [
        "nchains=4",
        "hmc.nleapfrog=4",
        "steps.therm=40",
        f"steps.test={draws}",
        "hmc.masses=[]",
        "hmc.inner_steps=[1]",
    ]
    assert agrees(make(*QUARKS, *FOUR, *theory.split(), *sizes).evaluate("hmc")["plaqs"], *known)


@pytest.mark.slow
def test_beta_and_kappa_are_enough_and_a_seed_gives_one_tuning(caplog):
    def settings(*more):
        words = [
            "beta=2",
            "quarks.kappa=0.26",
            "dynamics.latvolume=8x8",
            "nchains=16",
            "seed=2",
            *more,
        ]
        sizes = ["steps.therm=10", "steps.test=20", "hmc.tune_seconds=0.1", "threads=1"]
        summary = get_experiment(quick_config(*words, *sizes)).run()
        assert list(summary["samplers"]) == ["hmc"] and not summary["exact"]
        assert summary["samplers"]["hmc"]["acceptance"] > 0.65
        return summary["samplers"]["hmc"]["settings"]

    tuned = settings()
    assert not [r for r in caplog.records if "no effect" in r.getMessage()]
    assert len(tuned["tuned"]) == 9 and tuned == settings("threads=2")
    assert 1.4 < tuned["length"] < 2.6 and len(tuned["inner_steps"]) == len(tuned["masses"]) + 1
    assert tuned["action_tolerance"] < tuned["tolerance"] <= 1e-4
    partly = settings(
        "hmc.inner_steps=[1,0,2]", "hmc.nleapfrog=3", "hmc.integrator=omf2", "hmc.solver=cg"
    )
    assert len(partly["masses"]) == 2 and (partly["inner_steps"], partly["nleapfrog"]) == (
        [1, 0, 2],
        3,
    )


@pytest.mark.slow
def test_the_tolerance_follows_the_test_of_reversibility(make, monkeypatch):
    def tolerance(allowed):
        monkeypatch.setattr("l2hmc.samplers.hmc.quark_tuning._MOST_CHANGE_OF_DH", allowed)
        experiment = make(
            *SCHWINGER, "hmc.tolerance=null", "steps.therm=0", "steps.test=1", f"outdir={allowed}"
        )
        return experiment.run()["samplers"]["hmc"]["settings"]["tolerance"]

    assert tolerance(1e-7) < 1e-6 < tolerance(0.03)


@pytest.mark.parametrize(("beta", "steps"), [(1, 1), (20, 2)])
@pytest.mark.slow
def test_the_tuner_drops_a_gauge_step_only_if_that_is_harmless(make, monkeypatch, beta, steps):
    monkeypatch.setattr("l2hmc.samplers.hmc.quark_tuning._LEAST_SAVING", 0)
    monkeypatch.setattr(QuarkDynamics, "gauge_steps", lambda *_: 2)
    words = [f"beta={beta}", "quarks.kappa=0.1", "hmc.inner_steps=null", "steps.test=1"]
    found = make(*SCHWINGER, *words).run()["samplers"]["hmc"]
    assert found["settings"]["inner_steps"] == [steps]


@pytest.mark.parametrize("group", ["U1", "SU2"])
@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_and_the_frameworks_agree(make, monkeypatch, framework, group):
    settings = [
        *QUARKS,
        "quarks.csw=1",
        "observables=[mesons]",
        "mesons.every=3",
        "nchains=2",
        "steps.test=5",
    ]
    settings += ["dynamics.group=SU2", "dynamics.latvolume=4x2x2x2", "flow.time=0.1"] * (
        group == "SU2"
    )
    make(*settings, "outdir=whole").run()

    def stop():
        raise Interrupted(2)

    settings += ["outdir=broken", "checkpoint_seconds=0", f"framework={framework}"]
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        after_calls(patch, Sampling, "step", 5, stop)
        make(*settings).run()
    make(*settings).run()
    assert_same_histories("whole", "broken", ["hmc"])
    history = histories("whole")["hmc"]
    assert np.isfinite(history["condensate"][0]).values.tolist() == [
        True,
        False,
        False,
        True,
        False,
    ]
    assert (history.attrs["kappa"], history.attrs["csw"]) == (0.12, 1)
    assert all(
        history[f"force_{name}"].min() > 0 for name in ("quarks0", "quarks1", "clover", "gauge")
    )
    with pytest.raises(ConfigError, match=r"cannot resume .* quarks\.kappa"):
        make(*settings, "quarks.kappa=0.11")


@pytest.mark.slow
def test_the_frameworks_own_operations_give_the_same_draws(make, framework):
    settings = [
        *QUARKS,
        "quarks.kappa=0.03",
        "quarks.csw=1",
        "observables=[mesons]",
        "mesons.sources=1",
        "rng=portable",
    ]
    settings += [
        f"framework={framework}",
        "hmc.nleapfrog=1",
        "steps.therm=0",
        "steps.test=1",
        "nchains=2",
    ]
    x = U1_GROUP.haar(np.random.default_rng(0), (2, 2, 4, 6))
    first, second = (make(*settings, f"kernels={on}").evaluate("hmc", x=x) for on in (True, False))
    xr.testing.assert_allclose(
        first.drop_vars("iterations"), second.drop_vars("iterations"), atol=1e-6
    )


@pytest.mark.parametrize("start", ["hot", "cold", "first/hmc/gauge/chain0000-00000000.h5"])
@pytest.mark.slow
def test_any_start_reaches_the_equilibrium(make, start):
    make(
        "steps.nera=0", "beta=0.3", "dynamics.latvolume=4x4", "save_gauge.every=9", "outdir=first"
    ).run()
    history = make(*SCHWINGER, f"start={start}", "nchains=256", "steps.therm=16").evaluate("hmc")
    assert agrees(history["plaqs"], 0.49508, 49e-5, 0.01)


@pytest.mark.slow
def test_failed_solves_are_rejected_counted_and_if_common_leave_no_estimates(make, command, capsys):
    light = [
        *SCHWINGER,
        "dynamics.latvolume=8x8",
        "nchains=32",
        "steps.therm=6",
        "steps.test=12",
        "save_gauge.every=1",
    ]
    experiment = make(*light, "quarks.max_iterations=47", "outdir=run")
    summary, history = experiment.run(), experiment.evaluate("hmc")
    failed = history["solver_failures"] > 0
    assert 0.02 < failed.mean() < 0.98 and not history["acc"].values[failed].any()
    assert history["acc"].values[~failed].mean() > 0.3 and np.isfinite(history["plaqs"]).all()
    found = summary["samplers"]["hmc"]
    assert f"failed in {int(failed.sum())} of its 384" in found["failure"] and not found["plaqs"]
    Path("run/hmc/gauge").rename("moved")
    with pytest.raises(L2hmcError, match="no file gives an estimate"):
        analyse.main(["moved", "-o", "out"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("quarks.flavours=3", "even number"),
        ("quarks.mass=0.1", "give one of the two"),
        ("quarks.kappa=null quarks.flavours=2", "needs quarks.kappa or quarks.mass"),
        ("dynamics.latvolume=4x5", "even extents"),
        ("quarks.kappa=null quarks.mass=-1.5", "beyond the critical one"),
        ("dynamics.group=SU3 dynamics.latvolume=4x4x4x4 quarks.kappa=0.26", "beyond the critical"),
        ("samplers=[hmc,heatbath]", "heatbath would ignore"),
        ("samplers=[hmc,eval]", "would ignore the dynamical quarks: use network=determinant"),
        ("samplers=[{_target_:my.Sampler}]", "sampler would ignore"),
        *((word, "would ignore") for word in ("diffusion.moves=1", "start=exact")),
        ("steps.nera=1 steps.test=0", "network=equivariant would ignore"),
        *(
            (w, "beyond the critical")
            for w in ("quarks.kappa=0.7", "quarks.kappa=null quarks.mass=-2")
        ),
        ("hmc.masses=[0.3,0.1]", "masses that rise"),
        ("hmc.inner_steps=[1]", "a number for each"),
        ("hmc.inner_steps=[1,0]", "at least 1 for the gauge action"),
        ("quarks.kappa=null observables=[mesons]", "needs mesons.kappa"),
        ("beta=6 quarks.kappa=0.4", r"beyond the critical one at this beta: the PCAC mass is -0\."),
    ],
)
def test_refusals(make, words, message):
    with pytest.raises(ConfigError, match=message):
        make(*QUARKS, *words.split()).run()


def test_stages_have_the_quarks_too(make):
    stages = "stages=[{beta:1.5},{beta:2,mesons:{sources:1}}]"
    make(*QUARKS, "observables=[mesons]", "steps.test=2", stages, "outdir=run").run()
    assert [histories(stage)["hmc"].attrs["kappa"] for stage in sorted(Path("run").glob("0*"))] == [
        0.12
    ] * 2


@pytest.mark.slow
def test_the_pilot_of_the_flow_has_the_quarks(make, monkeypatch):
    forces, force = [], Pseudofermion._force
    monkeypatch.setattr(Pseudofermion, "_force", lambda *given: forces.append(1) or force(*given))
    config = make(*QUARKS, "dynamics.group=SU2", "dynamics.latvolume=2x2x2x2").config
    assert config.flow.time == 1 and forces


@pytest.mark.slow
def test_the_tuner_stops_if_the_solves_keep_failing(make):
    with pytest.raises(SolverError, match=r"Raise quarks\.max_iterations from 2"):
        make(
            *QUARKS, "quarks.max_iterations=2", "dynamics.eps_hmc=null", "hmc.nleapfrog=null"
        ).run()


def test_no_method_ignores_the_quarks(make):
    experiment, x = make(*QUARKS), np.zeros((2, 2, 4, 6))
    for call in (
        experiment.train,
        experiment.evaluate,
        lambda: experiment.evaluate("heatbath"),
        lambda: experiment.propose(x, x, 1.0),
        lambda: experiment.trainer.train_step((x, 1.0)),
        lambda: experiment.trainer.eval_step((x, 1.0)),
    ):
        with pytest.raises(ConfigError, match="ignore the dynamical quarks"):
            call()
    assert experiment.trainer.hmc_step((x, 1.0))[1]["iterations"].min() > 0


def test_kappa_mass_and_flavours_follow_from_each_other():
    assert quick_config().quarks.flavours == 0 and quick_config().kappa is None
    assert quick_config("quarks.mass=0.5").kappa == 0.2
    assert quick_config("quarks.mass=0", "quarks.flavours=4").quarks.flavours == 4
    assert quick_config("experiment=qcd", "quarks.mass=1").kappa == 0.1
    quenched = quick_config("experiment=qcd", "quarks.flavours=0", "samplers=[heatbath]")
    assert quenched.kappa is None and quenched.valence_kappas == [0.153]
    assert get_experiment({"quarks": {"kappa": 0.1}}).config.quarks.flavours == 2


@pytest.mark.slow
def test_check_and_plan_know_the_quarks(make, monkeypatch, capsys):
    words = [*SMALL, *QUARKS, "quarks.kappa=0.2", "quarks.csw=1", "observables=[mesons]"]
    monkeypatch.setattr("sys.argv", ["l2hmc"])
    check.main(words)
    said = capsys.readouterr().out
    assert all(name in said for name in ("gamma_5", "covariance", "clover: force", "reversibility"))
    plan.main(words)
    assert "hmc: " in capsys.readouterr().out
    with pytest.raises(ConfigError, match="GB of memory"):
        make(*QUARKS, "dynamics.latvolume=512x512", f"nchains={memory_limit() // (200 * 512**2)}")

    refresh = Pseudofermion.refresh

    def too_wide(*given):
        term = refresh(*given)
        term._phi, term._start = 1.3 * term._phi, (None, None)
        return term

    monkeypatch.setattr(Pseudofermion, "refresh", too_wide)
    with pytest.raises(SystemExit, match="did not pass"):
        check.main(words)
    assert "FAILED hmc, HMC: equilibrium" in capsys.readouterr().out


def test_the_checks_of_the_operator_and_the_forces_can_fail(make, monkeypatch):
    def failed():
        simulation = make(*QUARKS, "quarks.csw=1").simulation
        return [found.name for found in quark_checks.check(simulation) if not found.passed]

    assert not failed()
    with monkeypatch.context() as patch:
        patch.setattr("l2hmc.quarks.clover.Clover.gradient", lambda *_: 0.0)
        assert failed() == [f"quarks{n}: force against finite differences" for n in (0, 1)]
    signs = operator._signs
    monkeypatch.setattr(operator, "_signs", lambda *given: signs(*given)[:, :, [0, 0]])
    assert "quarks at kappa 0.12: gamma_5 hermiticity" in failed()
