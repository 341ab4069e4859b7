"""The samplers that a run can measure. A new built-in one is an entry in `BUILT_IN`."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from l2hmc.configs.keys import show
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.errors import ConfigError
from l2hmc.runs.costs import usual_costs
from l2hmc.runs.memory import most_replicas
from l2hmc.runs.simulation import Simulation
from l2hmc.runs.user_samplers import UserSampler
from l2hmc.samplers import Context, Sampler, Transition
from l2hmc.samplers.bias.advice import advise
from l2hmc.samplers.bias.sampler import BiasSampler
from l2hmc.samplers.heatbath.sampler import HeatBathSampler
from l2hmc.samplers.hmc.sampler import HmcSampler
from l2hmc.samplers.learned.sampler import LearnedSampler
from l2hmc.samplers.pilot import Tuning
from l2hmc.samplers.tempering.boundary import BoundaryTempering
from l2hmc.samplers.tempering.sampler import TemperingSampler
from l2hmc.training.bias.weights import LearnedBias


class Entry(NamedTuple):
    label: str  # in tables and plots
    build: Callable[[Simulation], Sampler]
    groups: tuple[str, ...] = ("U1", "SU3")
    by_the_clock: tuple[str, ...] = ()  # the keys whose tuning depends on it, so a run records them


def given_hmc_settings(config: Config) -> dict[str, Any]:
    """The fields of `HmcSettings`, with None for those that are left to the tuner."""
    hmc = config.hmc
    return {
        "integrator": hmc.integrator,
        "eps": config.dynamics.eps_hmc,
        "nleapfrog": hmc.nleapfrog,
    }


def _tuning(run: Simulation) -> Tuning:
    seconds, flow = run.config.hmc.tune_seconds, run.config.flow
    time = 0.0 if flow.time == "scales" else flow.time  # only U(1) leaves it open
    return Tuning(
        seconds, run.starts, run.measurer, flow.every, time, run.noise.at("tune"), run.ranks
    )


def _learned(run: Simulation) -> Sampler:
    if not isinstance(learned := run.learned, LearnedBias):
        return LearnedSampler(learned, run.learned_moves, run.moves)
    given = run.config.bias.model_dump(include={"proposals", "cycles", "step_size"})
    return BiasSampler(run.pairing, learned, given, _tuning(run))


def _hmc(run: Simulation, hopping: bool = False) -> Sampler:
    config, costs = run.config, usual_costs(run.config, bool(run.theory.on_host))
    hops = (run.hops(1), config.winding or None) if hopping or config.winding else (None, 0)
    given = given_hmc_settings(config)
    return HmcSampler(run.dynamics, run.moves, given, _tuning(run), costs, *hops)


def given_sweeps(config: Config) -> dict[str, Any]:
    return {"overrelax": config.heatbath.overrelax, "updates": config.heatbath.updates}


def _heat_bath(run: Simulation) -> Sampler:
    return HeatBathSampler(run.heat_bath, given_sweeps(run.config), _tuning(run))


def given_tempering(config: Config) -> dict[str, Any]:
    given = config.tempering.model_dump(mode="json", exclude={"tune_seconds"})
    return given | ({"replicas": len(given["ladder"])} if given["ladder"] else {})


def _tempering(run: Simulation) -> Sampler:
    config, boundary = run.config, BoundaryTempering(run.lattice, run.action)
    tuning = _tuning(run)._replace(seconds=config.tempering.tune_seconds)
    most = most_replicas(config, run.ranks.launch.local_size)
    return TemperingSampler(boundary, given_tempering(config), tuning, most)


_TEMPERING_KEYS = tuple(
    f"tempering.{name}" for name in ("replicas", "defect", "ladder", "local", "cycles")
)
BUILT_IN = {
    "eval": Entry("learned", _learned, by_the_clock=("bias.cycles",)),
    "hmc": Entry("HMC", _hmc),
    "winding": Entry("HMC + winding", partial(_hmc, hopping=True), groups=("U1",)),
    "heatbath": Entry(
        "heat bath", _heat_bath, by_the_clock=("heatbath.overrelax", "heatbath.updates")
    ),
    "tempering": Entry("tempering", _tempering, by_the_clock=_TEMPERING_KEYS),
}

TUNED_KEYS = [key for entry in BUILT_IN.values() for key in entry.by_the_clock]


def _built_in_names(config: Config) -> list[str]:
    return [name for name, entry in BUILT_IN.items() if config.dynamics.group in entry.groups]


def check_names(config: Config) -> None:
    """Refuses a built-in sampler that the group lacks, and a user's that takes a built-in name."""
    taken = {text.lower() for name, entry in BUILT_IN.items() for text in (name, entry.label)}
    for entry in config.samplers or ():
        if isinstance(entry, str) and entry not in _built_in_names(config):
            raise ConfigError(
                f"samplers: {config.dynamics.group} has no sampler {show(entry)}. Use "
                f"{', '.join(_built_in_names(config))}, or a block with a name and a _target_"
            )
        if isinstance(entry, dict) and entry["name"].lower() in taken:
            raise ConfigError(f"samplers: {entry['name']} is built in: give yours another name")


