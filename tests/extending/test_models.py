"""The learned flow, and the modules of docs/models.md."""

import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from l2hmc import lattice
from l2hmc.configs import dict_to_list_of_overrides
from l2hmc.errors import ConfigError
from l2hmc.experiment import samplers_alone
from l2hmc.groups import GROUPS
from l2hmc.lattice.exact import known_values
from l2hmc.preflight.check import run_checks
from l2hmc.samplers.bias.free_energy import SPACINGS, ProposalCounts
from l2hmc.samplers.flow import transition
from l2hmc.storage.checkpoint import Checkpoint
from support import (
    BIAS,
    QUARKS,
    SMALL,
    agrees,
    assert_same_histories,
    code_blocks,
    gauge_transform,
    histories,
    needs_tensorflow,
    phase_point,
    quick_config,
    random_point,
)

FAULTY = """
class Faulty(TimeLinks):
    def __init__(self, group, fault):
        super().__init__(group)
        self.fault = fault
        for weights in self.parameters():
            torch.nn.init.normal_(weights, std=0.3)

    def forward(self, z):
        x, logdet = super().forward(z)
        changed = {"sign": -logdet, "missing": 0 * logdet, "factor": 1.1 * logdet}
        changed |= {"mean": logdet.mean().expand_as(logdet), "shape": logdet[:, None]}
        x = x + 0.1 * z.sin() if self.fault == "gauge" else x
        return x, changed.get(self.fault, logdet)

    def inverse(self, x):
        return x if self.fault == "inverse" else super().inverse(x)


class Shift(torch.nn.Module):
    def forward(self, z):
        return z.roll(1, 2), z.new_zeros(len(z)).real

    def inverse(self, x):
        return x.roll(-1, 2)


class Plaquette(torch.nn.Module):
    def __init__(self, mixed=False):
        super().__init__()
        self.factor, self.mixed = torch.nn.Parameter(1 + torch.rand(())), mixed

    def forward(self, x):
        found = self.factor * lattice.action(x, 1)
        return found - found.mean() if self.mixed else found


class Norms(torch.nn.Module):
    def forward(self, features, vector):
        parts = vector.view(len(vector), 4, 8, -1)
        noise = torch.linspace(0, 1, 8, dtype=vector.dtype)[:, None]
        found = (0.1 * parts.square().mean(2, keepdim=True).tanh() + 0.1 * noise).flatten(1)
        return dict.fromkeys("stq", found)
"""
FLOW = [
    "network=flow",
    "samplers=[eval]",
    "transformation.length=0.5",
    "transformation.step_size=0.25",
]
SU2 = ["dynamics.group=SU2", "dynamics.latvolume=[4,2,2,4]", "flow.time=0", "beta=2"]


@pytest.fixture(autouse=True)
def models(monkeypatch):
    Path("models.py").write_text("\n\n".join([*code_blocks("models.md", "python"), FAULTY]))
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    monkeypatch.delitem(sys.modules, "models", raising=False)


def documented(text):
    block = next(block for block in code_blocks("models.md", "yaml") if text in block)
    return dict_to_list_of_overrides(yaml.safe_load(block))


def custom(name, **arguments):
    return dict_to_list_of_overrides(
        {"transformation": {"custom": {"_target_": name, **arguments}}}
    )


def scatter(experiment, spread):
    rng, arrays = np.random.default_rng(3), experiment.simulation.learned.arrays()
    for name in (name for name in arrays if name.startswith("params/")):
        arrays[name] = spread * rng.normal(size=arrays[name].shape)
    experiment.simulation.learned.restore(Checkpoint({}, {}, arrays), with_optimizer=False)
    return experiment


def failures(*overrides):
    findings = list(run_checks(quick_config(*overrides, file=SMALL), samplers_alone))
    return [finding.name for finding in findings if not finding.passed], findings


@pytest.mark.parametrize("weights", ["trained", "random", "without the Jacobian"])
@pytest.mark.slow
def test_the_flow_gives_the_exact_values_of_u1(make, monkeypatch, weights):
    words = [
        *FLOW,
        "dynamics.latvolume=[4,4]",
        "transformation.length=1.2",
        "transformation.step_size=0.4",
    ]
    words += [
        "nchains=256",
        "steps.test=50",
        "steps.nera=1",
        "steps.nepoch=20",
        "learning_rate.lr_init=0.03",
    ]
    experiment = make(*words, "precision=float32")
    if weights == "trained":
        loss = experiment.train()["loss"]
        assert loss[-5:].mean() < 0.8 * loss[:2].mean()
    else:
        scatter(experiment, 0.3)
    if weights == "without the Jacobian":
        image = transition.FixedFlow.image
        monkeypatch.setattr(
            transition.FixedFlow, "image", lambda *a: image(*a)._replace(logdet=np.zeros(256))
        )
    history, exact = experiment.evaluate("eval"), known_values(2.0, 16)
    assert agrees(history["plaqs"], exact["plaqs"], 0, 0.004) == (weights != "without the Jacobian")
    if weights != "without the Jacobian":
        assert agrees(history["intQ"] ** 2, exact["Q2"], 0, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("group", "trains"), [("SU2", True), ("SU3", False)])
