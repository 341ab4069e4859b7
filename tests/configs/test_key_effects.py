"""Every key changes what a run does."""

import ast
import logging
import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from l2hmc.configs import get_experiment
from l2hmc.configs.schema.defaults import defaults
from l2hmc.errors import ConfigError
from l2hmc.observables.measurer import Measurer
from l2hmc.runs.sampling import Sampling
from l2hmc.runs.training import TrainingStage
from l2hmc.samplers.chains import Chains
from support import BIAS, DENSE, QUARKS, SHIFT, SMALL, SU3, quick_config

CONVOLVED = (DENSE, "conv=default")
DIFFUSED = ("diffusion.moves=1", "diffusion.fit_steps=0", "dynamics.latvolume=[2,2]")
PLATEAU = ("learning_rate.schedule=plateau", "learning_rate.patience=0", "steps.nepoch=6")
HEATBATH = ("samplers=[heatbath]", "heatbath.overrelax=1", "heatbath.updates=1")
TEMPERING = (
    "samplers=[tempering]",
    "tempering.defect=1",
    "tempering.local=2",
    "tempering.cycles=1",
)
LADDER = (*TEMPERING, "tempering.ladder=[1,0.5,0]")
SMALL_SU3 = (*SU3, "steps.nera=0", "nchains=1")
LOOPS = ("observables=[wilson_loops]", "steps.nera=0")
SMEARED = (*SMALL_SU3, *LOOPS, "wilson_loops.smearing=stout", "steps.test=1")
SHORT_BIAS = (*BIAS, "steps.nera=1", "steps.nepoch=1", "steps.therm=0", "steps.test=1")
SEA = (*QUARKS, "steps.therm=0", "steps.test=1", "nchains=2")
MESONS = ("observables=[mesons]", "mesons.kappa=0.1", "steps.nera=0", "steps.test=2")
FLOW = ("network=flow", "samplers=[eval]", "transformation.step_size=0.5", "steps.nepoch=2")
FLOW += ("transformation.length=0.5", "steps.test=1", "steps.therm=0")
# A changed key, and the settings under which it matters.
CHANGES = {
    "precision=float32": (),
    "seed=2": (),
    "rng=portable": (),
    "start=cold": (),
    "nchains=3": (),
    "steps.nera=3": (),
    "steps.nepoch=2": (),
    "steps.extend_last_era=2": (),
    "steps.therm=3": (),
    "steps.test=5": (),
    "steps.log=2": (),
    "annealing_schedule.beta_init=1.5": (),
    "annealing_schedule.beta_final=3": (),
    "dynamics.latvolume=[4,4]": (),
    "dynamics.nchains=4": (),
    "dynamics.integrator=omf2": (),
    "dynamics.nleapfrog=1": (),
    "dynamics.eps=0.1": (),
    "dynamics.eps_fixed=true": (),
    "dynamics.eps_hmc=0.1": (),
    "dynamics.merge_directions=false": (),
    "dynamics.use_separate_networks=false": (),
    "dynamics.use_split_xnets=false": (DENSE,),
    "dynamics.use_ncp=false": (DENSE,),
    "dynamics.verbose=true": (),
    "hmc.integrator=omf2": (),
    "hmc.nleapfrog=1": (),
    "hmc.jitter=0": (),
    "network.kind=dense": (),
    "network.masks=plaquettes": (DENSE,),
    "transformation.sweeps=2": FLOW,
    "transformation.width=2": FLOW,
    "transformation.length=1": FLOW,
    "transformation.step_size=0.2": FLOW,
    "network.basis_size=3": (),
    "network.units=[5]": (DENSE,),
    "network.activation_fn=tanh": (DENSE,),
    "network.dropout_prob=0.5": (DENSE,),
    "network.use_batch_norm=true": (DENSE,),
    "conv.filters=[2,2]": CONVOLVED,
    "conv.sizes=[2,2]": CONVOLVED,
    "conv.pool=[1,2]": CONVOLVED,
    **{f"net_weights.{side}.{head}=0.5": (DENSE,) for side in "xv" for head in "stq"},
    "loss.charge=sin": (),
    "loss.charge_weight=0.1": (),
    "loss.plaq_weight=1": (),
    "loss.aim_weight=1": (SHIFT,),
    "network.patch=3": (),
    "network.sweeps=2": (SHIFT,),
    "net_weights.x.t=0.3": (SHIFT,),
    "winding=2": (),
    "diffusion.moves=2": DIFFUSED,
    "diffusion.nsteps=3": DIFFUSED,
    "diffusion.fit_steps=20": DIFFUSED,
    "loss.rmse_weight=1": (),
    "loss.aux_weight=1": (),
    "loss.dh_weight=2": (),
    "loss.use_mixed_loss=true": (),
    "loss.use_log_loss=false": (),
    "learning_rate.lr_init=0.1": (),
    "learning_rate.warmup=6": (),
    "learning_rate.schedule=linear": (),
    "learning_rate.clip_norm=0.01": (),
    "learning_rate.lr_final=0.004": (),
    "optimizer.name=sgd": (),
    "optimizer.weight_decay=5": (),
    "optimizer.momentum=0.9": ("optimizer.name=sgd",),
    "optimizer.groups=[{match:log_*,lr_scale:0.1}]": (),
    "optimizer.reference_batch=2": (),
    "gradient_accumulation_steps=2": (),
    "annealing_schedule.betas=[1,1.2,2]": ("steps.nera=3",),
    "annealing_schedule.dynamic=true": ("steps.nera=5",),
    "annealing_schedule.patience=0": ("steps.nera=12", "annealing_schedule.dynamic=true"),
    "steps.window=3": PLATEAU,
    "learning_rate.monitor=acc": PLATEAU,
    "learning_rate.mode=max": PLATEAU,
    "learning_rate.patience=2": PLATEAU,
    "learning_rate.cooldown=2": PLATEAU,
    "learning_rate.factor=0.1": PLATEAU,
    "learning_rate.min_delta=100": (*PLATEAU, "learning_rate.mode=max"),
    "learning_rate.min_lr=0.007": PLATEAU,
    "optimizer.collapse_acceptance=0.9": ("learning_rate.lr_init=0.5", "dynamics.eps=0.1"),
    "compare_winding=true": (),
    "samplers=[winding]": (),
    "beta=3": (),
    "heatbath.overrelax=2": HEATBATH,
    "heatbath.updates=2": HEATBATH,
    "heatbath.thermalise=2": ("start=hot",),
    "tempering.ladder=[1,0.4,0]": LADDER,
    "tempering.defect=2": LADDER,
    "tempering.local=3": LADDER,
    "tempering.cycles=2": LADDER,
    "tempering.replicas=4": (*TEMPERING, "tempering.replicas=2", "tempering.tune_seconds=0.01"),
    "bias.move=hmc": (*SHORT_BIAS, "steps.test=0"),
    "bias.step_size=0.1": (*SHORT_BIAS, "bias.move=hmc", "bias.step_size=0.2"),
    "bias.smearing=1": SHORT_BIAS,
    "bias.proposals=3": SHORT_BIAS,
    "bias.cycles=2": SHORT_BIAS,
    "bias.sweeps=7": SHORT_BIAS,
    "bias.local=5": (*SHORT_BIAS, "bias.move=local", "bias.local=2"),
    "c1=-0.1": SMALL_SU3,
    "action_terms=[{path:x y -x -y,coefficient:0.1}]": SMALL_SU3,
    "flow.time=0.2": SMALL_SU3,
    "flow.step=0.05": SMALL_SU3,
    "flow.every=2": SMALL_SU3,
    "wilson_loops.max_r=1": LOOPS,
    "wilson_loops.max_t=1": LOOPS,
    "wilson_loops.smearing=ape": SMEARED,
    "wilson_loops.steps=2": SMEARED,
    "wilson_loops.weight=0.15": SMEARED,
    "wilson_loops.off_axis=false": (*SMEARED, "wilson_loops.max_r=2", "dynamics.latvolume=3x3x3x3"),
    "glueballs.steps=[1]": (*SMALL_SU3, "observables=[glueballs]", "steps.test=1"),
    "dynamics.boundary=open": (),
    "quarks.kappa=0.1": SEA,
    "quarks.mass=1": SEA,
    "quarks.flavours=4": SEA,
    "quarks.csw=1": SEA,
    "quarks.boundary=periodic": SEA,
    "quarks.max_iterations=2": SEA,
    "hmc.masses=[0.5]": SEA,
    "hmc.inner_steps=[1,1]": SEA,
    "hmc.solver=cg": SEA,
    "hmc.twist=0.1": SEA,
    "hmc.tolerance=1e-3": SEA,
    "hmc.action_tolerance=1e-7": SEA,
    "mesons.kappa=0.11": MESONS,
    "mesons.csw=1": MESONS,
    "mesons.sources=1": MESONS,
    "mesons.every=2": MESONS,
}
# The other keys, by the test that shows their effect.
TESTED_ELSEWHERE = {
    "test_keys_of_the_display": "name print_config width steps.print",
    "test_debug_mode_and_ignore_warnings": "debug_mode ignore_warnings",
    "test_threads_and_device": "threads device framework",
    "test_tune_seconds_is_the_budget_of_the_tuner": "hmc.tune_seconds",
    "test_tune_seconds_is_the_budget_of_the_tempering_tuner": "tempering.tune_seconds",
    "test_training_stops_once_it_has_converged_and_goes_on_if_asked_for_more": "bias.tolerance",
    "test_a_config_of_a_later_format_is_refused": "format",
    "test_checkpoint_seconds_sets_how_often_a_run_saves": "checkpoint_seconds",
    "test_plateau_waits_cools_down_and_stops_at_its_floor": "learning_rate.verbose",
    "test_the_group_sets_its_defaults_and_refuses_what_it_lacks": "dynamics.group",
    "test_draws_adapt_unless_their_number_is_given": "steps.adaptive",
    "test_kernels_chooses_the_engine": "kernels",
    "test_compiled_runs_equal_eager_ones_and_compile_once": "compile",
    "test_profile_writes_a_trace_and_changes_no_number": "profile",
    "test_stages_pass_on_their_weights_and_resume": "stages",
    "test_the_documented_extensions_take_effect": "callbacks network.custom loss.terms",
    "test_samplers_and_observables_of_a_user_are_measured_and_resumed": "observables",
    "test_a_users_transformation_is_trained_and_needs_its_block_again": "transformation.custom",
    "test_a_users_coordinate_is_calibrated_stored_and_resumed": "bias.coordinate",
    "test_load_brings_the_weights_and_their_architecture": "load outdir",
    "test_restore_false_runs_in_a_new_folder_and_save_false_keeps_no_checkpoint": "save restore",
    "test_saved_configurations_match_the_history_and_survive_a_crash": (
        "save_gauge.every save_gauge.format"
    ),
    "test_a_split_run_is_the_unsplit_one": "split",
    "test_two_ranks_do_the_work_of_one": "backend compression ds_config_path",
    "test_deepspeed_settings_come_from_ours": "ranks",
    "test_ranks_of_srun_meet_at_a_port_and_stop_together_on_one_signal": "port",
    "test_all_three_get_everything_and_go_on_after_a_resume": (
        "use_wandb init_aim aim_repo use_tb wandb.setup.group wandb.setup.entity"
        " wandb.setup.project"
        " wandb.setup.tags wandb.setup.mode wandb.setup.save_code wandb.setup.sync_tensorboard"
    ),
    "test_a_rank_that_is_left_alone_gives_up_and_says_why": "rank_timeout",
    "test_code_that_a_folder_from_elsewhere_names_is_not_imported": "trust",
    "test_figures_false_draws_nothing": "figures",
    "test_a_start_file_that_has_changed_is_refused": "start_sha256",
    "test_wandb_records_the_values_of_its_own_config": "wandb.setup.config",
    "test_a_damaged_history_stops_the_run_and_can_be_measured_again": "remeasure",
    "test_keep_and_skip_choose_the_columns": "keep skip",
    "test_an_idle_key_is_named": "default_mode",
    "test_deepspeed_takes_its_blocks_from_a_script": "ds_config",
    "test_a_chosen_id_names_the_run": "wandb.setup.id wandb.setup.settings",
    "test_resume_reaches_wandb": "wandb.setup.resume",
    "test_trackers_that_fail_stall_or_are_missing_cost_a_warning": "tracker_timeout",
    "test_trackers_are_off_by_default_and_contradictions_are_refused": "init_wandb",
}


