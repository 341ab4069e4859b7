"""The samplers of one run, and their settings: given, tuned, or kept from an earlier start."""

import logging
from collections.abc import Callable
from copy import copy
from typing import Any

from l2hmc.build.registry import built_in
from l2hmc.build.simulation import Simulation
from l2hmc.configs.schema.validate import ignores_quarks, replace
from l2hmc.errors import ConfigError
from l2hmc.plugins.samplers import UserSampler
from l2hmc.samplers import Context, Transition
from l2hmc.samplers.built_in import BuiltIn, Learned
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.storage.notes import StageNotes

_log = logging.getLogger(__name__)


def _never() -> None:
    """Work outside a run has no signals to check."""


class Samplers:
    """The built-in ones of the run's group, and the user's own, by name."""

    def __init__(self, simulation: Simulation, build_networks: bool = True) -> None:
        self.simulation, config = simulation, simulation.config
        blocks = [entry for entry in config.samplers or () if isinstance(entry, dict)]
        self._own = {block["name"]: UserSampler(block, simulation) for block in blocks}
        self.classes = built_in(config)
        self._passed: tuple = ()
        self.names = [*self.classes, *self._own]
        for name in set(config.measured()) - {*self._own, *["eval"] * (not build_networks)}:
            self.built_in(name)  # refuses at once what it cannot sample

    def refuse_without_quarks(self, name: str) -> None:
        """Says why a run with dynamical quarks lacks this sampler."""
        if self.simulation.config.kappa and name in ("eval", "heatbath"):
            raise ConfigError(ignores_quarks(self.simulation.config, name))

    def built_in(self, name: str) -> BuiltIn:
        if name not in self.classes:
            self.refuse_without_quarks(name)
            raise ConfigError(f"context.prepare({name!r}): use one of {', '.join(self.classes)}")
        return self.classes[name](self.simulation)

    def with_keys(self, changes: dict[str, Any]) -> "Samplers":
        """The same samplers, with these keys in place of the run's."""
        changed = copy(self)
        changed.simulation = copy(self.simulation)
        changed.simulation.config = replace(self.simulation.config, changes)
        return changed

    def advise(self, check_signals: Callable[[], None]) -> None:
        """Lets the learned sampler warn a new run that another would be better."""
        config, ranks = self.simulation.config, self.simulation.ranks
        chains = max(config.eval_chains, ranks.size)
        self.built_in("eval").advise(self._context("trial", config.beta, chains, {}, check_signals))

    def refuse_inexact(self) -> None:
        """Tests a user's module, unless its present weights have passed."""
        simulation, weights = self.simulation, self.simulation.weights
        if not (weights and any(simulation.config.modules.values())):
            return
        if self._passed != (state := (weights, weights.updates)):
            for name, passed, detail in self.built_in("eval").first_checks(thorough=False):
                if simulation.ranks.any(not passed):
                    raise ConfigError(
                        f"{name} is wrong, so the sampler would not be exact: {detail}"
                    )
            self._passed = state

    def label(self, name: str) -> str:
        return name if name in self._own else self.classes[name].label

    def prepare(
        self,
        name: str,
        beta: float,
        nchains: int,
        notes: StageNotes,
        check_signals: Callable[[], None] = _never,
        workable: HmcSettings | None = None,
    ) -> Transition:
        """The transition of this sampler. What tuning finds is kept in `notes`.

        With `workable` settings of HMC, nothing is tuned.
        """
        context = self._context(name, beta, nchains, notes, check_signals, workable)
        return (
            self._own[name].prepare(context, notes) if name in self._own else context.prepare(name)
        )

    def _context(
        self,
        stage: str,
        beta: float,
        nchains: int,
        notes: StageNotes,
        check_signals: Callable[[], None],
        workable: HmcSettings | None = None,
    ) -> Context:
        def prepare(name: str) -> Transition:
            sampler = self.built_in(name)
            if isinstance(sampler, Learned):
                self.refuse_inexact()
            settings = sampler.settings_type(**_settled(sampler, context, notes, workable))
            transition = sampler.transition(settings, context)
            notes.get("settings", {}).update(sampler.derived(settings))
            if isinstance(sampler, Learned):  # its draws are set aside if it is trained further
                notes["updates"] = self.simulation.updates
            if transition.sweeps:
                notes["sweeps"] = transition.sweeps
            if transition.attrs:
                notes["attrs"] = dict(transition.attrs)
            return transition

        theory = (self.simulation.lattice, self.simulation.action)
        context = Context(stage, *theory, beta, nchains, {}, prepare, check_signals)
        return context


def _settled(
    sampler: BuiltIn, context: Context, notes: StageNotes, workable: HmcSettings | None
) -> dict[str, Any]:
    """The settings that the notes hold. If they hold none, the open ones are tuned now."""
    if not (given := sampler.given()):
        return {}
    if workable:
        return {
            name: sampler.untuned(workable)[name] if a is None else a for name, a in given.items()
        }
    stored = notes.setdefault("settings", {})
    # A stage goes on with its own settings, whatever another stage has recorded in the config.
    given |= {name: stored[name] for name in sampler.clocked if name in stored}
    if not given.keys() <= stored.keys():
        if tuned := [name for name, value in given.items() if value is None]:
            _log.info("%s: tuning %s", context.name, ", ".join(tuned))
        found = sampler.tuned(context, given) if tuned else given
        stored |= found | {"tuned": stored.pop("tuned", []) + tuned}
    for name, value in given.items():
        if value not in (None, stored[name]):
            raise ConfigError(
                f"cannot resume {context.name} with {name}={value} (it was {stored[name]})"
            )
    notes.setdefault("keys", {}).update(
        {sampler.keys[name]: stored[name] for name in sampler.clocked}
    )
    return {name: stored[name] for name in given}