def test_the_flow_gives_the_plaquettes_of_4_to_the_4(make, group, trains):
    beta, known, error = GROUPS[group].reference_plaquette
    words = [
        f"dynamics.group={group}",
        "dynamics.latvolume=[4,4,4,4]",
        "flow.time=0",
        "precision=float32",
    ]
    words += [
        f"beta={beta}",
        f"annealing_schedule.beta_init={beta}",
        "heatbath.thermalise=30",
        "nchains=8",
    ]
    words += [
        "transformation.length=1.6",
        "transformation.step_size=0.23",
        "steps.test=30",
        "steps.therm=4",
    ]
    words += ["dynamics.nchains=1", "steps.nera=1", "steps.nepoch=8", "learning_rate.lr_init=0.03"]
    experiment = make(*FLOW, *words)
    experiment.train() if trains else scatter(experiment, 0.1)
    history = experiment.evaluate("eval")
    assert history["acc"].mean() > 0.5 and abs(history["sumlogdet"]).mean() > 0.1
    assert agrees(history["plaqs"], known, error, 0.003)


@pytest.mark.slow
def test_its_weights_resume_and_serve_another_volume(make):
    for eras, draws in ((1, 0), (2, 3), (2, 8)):
        own = ["annealing_schedule.beta_init=2", "learning_rate.schedule=constant"]
        make(*FLOW, *own, "outdir=parts", f"steps.nera={eras}", f"steps.test={draws}").run()
    make(*FLOW, *own, "outdir=once").run()
    assert_same_histories("parts", "once", ("eval", "train"))
    larger = make(*FLOW[1:], "load=once", "steps.nera=0", "dynamics.latvolume=[8,6]")
    assert larger.config.network.kind == "flow"
    assert abs(larger.evaluate("eval")["sumlogdet"]).mean() > 1e-3
    with pytest.raises(ConfigError, match="even extents"):
        make(*FLOW, "dynamics.latvolume=[4,5]")


@needs_tensorflow
@pytest.mark.parametrize("theory", [[], [*QUARKS[:-1], "steps.therm=0"]], ids=["pure", "quarks"])
@pytest.mark.slow
def test_both_frameworks_train_and_sample_alike(make, theory):
    for name in ("pytorch", "tensorflow"):
        words = [f"framework={name}", f"outdir={name}", "steps.test=2", "steps.nepoch=1"]
        make(*FLOW, *theory, *words, f"compile={bool(theory)}").run()
    for stage, history in histories("pytorch").items():
        for name, values in history.items():
            assert_allclose(histories("tensorflow")[stage][name], values, atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "theory", [[], [*QUARKS[:-1], "hmc.inner_steps=[1,1]"], SU2], ids=["U1", "quarks", "SU2"]
)
def test_check_covers_the_flow(theory):
    failed, findings = failures(*FLOW, *theory)
    assert not failed and {"flow: log-Jacobian", "flow: gauge equivariance"} <= {
        f.name for f in findings
    }


def test_a_users_transformation_is_trained_and_needs_its_block_again(make):
    words = [*FLOW[1:], *documented("TimeLinks")]
    make(*words, "outdir=run").run()
    assert abs(histories("run")["eval"]["sumlogdet"]).mean() > 1e-3
    first, second = (
        make(*words, *more).simulation.learned.weights() for more in (["load=run"], ["outdir=run"])
    )
    assert all(a.equal(second[name]) and a.any() for name, a in first.items())
    with pytest.raises(ConfigError, match=r"needs transformation\.custom=.*TimeLinks"):
        make("load=run")
    with pytest.raises(ConfigError, match="needs network=flow"):
        make(*words, "network.kind=dense")


def test_a_transformation_without_weights_needs_no_training(make):
    summary = make(*FLOW[1:], *custom("models.Shift"), "outdir=run").run()
    assert summary["samplers"]["eval"]["acc"]["mean"] > 0.5 and list(histories("run")) == ["eval"]


@pytest.mark.parametrize(
    "theory",
    [[], ["dynamics.latvolume=[32,32]"], [*SU2, "dynamics.latvolume=[4,4,2,4]"]],
    ids=["small", "large", "SU2"],
)
def test_a_fault_is_named_before_any_draw(make, theory):
    named = {"inverse": "inverse", "mean": "independence between chains"}
    for fault in ("inverse", "mean", "sign", "missing", "factor"):
        words = [
            "samplers=[hmc,eval]",
            "steps.nera=0",
            *theory,
            *custom("models.Faulty", fault=fault),
        ]
        message = rf"models\.Faulty: {named.get(fault, 'log-Jacobian')} is wrong"
        with pytest.raises(ConfigError, match=message):
            make(*words, "outdir=run").run()
    assert not Path("run").exists()
    make(*theory, *custom("models.Faulty", fault="no")).samplers.refuse_inexact()