def fingerprint(context, *changes):
    """The rows of every stage, stepped without a run folder."""
    experiment = get_experiment(quick_config(*changes, file=[*SMALL, *context]))
    simulation, config, rows = experiment.simulation, experiment.config, []
    for name in ["train"] * config.trains + config.measured():
        if name == "train":
            stage = TrainingStage(simulation)
        else:
            stage = Sampling(experiment.samplers, name, config, {})
        chains = Chains.at(stage.start(), simulation.measurer)
        for index in range(stage.total):
            chains, row = stage.step(chains, index)
            rows.append(row and {key: np.asarray(a).tobytes() for key, a in row.items()})
    return rows


baseline = cache(fingerprint)


def test_every_key_is_covered():
    listed = {key for keys in TESTED_ELSEWHERE.values() for key in keys.split()}
    assert {change.split("=")[0] for change in CHANGES} | listed == set(defaults())


def test_the_tests_named_above_exist_and_set_their_keys():
    """A test may set a key itself, or through a constant of its module."""
    sources = {}
    for path in Path(__file__).parents[1].rglob("test_*.py"):
        module = ast.parse(path.read_text()).body
        constants = [node for node in module if isinstance(node, ast.Assign | ast.AugAssign)]
        shared = "" if path == Path(__file__) else " ".join(map(ast.unparse, constants))
        for node in module:
            if isinstance(node, ast.FunctionDef):
                sources[node.name] = shared + " ".join(
                    map(ast.unparse, node.body + node.decorator_list)
                )
    for test, keys in TESTED_ELSEWHERE.items():
        for key in keys.split():
            assert re.search(rf"\b{key.rpartition('.')[2]}(=|')", sources[test]), (
                test,
                key,
            )


