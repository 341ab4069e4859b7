"""`l2hmc check` passes what is exact, and fails on a planted bug in each kind of part."""

import re
import sys
from pathlib import Path

import pytest

from l2hmc.cli import check
from l2hmc.experiment import samplers_alone
from l2hmc.lattice import stencils
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.preflight.check import run_checks
from l2hmc.samplers import Noise, metropolis
from l2hmc.samplers.diffusion.paths import Diffusion
from l2hmc.samplers.hmc.integrators import INTEGRATORS, Scheme
from l2hmc.samplers.tempering import boundary
from support import DENSE, SMALL, SU3, U1_GROUP, documented, needs_tensorflow, quick_config

pytestmark = pytest.mark.usefixtures("examples")

EXTRA = """
class Centred(Linear):
    def apply(self, ops, params, features, vector):
        return super().apply(ops, params, features, vector - ops.mean(vector, 1)[:, None])


class Noisy(Linear):
    calls = 0

    def apply(self, ops, params, features, vector):
        self.calls += 1
        return super().apply(ops, params, features, vector + self.calls)


class TooCold(Metropolis):
    def step(self, x, beta, rng):
        return super().step(x, 1.05 * beta, rng)


class OwnGenerator(Metropolis):
    rng = np.random.default_rng(0)

    def step(self, x, beta, rng):
        return super().step(x, beta, self.rng)


class Translating(Metropolis):
    reversible = True

    def step(self, x, beta, rng):
        return super().step(np.roll(x, 1, 2), beta, rng)


class Still:
    def step(self, x, beta, rng):
        return x, {}


class Shaking:
    def step(self, x, beta, rng):
        return x + 0.02 * rng.normal(size=x.shape), {}


class Link:
    def __call__(self, x):
        return {"link": np.cos(x).mean((1, 2, 3))}


class HalfForce(DoubleCharge):
    def force(self, x):
        return super().force(x) / 2
"""
TINY_SU3 = [*SU3, "dynamics.latvolume=[2,2,2,2]", "dynamics.eps=0.1"]
DIFFUSION = ["diffusion.moves=1", "diffusion.fit_steps=0", "diffusion.nsteps=3"]
DIFFUSION += ["dynamics.latvolume=[2,2]", "samplers=[hmc]"]


def findings(*overrides):
    config = quick_config("dynamics.nleapfrog=1", *overrides, file=SMALL)
    return {finding.name: finding.passed for finding in run_checks(config, samplers_alone)}


def failures(*overrides):
    return "\n".join(name for name, passed in findings(*overrides).items() if not passed)


def own(name):
    return f"samplers=[{{name:own,_target_:mine.{name}}}]"