def test_check_names_the_fault_and_other_mistakes_say_what_was_expected(make):
    assert failures(*custom("models.Faulty", fault="factor"))[0] == [
        "transformation.custom=models.Faulty: log-Jacobian"
    ]
    flow = make(*custom("models.Faulty", fault="gauge")).samplers.built_in("eval")
    assert not next(flow.checks(flow)).passed
    with pytest.raises(ConfigError, match=r"log-Jacobian that it returns is float64 \[2, 1\]"):
        make(*custom("models.Faulty", fault="shape")).run()
    with pytest.raises(ConfigError, match="Module or a Keras layer"):
        make(*custom("fractions.Fraction"))


def test_an_inverse_that_fails_only_on_the_links_of_a_draw_stops_the_run(make, monkeypatch):
    monkeypatch.setattr(transition.FixedFlow, "inverse", lambda _, x: x)
    with pytest.raises(ConfigError, match="inverse is wrong on the links of this draw"):
        scatter(make(*FLOW), 0.3).evaluate("eval")


@pytest.mark.parametrize("masks", ["null", "random"])
def test_an_invariant_network_gives_an_equivariant_map_by_default(make, masks):
    experiment, (x, v) = (
        make(*documented("PlaquetteNetwork"), f"network.masks={masks}"),
        phase_point(),
    )
    g = np.random.default_rng(1).uniform(-3, 3, x[:, 0].shape)
    first, second = (experiment.propose(y, v, 2.0) for y in (x, lattice.gauge_transform(x, g)))
    assert np.allclose(lattice.gauge_transform(first[0], g), second[0]) == (masks == "null")
    flags = experiment.simulation.trained.weights()["mask"].numpy()[0]
    for t, x in (flags, 1 - flags) if masks == "null" else ():
        assert np.mean(t * np.roll(x, -1, 0) * np.roll(t, -1, 1) * x) == 0.25

    words = [
        "dynamics.group=SU3",
        "dynamics.latvolume=[2,2,2,2]",
        "network.custom={_target_:models.Norms}",
    ]
    experiment, point = (
        make(*words, f"network.masks={masks}"),
        random_point(GROUPS["SU3"], 1, (2,) * 4),
    )
    first, second = (experiment.propose(*pair, 2.0) for pair in (point, gauge_transform(*point)))
    assert np.allclose(gauge_transform(first[0])[0], second[0]) == (masks == "null")


@pytest.mark.parametrize("move", ["overrelax", "hmc"])
@pytest.mark.slow
def test_a_users_coordinate_is_calibrated_stored_and_resumed(make, move):
    words = [word for word in BIAS if word != "network=bias"]
    words += ["bias.coordinate={_target_:models.Plaquette}", f"bias.move={move}"]
    words += ["bias.step_size=0.2"] * (move == "hmc") + [
        "steps.nera=1",
        "steps.nepoch=2",
        "steps.therm=0",
    ]
    whole = make(*words, "outdir=whole", "steps.test=3")
    whole.run()
    for draws in (1, 3):
        make(*words, "outdir=parts", f"steps.test={draws}").run()
    assert_same_histories("whole", "parts", ("eval", "train"))
    history, own = histories("whole")["eval"], whole.simulation.learned.pairing.coordinate
    assert_allclose(history["lump"], own.arrays["factor"] * 6 * 48 * (1 - history["plaqs"]))
    assert abs(history["lump"].mean() - own.scale[0]) < 4 * own.scale[1] < 0.3 * own.scale[0]
    loaded = make(*words, "load=whole", "seed=2").simulation.learned.pairing.coordinate
    assert loaded.arrays["factor"] == own.arrays["factor"] and (loaded.scale == own.scale).all()
    with pytest.raises(ConfigError, match="independence between chains is wrong"):
        make(*words, "bias.coordinate={_target_:models.Plaquette,mixed:true}").run()


@pytest.mark.slow
@pytest.mark.parametrize("move", ["overrelax", "hmc"])
def test_check_covers_a_coordinate(move):
    words = [*SU2, "dynamics.latvolume=[2,2,2,2]", "samplers=[eval]", *documented("Fraction")]
    failed, findings = failures(*words, f"bias.move={move}")
    assert not failed and any("swaps" in finding.name for finding in findings)


def test_the_potential_of_a_coordinate_fills_both_sides_up_to_the_nearest_barrier():
    away = np.arange(63) - 31
    free, counts = (
        np.where(away < 0, 3 - 3 * np.cos(away * np.pi / 10), 0.5 * away),
        ProposalCounts(),
    )
    counts.tries[10:55] = counts.arrivals[10:55] = 1e5
    near = abs(np.subtract.outer(away, away)) == 1
    counts.flux[:] = 1e4 * near * np.exp(np.subtract.outer(free, free) / 2)
    charge = np.minimum(away, 0) / 20 * 0.8 - 0.01
    counts.in_sector[:] = 1e5 * np.cos(2 * np.pi * charge[:, None] / SPACINGS)
    counts.tries[10:13] = 0  # the next sector, which would be as deep
    fit = counts.fit_both_sides(np.zeros(63))
    assert fit.bottom == 31 and 21 <= fit.top <= 23
    assert_allclose(fit.potential[13:55], -np.minimum(free, free[fit.top])[13:55], atol=0.01)