class Samplers:
    """The samplers of one run by name: the built-in ones of its group, and the user's own."""

    def __init__(self, simulation: Simulation, build_networks: bool = True) -> None:
        self.simulation, config = simulation, simulation.config
        blocks = [entry for entry in config.samplers or () if isinstance(entry, dict)]
        self._own = {block["name"]: UserSampler(block, simulation) for block in blocks}
        self.names = [*_built_in_names(config), *self._own]
        for name in set(config.measured()) - {*self._own, *["eval"] * (not build_networks)}:
            BUILT_IN[name].build(simulation)  # refuses at once what it cannot sample

    def with_hmc_settings(self, changes: dict[str, Any]) -> "Samplers":
        """The same samplers, with these keys of HMC in place of the run's."""
        changed = copy(self)
        changed.simulation = copy(self.simulation)
        changed.simulation.config = replace(self.simulation.config, changes)
        return changed

    def advise(self, check_signals: Callable[[], None]) -> None:
        """Warns a run of the bias where the heat bath is the better choice."""
        run, config = self.simulation, self.simulation.config
        if config.network.kind == "bias" and (heat_bath := run.pairing.heat_bath):
            chains, theory = max(config.eval_chains, run.ranks.size), (run.lattice, run.action)
            prepare = partial(self.prepare, beta=config.beta, nchains=chains, notes={})
            context = Context("heat bath", *theory, config.beta, chains, {}, prepare, check_signals)
            advise(heat_bath, _tuning(run), context)

    def label(self, name: str) -> str:
        return name if name in self._own else BUILT_IN[name].label

    def prepare(
        self,
        name: str,
        beta: float,
        nchains: int,
        notes: dict[str, Any],
        check_signals: Callable[[], None] = lambda: None,
    ) -> Transition:
        """The transition of this sampler. What tuning finds is kept in `notes`."""
        simulation = self.simulation

        def prepare_built_in(name: str) -> Transition:
            if name not in (names := _built_in_names(simulation.config)):
                raise ConfigError(f"context.prepare({name!r}): use one of {', '.join(names)}")
            entry, sampler = BUILT_IN[name], BUILT_IN[name].build(simulation)
            if not (given := getattr(sampler, "given", {})):
                return sampler.prepare(context)
            # A stage goes on with its own settings, whatever another stage has recorded.
            settings = {key.partition(".")[2]: key for key in entry.by_the_clock}
            given |= {n: a for n, a in notes.get("settings", {}).items() if n in settings}
            transition = sampler.prepare(context)
            notes.setdefault("keys", {}).update(
                {k: notes["settings"][n] for n, k in settings.items()}
            )
            return transition

        theory = (simulation.lattice, simulation.action)
        context = Context(name, *theory, beta, nchains, notes, prepare_built_in, check_signals)
        return self._own[name].prepare(context) if name in self._own else prepare_built_in(name)