@pytest.mark.slow
def test_the_command_passes_the_default_run_and_writes_nothing(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    before = list(Path().iterdir())
    check.main(["threads=1"])
    said = capsys.readouterr().out
    for part in ("action: force", "eval, learned leapfrog", "hmc, HMC", "winding hop", "Jacobian"):
        assert re.search(f"^ok .*{part}", said, re.M)
    assert list(Path().iterdir()) == before
    with pytest.raises(SystemExit, match="did not pass"):
        check.main([*SMALL, own("Still")])
    assert "FAILED own: moves: 0 times" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "tested"),
    [
        ([DENSE, "dynamics.merge_directions=false"], "eval, learned leapfrog: reversibility"),
        (["samplers=[heatbath]"], "heatbath, heat bath: equilibrium"),
        ([*SU3, "samplers=[heatbath]", "beta=5"], "heatbath, heat bath: equilibrium"),
        (
            [*TINY_SU3, "dynamics.group=SU2", "beta=2"],
            "SU(2): plaquette at beta 2.4, from a hot start",
        ),
        pytest.param(
            [*TINY_SU3, "dynamics.group=SU5", "samplers=[hmc,heatbath]", "beta=9"],
            "SU(5): plaquette at beta 5, from a cold start",
            marks=pytest.mark.slow,
        ),
        (["samplers=[tempering]"], "tempering, tempering: equilibrium"),
        (DIFFUSION, "hmc, diffusion move: detailed balance"),
        (documented("mine.Metropolis", "mine.Defects"), "local, Metropolis: equilibrium"),
        (documented("mine.Conjugated"), "conjugated, Conjugation: detailed balance"),
        ([*documented("mine.DoubleCharge"), "samplers=[winding]"], "winding, HMC: equilibrium"),
        ([*documented("mine.Perceptron"), "samplers=[eval]"], "learned map: inverse"),
        ([*TINY_SU3, *documented("x y z")], "learned map: gauge equivariance"),
        (["dynamics.latvolume=[20,18]", "samplers=[eval]"], "learned map: log-Jacobian on 8x8"),
        pytest.param(
            ["framework=tf", "samplers=[eval]", "dynamics.latvolume=[2,2]"],
            "learned map: inverse",
            marks=needs_tensorflow,
        ),
        pytest.param(
            ["framework=tf", *TINY_SU3, "samplers=[hmc]"],
            "hmc, HMC: equilibrium",
            marks=needs_tensorflow,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_exact_parts_pass(settings, tested):
    found = findings(*settings)
    assert tested in found and [name for name, passed in found.items() if not passed] == []


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ([own("TooCold"), "dynamics.latvolume=[8,8]"], "own, TooCold: equilibrium"),
        ([own("OwnGenerator")], "the same random numbers give the same step"),
        ([own("Translating")], "own, Translating: detailed balance"),
        ([own("Shaking"), *TINY_SU3, "annealing_schedule.beta_final=6"], "Shaking: equilibrium"),
        (["observables=[{_target_:mine.Link}]", "samplers=[hmc]"], "link: gauge invariance"),
        (
            ["action_terms=[{_target_:mine.HalfForce,weight:0.1}]", "samplers=[hmc]"],
            "action: force",
        ),
        (["network.custom={_target_:mine.Centred}", "samplers=[eval]"], "independent chains"),
        (["network.custom={_target_:mine.Noisy}", "samplers=[eval]"], "inverse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_part_of_a_user_fails(settings, fault):
    assert fault in failures(*settings)


def test_a_wrong_jacobian_fails(monkeypatch):
    scale = U1_GROUP.scale
    monkeypatch.setattr(U1_GROUP, "scale", lambda *given: (scale(*given)[0], 2 * scale(*given)[1]))
    assert "log-Jacobian" in failures(DENSE, "samplers=[eval]")


def test_a_lenient_metropolis_step_fails(monkeypatch):
    monkeypatch.setattr(metropolis, "acceptance", lambda ops, dH: ops.exp(-ops.maximum(dH / 2, 0)))
    assert "hmc, HMC: equilibrium" in failures("samplers=[hmc]", "dynamics.eps_hmc=0.35")


def test_an_integrator_that_is_not_symmetric_fails(monkeypatch):
    monkeypatch.setitem(INTEGRATORS, "leapfrog", Scheme(2, (0.49, 0.51), (1.0,)))
    assert "hmc, HMC: reversibility" in failures("samplers=[hmc]")


def test_a_hop_that_goes_one_way_fails(monkeypatch):
    uniform = Noise.uniform

    def upwards(self, purpose, *arguments):
        numbers = uniform(self, purpose, *arguments)
        if purpose == "hop":
            numbers[0] = 0
        return numbers

    monkeypatch.setattr(Noise, "uniform", upwards)
    assert "winding hop: equilibrium" in failures("samplers=[winding]")


@pytest.mark.slow
def test_a_heat_bath_at_the_wrong_coupling_fails(monkeypatch):
    run = Sweeps.run
    monkeypatch.setattr(Sweeps, "run", lambda self, x, beta, *a: run(self, x, 1.02 * beta, *a))
    failed = failures(*SU3, "samplers=[heatbath]", "beta=6")
    assert "heat bath: equilibrium" in failed and "SU(3): plaquette at beta 6" in failed


def test_swaps_with_the_wrong_sign_fail(monkeypatch):
    evaluated = boundary._evaluated
    monkeypatch.setattr(boundary, "_evaluated", lambda *given: -evaluated(*given))
    assert "tempering: equilibrium" in failures("samplers=[tempering]")


def test_a_diffusion_move_without_its_path_weight_fails(monkeypatch):
    propose = Diffusion.propose
    monkeypatch.setattr(Diffusion, "propose", lambda *given: (propose(*given)[0], 0.0))
    assert "diffusion move: equilibrium" in failures(*DIFFUSION)


@pytest.mark.parametrize("term", [["c1=-0.1"], documented("x y z")], ids=["rectangle", "own path"])
def test_an_su3_force_that_is_wrong_in_one_link_of_a_loop_fails(monkeypatch, term):
    force = stencils.force

    def planted(group, walk, weighted):
        def function(*arguments):
            *others, last = force(group, walk).function(*arguments)
            return [*others, [0.99 * part for part in last]]

        return (
            force(group, walk)._replace(function=function) if len(walk) == 6 else force(group, walk)
        )

    monkeypatch.setattr(stencils, "force", planted)
    checks = run_checks(quick_config(*SU3, *term, file=SMALL), samplers_alone)
    assert next(checks)[:2] == ("action: force against finite differences", False)
