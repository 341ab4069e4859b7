"""Runs of SU(N): their defaults, their reference values, and the bulk transition."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from l2hmc import lattice
from l2hmc.cli import analyse
from l2hmc.configs import get_config
from l2hmc.configs.schema.stages import stage_configs
from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge
from l2hmc.groups import GROUPS
from l2hmc.lattice.exact import strong_coupling_plaquette
from l2hmc.report import read_run, susceptibility_peak
from support import (
    SU3,
    assert_same_histories,
    gauge_transform,
    histories,
    needs_tensorflow,
    pull,
    quick_config,
    random_point,
)

SWEEPS = ["samplers=[heatbath]", "heatbath.overrelax=1", "heatbath.updates=1"]
FOUR = ["dynamics.latvolume=4x4x4x4", "flow.time=0", "flow.every=1000", "precision=float32"]
HMC = ["hmc.integrator=force_gradient", "dynamics.eps_hmc=0.17", "hmc.nleapfrog=6"]


def su(colours, *more):
    return [*SU3, f"dynamics.group=SU{colours}", *more]


@pytest.mark.parametrize(
    ("colours", "job", "start", "beta", "known"),
    [
        (2, "heatbath", "hot", 2.4, (0.63478, 24e-5)),
        (2, "hmc", "cold", 2.4, (0.63478, 24e-5)),
        (4, "heatbath", "hot", 11.0, (0.58013, 32e-5)),
        pytest.param(4, "hmc", "cold", 11.0, (0.58013, 32e-5), marks=pytest.mark.slow),
        (6, "heatbath", "cold", 25.6, (0.57552, 33e-5)),
        (5, "heatbath", "cold", 5.0, (5 / 50, 5e-5)),
        (7, "heatbath", "hot", 9.8, (9.8 / 98, 5e-5)),
    ],
)
def test_reference_plaquettes(make, colours, job, start, beta, known):
    experiment = make(
        *su(colours, *FOUR, *SWEEPS, *HMC), f"start={start}", f"beta={beta}", "steps.therm=40"
    )
    draws = {2: 300, 4: 150, 6: 100}.get(colours, 20)
    distance, error = pull(experiment.evaluate(job, nchains=4, eval_steps=draws)["plaqs"], known[0])
    assert distance * error < 3.5 * np.hypot(error, known[1]) and error < 1.2e-3


def test_the_strong_coupling_formula_has_its_first_terms():
    found = [strong_coupling_plaquette(colours, 0.1) for colours in (2, 3, 4, 8)]
    assert found == pytest.approx(
        [0.1 / 4 - 1e-3 / 96, 0.1 / 18 + 0.01 / 216, 0.1 / 32, 0.1 / 128], rel=1e-4
    )


@pytest.mark.parametrize("colours", [2, 5])
@pytest.mark.slow
def test_every_sampler_trains_measures_saves_and_resumes(make, framework, colours):
    settings = su(
        colours,
        f"framework={framework}",
        "nchains=2",
        "steps.nepoch=1",
        "steps.test=3",
        "save_gauge.every=2",
    )
    settings += [
        "beta=20",
        "dynamics.eps=0.05",
        "dynamics.eps_hmc=0.05",
        "loss.rmse_weight=1",
        *SWEEPS[1:],
    ]
    settings += [
        "tempering.ladder=[1,0.5,0]",
        "tempering.defect=1",
        "tempering.local=2",
        "tempering.cycles=1",
    ]
    cases = {
        "leapfrog": [
            "samplers=[eval,hmc,heatbath,tempering]",
            "observables=[wilson_loops,improved_charge]",
        ],
        "bias": [
            "network=bias",
            "samplers=[eval]",
            "bias.proposals=2",
            "bias.cycles=1",
            "bias.smearing=2",
        ],
    }
    for name, own in cases.items():
        make(*settings, *own, f"outdir={name}").run()
        make(*settings, *own, f"outdir={name}-parts", "steps.test=1").run()
        make(*settings, *own, f"outdir={name}-parts").run()
        assert_same_histories(name, f"{name}-parts", sorted(histories(name)))
        plaquettes = histories(name)["eval"]["plaqs"]
        stored = read_gauge(f"{name}/eval/gauge/chain0001-00000002.nersc")
        assert stored.group == f"SU{colours}" and stored.plaqs == pytest.approx(
            plaquettes[1, 2].item()
        )


@needs_tensorflow
@pytest.mark.parametrize(("colours", "network"), [(2, "dense"), (4, "equivariant")])
def test_the_frameworks_train_alike(make, colours, network):
    settings = su(
        colours,
        f"network={network}",
        "rng=portable",
        "dynamics.nleapfrog=1",
        "steps.nepoch=1",
        "loss.charge=sin",
    )
    first, second = (
        make(*settings, f"framework={twin}", spread=0.1).train() for twin in ("pt", "tf")
    )
    xr.testing.assert_allclose(first, second, rtol=1e-7, atol=1e-8)
    assert (first["grad_norm"] > 0).all()


@pytest.mark.parametrize("colours", [2, 7])
def test_the_python_functions_commute_with_gauge_transformations(colours):
    x = lattice.flow(random_point(GROUPS[f"SU{colours}"], 1, (2, 3, 2, 4))[0], 0.3)
    turned = gauge_transform(x)[0]
    for function in (lambda a: lattice.flow(a, 0.1), lambda a: lattice.smear(a, "stout")):
        assert_allclose(function(turned), gauge_transform(function(x))[0], atol=1e-12)
    loops = np.einsum("...ii", lattice.path_product(turned, "t x -t -x")).real.mean() / colours
    others = [
        np.einsum("...ii", lattice.path_product(x, f"t {i} -t -{i}")).real.mean() / colours
        for i in "yz"
    ]
    assert lattice.wilson_loops(turned)[0, 0, 0] == pytest.approx(np.mean([loops, *others]))


@pytest.mark.parametrize("colours", [2, 4, 5])
def test_a_flux_in_one_subgroup_has_the_same_charge_and_energy_for_any_n(colours):
    t, x, y, z = np.indices((6,) * 4)
    angles = 2 * np.pi / 36 * np.array([-6 * x * (t == 5), t, -6 * z * (y == 5), y])

    def measured(size):
        links = np.exp(1j * angles[..., None] * [*[0] * (size - 2), 1, -1])[
            None, ..., None
        ] * np.eye(size)
        found = lattice.measure(links, 0.1)
        return np.r_[found.charges.intQ, found.charges.sinQ, size * (1 - found.plaqs)]

    assert abs(measured(3)[0]) == 2
    assert_allclose(measured(colours), measured(3))


def test_the_flow_stops_just_beyond_the_scales_of_its_own_group(make):
    settings = su(
        2, *SWEEPS, "dynamics.latvolume=8x8x8x8", "beta=2.3", "flow.time=scales", "nchains=1"
    )
    experiment = make(*settings, "heatbath.thermalise=30", "steps.test=12", "precision=float32")
    t0, history = (
        experiment.run()["samplers"]["heatbath"]["t0"],
        histories(experiment.outdir)["heatbath"],
    )
    curve = history["flow_time"] ** 2 * history["flow_E"].mean(("chain", "draw"))
    assert np.interp(t0["mean"], history["flow_time"], curve) == pytest.approx(
        0.1125 * 3 / 2, rel=0.01
    )
    assert experiment.config.flow.time < 2 * t0["mean"]


@pytest.mark.parametrize(
    ("words", "beta", "start"),
    [
        ("dynamics.group=su(2)", 2.425, "cold"),
        ("dynamics.group=SU3", 6, "cold"),
        ("experiment=ensemble dynamics.group=SU6", 25.3, "cold"),
        ("experiment=deconfinement dynamics.group=SU4", 10.45, "cold"),
        ("experiment=su3_topology dynamics.group=SU6", 3.8, "cold"),
        ("experiment=ensemble dynamics.group=SU6 beta=6", 6, "hot"),
        ("dynamics.group=SU8 beta=43", 43, "hot"),
        ("dynamics.group=SU8 beta=43 start=cold", 43, "cold"),
        ("dynamics.group=SU8 beta=43 action=iwasaki", 43, "cold"),
    ],
)
def test_the_coupling_and_the_start_follow_n(words, beta, start):
    config = get_config(words.split())
    assert (config.annealing_schedule.beta_init, config.beta, config.start) == (
        pytest.approx(beta, abs=0.011),
    ) * 2 + (start,)


def test_each_stage_starts_on_its_own_side_and_steps_shrink_with_n():
    config = get_config(["dynamics.group=SU6", "stages=[{beta:23},{beta:26}]"])
    assert [stage.start for stage in stage_configs(config).values()] == ["hot", "cold"]
    assert config.eps == pytest.approx(0.1 * (8 / 35) ** 0.5, abs=1e-4) and config.lr_init < 0.002


def test_a_run_goes_on_at_its_matched_coupling():
    from l2hmc.configs import get_experiment

    words = ["dynamics.group=SU2", *SWEEPS, *FOUR, "steps.therm=0", "nchains=1", "outdir=run"]
    get_experiment([*words, "steps.test=1"]).run()
    assert get_experiment(["outdir=run", "steps.test=2"]).run()["beta"] == 2.425


@pytest.mark.slow
def test_a_chain_on_the_wrong_side_of_the_bulk_transition_gives_no_estimates(make, capsys):
    settings = su(
        8,
        *FOUR,
        *SWEEPS,
        "nchains=1",
        "steps.therm=10",
        "steps.test=12",
        "save_gauge.every=1",
        "flow.every=1",
    )
    for beta, start in ((44.4, "hot"), (43.5, "cold")):
        found = make(*settings, f"beta={beta}", f"start={start}", f"outdir={start}").run()[
            "samplers"
        ]["heatbath"]
        assert (
            "wrong side of the bulk transition of SU(8)" in found["failure"] and not found["plaqs"]
        )
        assert make(*settings, f"beta={beta}", "steps.therm=40").run()["samplers"]["heatbath"][
            "plaqs"
        ]
    Path("hot/heatbath/gauge").rename("moved")
    with pytest.raises(SystemExit):
        analyse.main(["moved", "-o", "out", "--flow-time", "0"])
    assert not read_run("out").summary["samplers"]["files"]["plaqs"]


def test_groups_are_never_mixed(make, capsys):
    for colours, draws in ((2, 30), (4, 26)):
        settings = su(colours, *SWEEPS, "nchains=1", "flow.time=0", "save_gauge.every=10")
        make(*settings, f"beta={colours}", f"steps.test={draws}", f"outdir=runs/{colours}").run()
    with pytest.raises(SystemExit):
        analyse.main(["runs", "-o", "out"])
    assert "mixed groups" in capsys.readouterr().err and read_run("out").record["group"] == "SU2"
    with pytest.raises(ConfigError, match="one group"):
        susceptibility_peak(map(read_run, ["runs/2", "runs/4"]))
    with pytest.raises(ConfigError, match=r"lattice of SU2, and this run is SU4"):
        make(*su(4), "start=runs/2/heatbath/gauge/chain0000-00000000.nersc")
    with pytest.raises(ConfigError, match=r"needs dynamics\.group=SU3"):
        make(*su(4), "load=su3-dbw2-8x8x8x8-beta0.95")


@pytest.mark.parametrize("name", ["SU1", "SU9", "SU(12)"])
def test_an_n_out_of_range_is_refused_by_name(name):
    with pytest.raises(ConfigError, match=r"dynamics\.group=.*SU2, SU3, SU4, SU5, SU6, SU7, SU8"):
        quick_config(f"dynamics.group='{name}'", "dynamics.latvolume=4x4x4x4")