def test_the_fingerprint_is_repeatable():
    assert fingerprint(()) == baseline(())


@pytest.mark.parametrize("change", CHANGES)
def test_key_changes_the_histories(change):
    assert fingerprint(CHANGES[change], change) != baseline(CHANGES[change])


# Runs in which different keys are idle.
CONTEXTS = [
    ("steps.test=2",),
    ("steps.test=0", DENSE),
    ("steps.test=2", "steps.nera=0"),
    ("steps.test=2", "steps.nera=1", "samplers=[eval]", SHIFT),
    ("steps.test=2", *HEATBATH),
    ("steps.test=2", "steps.nera=0", "load=u1-16x16-beta6", "samplers=[eval]"),
    (*SU3, "steps.test=2", "steps.nera=1", "dynamics.nchains=1", "nchains=1", "steps.therm=0"),
    (*SHORT_BIAS, "steps.nepoch=2", "steps.test=2", "start=hot"),
    (*SEA, "observables=[mesons]", "steps.test=2"),
    FLOW,
]
# These act only once the training stalls or collapses, or the tuner runs.
REACTING = ("optimizer.collapse_acceptance", "steps.window", "annealing_schedule.dynamic")
# A value for each key that leaves the rows alone. `TESTED_ELSEWHERE` shows what it does.
OTHER_CHANGES = """
name=n print_config=true width=50 steps.print=2 debug_mode=true ignore_warnings=true threads=2
device=cpu framework=pt hmc.tune_seconds=1 tempering.tune_seconds=1 bias.tolerance=1 format=3
checkpoint_seconds=1 learning_rate.verbose=true dynamics.group=U1 kernels=true compile=false
profile=true stages=[] callbacks=[] network.custom=null loss.terms=[] observables=[] load=null
outdir=o save=false restore=false save_gauge.every=2 save_gauge.format=h5 backend=null
compression=fp16 ds_config_path=d ds_config={a:1} ranks=null port=1 use_wandb=true init_aim=true
aim_repo=r use_tb=true wandb.setup.group=g wandb.setup.entity=e wandb.setup.project=p
wandb.setup.tags=[t] wandb.setup.mode=offline wandb.setup.save_code=true wandb.setup.id=i
wandb.setup.sync_tensorboard=true wandb.setup.resume=must wandb.setup.settings={console:wrap}
split=1 rank_timeout=9 remeasure=true trust=true figures=false start_sha256=ab
wandb.setup.config={a:1}
tracker_timeout=1 init_wandb=false keep=[acc] skip=[acc] default_mode=true steps.adaptive=false
transformation.custom=null bias.coordinate=null
""".split()  # noqa: SIM905


