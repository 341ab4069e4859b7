"""The learned bias is exact for any potential, trains itself, and makes the charge move."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.configs import get_experiment
from l2hmc.configs.compose.words import read_overrides
from l2hmc.errors import ConfigError, StorageError
from l2hmc.gauge import read_gauge
from l2hmc.report import read_run
from l2hmc.samplers.bias import checks, moves
from l2hmc.samplers.bias.paired import Paired
from l2hmc.samplers.bias.potential import LEVELS, Potential
from l2hmc.storage.checkpoint import read_checkpoint, write_checkpoint
from support import BIAS, FIXTURES, SU3, assert_same_histories, histories, quick_config

SHIPPED = "load=su3-dbw2-8x8x8x8-beta0.95"
HMC = ["bias.move=hmc", "bias.proposals=1", "bias.step_size=0.1", "bias.smearing=2"]
each_move = pytest.mark.parametrize("move", [[], HMC], ids=["overrelax", "hmc"])


def failures(findings):
    return [finding.name for finding in findings if not finding.passed]


def potential_of(run):
    return read_checkpoint(Path(run, "checkpoint.h5")).arrays["params/potential"]


@pytest.mark.parametrize("move", [[], HMC], ids=["or", "hmc"])
@pytest.mark.slow
def test_the_plain_replica_is_exact_unless_a_swap_or_a_move_is_wrong(make, monkeypatch, move):
    simulation, swap = make(*BIAS, *move, "beta=5").simulation, Paired._swap
    assert checks.check_swaps(simulation, simulation.learned.pairing).passed
    with monkeypatch.context() as patch:
        patch.setattr(Paired, "_swap", staticmethod(lambda r, v, rngs: swap(r, -v, rngs)))
        assert not checks.check_swaps(simulation, simulation.learned.pairing).passed
    if not move:
        monkeypatch.setattr(moves, "accepting", np.ones_like)
        assert not checks.check_swaps(simulation, simulation.learned.pairing).passed


@each_move
def test_the_force_is_right_and_the_move_has_an_inverse(make, move):
    simulation = make(*BIAS, *move, "beta=5").simulation
    findings = list(checks.check_moves(simulation, simulation.learned.pairing))
    assert len(findings) == 3 and not failures(findings)


def test_the_checks_catch_a_wrong_force_and_a_sweep_that_has_no_inverse(make, monkeypatch):
    simulation, slope = make(*BIAS, "beta=5").simulation, Potential.slope
    sweeps = simulation.learned.pairing.sweeps
    sweep = sweeps.shuffled_overrelaxation
    monkeypatch.setattr(Potential, "slope", lambda *arguments: 1.01 * slope(*arguments))
    monkeypatch.setattr(sweeps, "shuffled_overrelaxation", lambda x, rng, _: sweep(x, rng, False))
    assert failures(checks.check_moves(simulation, simulation.learned.pairing)) == [
        "bias: force against finite differences",
        "bias: reversibility of the sweep",
    ]


@pytest.mark.slow
def test_a_shuffled_sweep_keeps_the_action_whatever_the_threads(make):
    found = []
    for threads in (1, 2):
        settings = ["action=dbw2", "dynamics.latvolume=6x4x4x6", "precision=float32"]
        simulation = make(*BIAS, *settings, f"threads={threads}").simulation
        x = simulation.noise.links("hot", 1.0, 1).numpy()
        lumps = simulation.learned.pairing.lumps(simulation.learned.bias.smearing, 1)
        lumps.put(x)
        sweep, rng = simulation.learned.pairing.sweeps, np.random.default_rng(0)
        lumps.levels(sweep.shuffled_overrelaxation(lumps.links, rng, backwards=True))
        before, after = (float(simulation.dynamics.action.value(y)[0]) for y in (x, lumps.taken()))
        assert after == pytest.approx(before, abs=0.02) and abs(lumps.links - x).mean() > 0.1
        found.append(lumps.links)
    np.testing.assert_array_equal(*found)


@pytest.mark.slow
def test_the_shipped_weights_lift_the_lumps_to_the_barrier_and_zeroed_ones_do_not():
    settings = ["experiment=su3_topology", SHIPPED, "steps.nera=0", "seed=1", "threads=1"]
    settings += ["heatbath.thermalise=30", "bias.cycles=1", "steps.therm=5", "flow.time=0"]
    experiment = get_experiment(settings)

    def share_on_the_barrier():
        return (experiment.evaluate(nchains=2, eval_steps=100)["biased_lump"] > 0.05).mean()

    # The shares are about 0.18 and 0.02, and the chain depends on the processor's vector width.
    assert share_on_the_barrier() > 0.08
    learned = experiment.simulation.learned
    learned.bias = learned.bias._replace(potential=Potential(0 * LEVELS))
    assert share_on_the_barrier() < 0.07


@each_move
@pytest.mark.slow
def test_resuming_threads_and_frameworks_change_nothing(make, framework, move):
    settings = [*BIAS, *move, "rng=portable", "annealing_schedule.beta_init=2"]
    make(*settings, "steps.nera=3", "outdir=whole", "save_gauge.every=7").run()
    settings += ["outdir=parts", "save_gauge.every=7"]
    make(*settings, "steps.nera=1", "steps.test=0").run()
    make(*settings, "steps.nera=3", "steps.test=3", f"framework={framework}", "threads=2").run()
    make(*settings, "steps.nera=3").run()
    assert potential_of("whole").min() < 0
    if framework == "pytorch" or not move:
        assert_same_histories("whole", "parts", ("eval", "train"))
    # The frameworks round dH differently, and the sweeps soon amplify that.
    early = (histories(run)["train"].isel(draw=slice(4)) for run in ("whole", "parts"))
    xr.testing.assert_allclose(*early, atol=1e-6)
    history = histories("parts")["eval"]
    np.testing.assert_array_equal(history.attrs["bias"], potential_of("parts"))
    saved = read_gauge("parts/eval/gauge/chain0001-00000007.nersc")
    assert saved.plaqs == pytest.approx(history["plaqs"][1, 7].item())


@pytest.mark.slow
def test_training_stops_once_it_has_converged_and_goes_on_if_asked_for_more(make, capsys):
    settings = [*BIAS, "steps.nera=1", "steps.nepoch=400", "bias.proposals=8", "outdir=run"]
    settings += ["dynamics.latvolume=4x3x4x4", "beta=4.5"]
    steps = make(*settings, "bias.tolerance=2").train().sizes["draw"]
    assert steps < 400 and f"converged after {steps} steps" in capsys.readouterr().out
    assert make(*settings, "bias.tolerance=2", "steps.nera=2").train().sizes["draw"] == steps
    stage = json.loads(Path("run/progress.json").read_text())["stages"]["train"]
    assert stage["step"] == stage["total"] == steps
    make(*BIAS, "outdir=short").train()
    assert "has not converged" in capsys.readouterr().out
    make(*BIAS, "outdir=short", "steps.nera=3", "bias.tolerance=0").train()
    assert "converged" not in capsys.readouterr().out


def test_a_new_beta_finds_its_own_smearing_and_starts_from_loaded_weights(make):
    first = ["outdir=first", "steps.nera=1", "steps.nepoch=1", "bias.proposals=1"]
    loaded = make(*SU3, SHIPPED, *first, "beta=6", "bias.smearing=2")
    shipped = loaded.simulation.learned.bias
    loaded.train()
    bias = loaded.simulation.learned.bias
    assert shipped.potential.values.min() < -3 and len(shipped.smearing.steps) == 4
    assert len(bias.smearing.steps) == 2 and bias.smearing.floor != shipped.smearing.floor
    np.testing.assert_array_equal(
        loaded.simulation.learned.first_potential, shipped.potential.values
    )

    annealed = make(*BIAS, "steps.nepoch=1", "annealing_schedule.beta_init=3", "beta=20")
    counts = []
    learned = annealed.simulation.learned
    start_over = learned.start_over
    learned.start_over = lambda smearing: counts.append(len(smearing.steps)) or start_over(smearing)
    assert list(annealed.train()["beta"]) == [3, 20] and counts[0] > counts[1]


@pytest.mark.slow
def test_a_run_goes_on_with_the_settings_that_it_reported_and_no_others(make):
    settings = [*BIAS, "steps.nera=0", "outdir=run"]
    entry = make(*settings, "bias.proposals=null", "steps.test=1").run()["samplers"]["eval"]
    assert entry["settings"]["proposals"] == 16 and entry["sweeps"] == 21
    trained = make(*BIAS, "bias.smearing=4", "steps.test=1").run()["samplers"]["eval"]
    assert trained["settings"]["sweeps"] == 2 and trained["sweeps"] == 9
    assert make(*settings, "bias.proposals=16", "steps.test=2").evaluate().sizes["draw"] == 2
    with pytest.raises(ConfigError, match=r"cannot resume .* bias.proposals=3"):
        make(*settings, "bias.proposals=3").run()


@pytest.mark.slow
def test_without_a_heat_bath_it_takes_hmc_and_finds_a_step_size(make):
    settings = [*BIAS, "action=dbw2", "beta=0.9", "bias.proposals=1", "hmc.tune_seconds=0.01"]
    entry = make(*settings).run()["samplers"]["eval"]
    assert entry["settings"]["tuned"] == ["step_size"] and 0.5 < entry["acceptance"] < 0.97
    with pytest.raises(ConfigError, match="overrelax needs the heat bath, and"):
        make(*settings, "bias.move=overrelax")


@pytest.mark.slow
@pytest.mark.plots
def test_the_figures_show_the_potential_and_both_replicas(make):
    make(*BIAS, "outdir=run").train()
    make(*BIAS, "outdir=run", "steps.test=30").evaluate()
    with read_run("run") as run:
        assert "swaps" not in run.figures
        upper, lower = run.figure("bias").axes
        np.testing.assert_array_equal(upper.lines[0].get_ydata(), potential_of("run"))
        assert sum(bar.get_height() for bar in lower.patches) == pytest.approx(2)
        assert (
            sum(len(line.get_xdata()) for line in run.figure("charge_traces").axes[0].lines) == 30
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["network=bias"], "needs dynamics.group=SU2 to SU8"),
        ([*BIAS, "bias.smearing=13"], "less than or equal to 12"),
        ([*BIAS, "precision=fp16"], "use float32"),
    ],
)
def test_bad_settings_are_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        quick_config(*overrides)


def test_single_steps_of_a_learned_map_are_refused(make):
    x = np.broadcast_to(np.eye(3), (1, 4, 2, 3, 2, 4, 3, 3))
    with pytest.raises(ConfigError, match="learns no map"):
        make(*BIAS).trainer.eval_step((x, 1.0))


@pytest.mark.slow
def test_a_stored_run_goes_on_and_a_damaged_potential_is_refused(make):
    frozen = FIXTURES / "format-1-bias"
    shutil.copytree(frozen, "run")
    get_experiment([*read_overrides(Path("run/config.yaml")), "outdir=run", "steps.test=6"]).run()
    now, then = histories("run")["eval"], histories(frozen)["eval"]
    xr.testing.assert_identical(now.isel(draw=slice(4)), then)
    np.testing.assert_array_equal(potential_of("run"), potential_of(frozen))

    checkpoint = read_checkpoint(frozen / "checkpoint.h5")
    checkpoint.arrays["params/potential"][3] = np.nan
    write_checkpoint(Path("damaged.h5"), checkpoint)
    with pytest.raises(StorageError, match="params/potential"):
        make(*SU3, "load=damaged.h5")
