"""The keys that have no effect on a run, and the warnings for those that a user gave."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.defaults import defaults
from l2hmc.configs.schema.keys import among, show
from l2hmc.configs.schema.validate import ADAPTIVE, BETAS, FIRST_BETA, ignores_quarks

# Keys, whether they have an effect here, and else the reason. The first reason of a key is given.
Condition = tuple[Iterable[str], object, str]


def _within(group: str, names: str) -> tuple[str, ...]:
    return tuple(f"{group}.{name}" for name in names.split())


HMC_KEYS = ("hmc.integrator", "hmc.nleapfrog", "dynamics.eps_hmc")
_HMC_WITH_QUARKS = _within("hmc", "masses inner_steps solver tolerance action_tolerance twist")
_OF_GRADIENT_DESCENT = (
    *("loss", "learning_rate", "optimizer", "compression", "ds_config", "ds_config_path"),
    *("steps.window", "dynamics.eps_fixed", "annealing_schedule.dynamic"),
    "annealing_schedule.patience",
)
_OF_TRAINING = (
    *_OF_GRADIENT_DESCENT,
    *_within("steps", "nepoch extend_last_era log"),
    *("gradient_accumulation_steps", "network.dropout_prob", "bias.smearing", "bias.tolerance"),
)
_OF_A_LEAPFROG = (
    *("net_weights", "conv"),
    *_within("dynamics", "integrator nleapfrog eps merge_directions use_separate_networks"),
    *_within("dynamics", "use_split_xnets use_ncp verbose"),
)
# What only the learned sampler uses, in its training or in its draws.
LEARNED_KEYS = (*_OF_TRAINING, *_OF_A_LEAPFROG, "network", "bias", "transformation")
_OF_A_MEASUREMENT = (
    *("steps.therm", "nchains", "samplers", "save_gauge", "compare_winding", "winding"),
    *("diffusion", "hmc.tune_seconds", "bias.cycles", ADAPTIVE),
    *_within("transformation", "length step_size"),
)
_DENSE_ONLY = ("conv", *_within("network", "units activation_fn dropout_prob use_batch_norm"))
_LAYERS_ONLY = (
    *("network.masks", *_within("dynamics", "use_ncp use_split_xnets")),
    *_within("net_weights", "x.s x.q v.s v.q"),
)
_PLATEAU_ONLY = _within(
    "learning_rate", "monitor mode patience cooldown factor min_delta min_lr verbose"
)


def idle_keys(config: Config, backend: str | None = None) -> dict[str, str]:
    """Each key that `run` does not use, with the reason. `backend` is the engine at work."""
    measured = config.measured()
    if any(isinstance(entry, dict) for entry in config.samplers or ()) and measured:
        measured += ["eval", "hmc", "heatbath", "tempering"]  # a user's sampler may build on them
    conditions = [
        *_of_the_group(config),
        *_of_the_quarks(config),
        *_of_the_stages(config, measured),
        *_of_the_learned_sampler(config),
        *_of_the_training(config),
        *_of_the_samplers(config, measured),
        *_of_the_machinery(config, backend),
    ]
    unmet = [(keys, reason) for keys, active, reason in reversed(conditions) if not active]
    return {key: reason for key in defaults() for keys, reason in unmet if among(key, keys)}


def idle_warnings(values: Mapping[str, Any], reasons: Mapping[str, str]) -> Iterator[str]:
    """A line for each reason, with the `values` that it applies to."""
    settings = defaultdict(list)
    for key, value in values.items():
        if key in reasons:
            settings[reasons[key]].append(f"{key}={show(value)}")
    for reason, words in settings.items():
        yield f"{', '.join(words)} {'have' if words[1:] else 'has'} no effect{reason}"


def _of_the_group(config: Config) -> Iterator[Condition]:
    abelian, mend = config.group.abelian, f" on dynamics.group={config.dynamics.group}"
    smearing = _within("wilson_loops", "smearing steps weight off_axis")
    yield ("flow", *smearing), not abelian, mend
    of_u1 = ("dynamics.use_ncp", "net_weights.x.s", "compare_winding", "diffusion")
    yield (*of_u1, "network.sweeps"), abelian, mend
    yield (ADAPTIVE,), abelian or not config.steps.adaptive, mend
    yield ("network.sweeps",), not config.action_terms, " with action_terms"
    compiles = config.framework != "pytorch" or not config.compile
    yield ("compile",), compiles or abelian, mend + " in PyTorch"
    as_arrays = config.network.tied_to_volume or config.diffusion.moves or not config.kernels
    yield ("compile",), compiles or as_arrays, " in PyTorch, because the kernels do the work"


def _of_the_quarks(config: Config) -> Iterator[Condition]:
    dynamical, mesons = config.quarks.flavours, config.valence_kappas
    yield _HMC_WITH_QUARKS, dynamical, " without dynamical quarks"
    yield ("mesons",), mesons, " without mesons in observables"
    unused = " without dynamical quarks, or mesons that use it"
    yield ("quarks.boundary", "quarks.max_iterations"), dynamical or mesons, unused
    yield ("quarks.boundary",), not config.is_open, " with dynamics.boundary=open"
    yield ("quarks.kappa", "quarks.mass"), dynamical or (mesons and not config.mesons.kappa), unused
    yield ("quarks.csw",), dynamical or (mesons and config.mesons.csw is None), unused


def _of_the_stages(config: Config, measured: list[str]) -> Iterator[Condition]:
    trains, annealing, chains = config.trains, config.annealing_schedule, config.dynamics.nchains
    untrained = f" with {'no eval in samplers' if config.steps.nera else 'steps.nera=0'}"
    untrained += ", which trains nothing"
    yield (
        ("steps.nera",),
        config.can_learn or not config.steps.nera,
        f": {ignores_quarks(config, 'eval')}",
    )
    yield ("steps.nera",), trains or not config.steps.nera, ", because samplers has no eval"
    yield _OF_TRAINING, trains, untrained
    at_beta = f"{untrained}. The run measures at beta={config.beta:g}"
    yield (FIRST_BETA,), trains or annealing.beta_init == config.beta, at_beta
    yield (BETAS,), trains or not annealing.betas, at_beta
    on_chains = f"{untrained}. The run measures nchains={config.nchains} chains"
    yield ("dynamics.nchains",), trains or config.nchains in (None, chains), on_chains
    yield _OF_A_MEASUREMENT, measured, " with steps.test=0, which measures nothing"
    learns = trains or "eval" in measured
    hmc_keys = ". The keys of HMC are hmc.nleapfrog and dynamics.eps_hmc"
    unlearned = " in a run without the learned sampler"
    yield (
        ("dynamics.nleapfrog", "dynamics.eps"),
        learns or "hmc" not in measured,
        unlearned + hmc_keys,
    )
    yield (*LEARNED_KEYS, *["load"] * bool(config.load)), learns, unlearned
    yield ("precision",), learns or not config.half, unlearned + ", whose fields stay in float32"


def _of_the_learned_sampler(config: Config) -> Iterator[Condition]:
    kind = config.network.kind
    dense = f" on network={kind}: leave it out, or set network=dense"
    of_a_leapfrog = (*_OF_A_LEAPFROG, "loss", "optimizer.collapse_acceptance", "dynamics.eps_fixed")
    yield of_a_leapfrog, config.network.is_leapfrog, f" on network={kind}"
    yield _OF_GRADIENT_DESCENT, config.network.has_optimizer, f" on network={kind}"
    yield ("transformation",), kind == "flow", " without network=flow"
    built_in = _within("transformation", "sweeps width")
    yield built_in, not config.transformation.custom, " on transformation.custom"
    yield ("bias",), kind == "bias", " without network=bias"
    yield _DENSE_ONLY, kind == "dense", dense
    yield _LAYERS_ONLY, kind in ("dense", "custom"), dense
    scaling = ("dynamics.use_ncp", "net_weights.x.s")
    yield scaling, config.masks == "random", " with network.masks=plaquettes"
    equivariant = ("network.basis_size", "network.patch", "dynamics.integrator")
    yield equivariant, kind == "equivariant", f" on network={kind}: set network=equivariant"
    of_the_shift = ("loss.aim_weight", "network.sweeps")
    yield of_the_shift, config.patch, " without a learned shift: set network.patch"
    yield ("net_weights.x.t",), config.patch or kind != "equivariant", " without network.patch"
    yield ("dynamics.eps",), not config.load, " with load, whose weights hold the step sizes"
    overrelaxes = config.bias.move != "hmc" and not config.kappa
    yield ("bias.sweeps", "bias.local"), overrelaxes, " on a bias that moves by HMC"
    may_be_local = config.prefers_local_bias or (config.load and not config.bias.move)
    yield ("bias.local",), may_be_local, " without bias.move=local"
    yield ("bias.step_size",), not config.kappa, " with quarks, whose step is dynamics.eps_hmc"
    yield ("bias.step_size",), _bias_may_integrate(config), " without bias.move=hmc"


def _bias_may_integrate(config: Config) -> bool:
    """Whether the biased move is HMC, or could be because the heat bath may refuse the action."""
    return config.bias.move == "hmc" or bool(not config.bias.move and config.action_terms)


def _of_the_training(config: Config) -> Iterator[Condition]:
    schedule, annealing = config.learning_rate.schedule, config.annealing_schedule
    anneals = config.steps.nera > 1 or annealing.beta_init == config.beta
    yield (FIRST_BETA,), anneals, f" with one era, which trains at beta={config.beta:g}"
    yield _PLATEAU_ONLY, schedule == "plateau", " without learning_rate.schedule=plateau"
    decays = schedule not in ("constant", "plateau")
    yield ("learning_rate.lr_final",), decays, f" with learning_rate.schedule={schedule}"
    yield ("optimizer.momentum",), config.optimizer.name == "sgd", " without optimizer.name=sgd"
    dynamic = " without annealing_schedule.dynamic=true"
    yield ("annealing_schedule.patience",), annealing.dynamic, dynamic
    watches = schedule == "plateau" or (
        config.optimizer.collapse_acceptance and config.network.is_leapfrog
    )
    yield ("steps.window",), watches, " without a plateau schedule or optimizer.collapse_acceptance"
    uses_charge = config.loss.charge_weight or config.aims
    yield ("loss.charge",), uses_charge, " with loss.charge_weight=0"


def _of_the_samplers(config: Config, measured: list[str]) -> Iterator[Condition]:
    hmc, biased = {"hmc", "winding"} & set(measured), config.network.kind == "bias"
    learns = config.trains or "eval" in measured
    if config.kappa and ("tempering" in measured or (biased and learns)):
        hmc.add("hmc")  # with quarks they are built on it
    flows = learns and config.network.kind == "flow"
    yield HMC_KEYS, hmc, " without hmc in samplers"
    yield _HMC_WITH_QUARKS, hmc or (flows and "eval" in measured), " without hmc in samplers"
    sweeps = ("heatbath.overrelax", "heatbath.updates")
    yield sweeps, "heatbath" in measured, " without heatbath in samplers"
    yield ("tempering",), "tempering" in measured, " without tempering in samplers"
    far = config.start in ("hot", "cold")
    yield ("start_sha256",), config.starts_from_a_file, " without a gauge file as the start"
    yield ("heatbath.thermalise",), far, f" with start={config.start}: use hot or cold"
    settles = far and not config.heatbath.thermalise and not biased
    jitters = (
        hmc
        or settles
        or flows
        or config.kappa
        or config.diffusion.moves
        or (biased and _bias_may_integrate(config))
    )
    yield ("hmc.jitter",), jitters, " without hmc in samplers"
    leaps = learns and not biased
    has_momenta = jitters or leaps
    yield ("rng",), has_momenta or config.rng == "native", ": sweeps have their own streams"
    tuned = (
        (hmc and None in map(config.get, HMC_KEYS))
        or ((hmc or flows) and config.kappa and None in map(config.get, _HMC_WITH_QUARKS))
        or ("heatbath" in measured and None in map(config.get, sweeps))
        or ("winding" in measured and not config.winding)
        or (biased and learns and not config.kappa)
    )
    yield ("hmc.tune_seconds",), tuned, ", because no setting is left to tune"
    trajectories = {"hmc", "winding"} & set(measured) or ("eval" in measured and not biased)
    yield ("winding", "diffusion"), trajectories, " without hmc or eval in samplers"
    yield (
        ("diffusion.nsteps", "diffusion.fit_steps"),
        config.diffusion.moves,
        " without diffusion.moves",
    )
    compares = not (config.samplers or config.winding or config.is_open) and "eval" in measured
    mend = ": it needs a learned sampler, periodic boundaries, winding=0 and samplers=null"
    yield ("compare_winding",), compares or not config.compare_winding, mend
    loops = "wilson_loops" in config.observables
    yield ("wilson_loops",), loops, " without wilson_loops in observables"
    yield ("glueballs",), "glueballs" in config.observables, " without glueballs in observables"
    of_smearing = _within("wilson_loops", "steps weight")
    yield of_smearing, config.wilson_loops.smearing, " without wilson_loops.smearing"
    yield ("flow.step",), config.flow.time, " with flow.time=0"
    yield ("save_gauge.format",), config.save_gauge.every, " without save_gauge.every"


def _of_the_machinery(config: Config, backend: str | None) -> Iterator[Condition]:
    yield ("port",), backend in ("DDP", "deepspeed"), " without backend=DDP or deepspeed"
    yield ("rank_timeout",), bool(backend), " on one process"
    sends = backend or config.compression == "none"
    yield ("compression",), sends, " on one process without a backend"
    yield ("ds_config", "ds_config_path"), backend == "deepspeed", " without backend=deepspeed"
    yield ("default_mode",), False, ": the preset mode= chooses the mode"
    yield ("wandb",), config.use_wandb, " without use_wandb=true"
    syncs = config.use_tb or not config.wandb.setup.sync_tensorboard
    yield ("wandb.setup.sync_tensorboard",), syncs, " without use_tb=true"
    settings = set(config.wandb.setup.settings or ())
    own_process = ", because wandb runs in a process of its own"
    yield ("wandb.setup.settings",), settings != {"start_method"}, own_process
    yield ("aim_repo",), config.init_aim, " without init_aim=true"
    tracks = config.use_wandb or config.init_aim or config.use_tb
    yield ("tracker_timeout",), tracks, " without a tracker"