def assert_has_an_effect_or_is_named(warned, context, change):
    key, file = change.partition("=")[0], [*SMALL, *context]
    try:
        config = quick_config(change, file=file)
        named = re.search(rf"(^|, ){re.escape(key)}=.* no effect", warned(config=config), re.M)
    except ConfigError:
        return
    if change in OTHER_CHANGES:
        kept = get_experiment(config).config
        assert named or key == "outdir" or kept[key] == config[key]
    elif config != quick_config(file=file) and key not in REACTING:
        assert (fingerprint(context, change) == baseline(context)) == bool(named)


def test_there_is_a_change_of_every_key():
    assert {change.partition("=")[0] for change in [*CHANGES, *OTHER_CHANGES]} == set(defaults())


@settings(max_examples=30)
@given(st.sampled_from(CONTEXTS[:6]), st.sampled_from([*CHANGES, *OTHER_CHANGES]))
@pytest.mark.slow
def test_a_given_key_changes_the_run_or_is_warned_of_or_refused(warned, context, change):
    assert_has_an_effect_or_is_named(warned, context, change)


@pytest.mark.slow
@pytest.mark.parametrize("context", CONTEXTS, ids=" ".join)
def test_that_holds_for_every_key(warned, context):
    failed = []
    for change in [*CHANGES, *OTHER_CHANGES]:
        try:
            assert_has_an_effect_or_is_named(warned, context, change)
        except AssertionError:
            failed.append(change)
    assert not failed, " ".join(failed)


@pytest.mark.plots
@pytest.mark.slow
def test_keys_of_the_display(make, capsys):
    make("steps.nera=0").run()
    plain = capsys.readouterr().out
    make("steps.nera=0", "print_config=true", "width=40", "steps.print=3", "name=[b]$x_$").run()
    changed = capsys.readouterr().out
    for text in ("latvolume:", "hmc 3/10", "[b]$x_$: U1"):
        assert text in changed and text not in plain
    assert "─" * 41 in plain and "─" * 41 not in changed


def test_a_step_without_a_row_shows_the_latest_one(make, capsys):
    make("steps.log=2", "steps.print=4").train()
    assert "train 4/6 beta=1 loss=" in capsys.readouterr().out


@pytest.mark.parametrize("on", [True, False])
def test_debug_mode_and_ignore_warnings(make, monkeypatch, capsys, on):
    measure = Measurer.measure

    def noisy(*arguments):
        warnings.warn("from a library", stacklevel=1)
        logging.getLogger("l2hmc.test").debug("a detail")
        return measure(*arguments)

    monkeypatch.setattr(Measurer, "measure", noisy)
    with warnings.catch_warnings(record=True, action="always") as caught:
        make(f"ignore_warnings={on}", f"debug_mode={on}").evaluate(eval_steps=1)
    assert any("from a library" in str(warning.message) for warning in caught) != on
    assert ("a detail" in capsys.readouterr().out) == on


def test_threads_and_device(make, framework):
    for count in (2, 1):
        assert make(f"threads={count}").simulation.lattice.threads == count
        make(f"threads={count}", DENSE)
        assert torch.get_num_threads() == count
    x = np.zeros((1, 2, 4, 6))
    assert make(f"framework={framework}", "device=CPU").propose(x, x, 1)[0].shape == x.shape
    with pytest.raises(ConfigError, match="device=cuda:99"):
        make(f"framework={framework}", "device=cuda:99")


def test_a_config_of_a_later_format_is_refused(make):
    with pytest.raises(ConfigError, match="format=4"):
        make("format=4")


def test_checkpoint_seconds_sets_how_often_a_run_saves(make, monkeypatch):
    saves = []
    monkeypatch.setattr("l2hmc.runs.progress.write_checkpoint", lambda *_: saves.append(seconds))
    for seconds in (0, 1000):
        make(f"checkpoint_seconds={seconds}", "steps.nera=0", "steps.test=2").run()
    assert (saves.count(0), saves.count(1000)) == (6, 3)


def test_tune_seconds_is_the_budget_of_the_tuner(make, monkeypatch):
    from l2hmc.samplers.hmc import sampler

    budgets, tune = [], sampler.tune
    monkeypatch.setattr(sampler, "tune", lambda *a, **k: budgets.append(a[3]) or tune(*a, **k))
    make("hmc.nleapfrog=null", "hmc.tune_seconds=0.01").evaluate("hmc", eval_steps=1)
    assert budgets == [0.01]
