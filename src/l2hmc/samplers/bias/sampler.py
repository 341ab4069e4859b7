"""The learned bias as a sampler. The bias stays as it is while the sampler runs."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from l2hmc.analysis.findings import Finding
from l2hmc.configs.schema.config import Config
from l2hmc.figures import Shown
from l2hmc.lattice.noise import key_of
from l2hmc.samplers.bias import advice, checks, paired, training
from l2hmc.samplers.bias.coordinate import Coordinate
from l2hmc.samplers.bias.paired import Settings
from l2hmc.samplers.bias.pairing import Pairing
from l2hmc.samplers.bias.weights import LearnedBias
from l2hmc.samplers.built_in import Learned, Setup, Training
from l2hmc.samplers.hmc.quark_dynamics import SOLVER_COLUMNS, QuarkSettings
from l2hmc.samplers.hmc.quark_sampler import QuarkHmcSampler, failed_solves, hmc_settings
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.hmc.tuning import adapted
from l2hmc.samplers.pilot import Pilot
from l2hmc.samplers.protocol import Context, Transition, bare_context
from l2hmc.samplers.replicas import too_few_round_trips

_log = logging.getLogger(__name__)

_MOST_CYCLES = 10**4
_STEP_SIZE_TRIALS = 30
_COPIES = 14  # a second replica, and the steps of smearing that a gradient keeps


class BiasSampler(Learned[Settings]):
    settings_type: ClassVar[Callable[..., Any]] = Settings
    keys = {name: f"bias.{name}" for name in Settings._fields if name != "hmc"}  # noqa: RUF012
    clocked, draw_length = ("cycles",), "cycles"
    check_keys = {"bias.proposals": 2, "bias.cycles": 1, "bias.local": 2}  # noqa: RUF012
    columns = paired.COLUMNS | training.COLUMNS
    needed_columns = tuple(columns.keys() - {"acc"})
    ends_early = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert isinstance(setup.learned, LearnedBias)
        self.learned, self.pairing = setup.learned, setup.learned.pairing

    @classmethod
    def first_weights(cls, setup: Setup, seed: int | None) -> LearnedBias:
        move, unsettled = setup.config.bias.move, setup.starts.need_settling
        coordinate = None
        if setup.config.bias.coordinate:
            module, rng = setup.coordinate(), np.random.default_rng(key_of((str(seed), "weights")))
            params, buffers = module.init(rng)
            coordinate = Coordinate(setup.lattice, module, params | buffers)
        pairing = Pairing(setup.dynamics, move, unsettled, coordinate)
        return LearnedBias(pairing, move, setup.config.prefers_local_bias)

    def training(self, config: Config, notes: Any) -> Training:
        return training.BiasTraining(self.setup, self.learned, config, notes)

    def given(self) -> dict[str, Any]:
        given, pairing, bias = super().given(), self.pairing, self.learned.bias
        given["proposals"] = given["proposals"] or pairing.usual_proposals(bias)
        given["sweeps"] = given["sweeps"] or pairing.usual_sweeps(bias)
        unused = ["step_size" if pairing.sweeps else "sweeps", *["local"] * (not bias.local)]
        return {name: value for name, value in given.items() if name not in unused}

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        if "local" in given and not given["local"]:  # it depends on the processor's lanes
            local = self.pairing.usual_local(self.learned.bias, given["sweeps"])
            given = given | {"local": self.setup.ranks.broadcast(local)}
        if None not in given.values():
            return given
        pilot, ranks = Pilot(self.setup.tuning, context, self.pairing.plain), self.setup.ranks
        step_size = given.get("step_size") or self.pairing.first_step_size(context.beta)

        def draw(cycles: int) -> Transition:
            settings = Settings(**given)._replace(cycles=cycles, step_size=step_size)
            return self.pairing.transition(self.learned.bias, settings)

        pilot.restart(draw(1))
        step_size_is_open = step_size and not given["step_size"]
        for tried in range(_STEP_SIZE_TRIALS if step_size_is_open else 0):
            assert step_size
            acceptance = float(ranks.mean(pilot.step(draw(1))["acc"].mean()))
            step_size = adapted(step_size, acceptance, tried)
        cycles = given["cycles"] or pilot.enough_repeats(draw, _MOST_CYCLES)
        return given | {"cycles": cycles} | ({"step_size": step_size} if step_size else {})

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        return {"step_size": workable.eps}

    def transition(self, settings: Settings, context: Context) -> Transition:
        _log.info("%s: %d biased moves in each of %d cycles", context.name, *settings[:2])
        return self.pairing.transition(self.learned.bias, settings)

    def advise(self, context: Context) -> None:
        if self.pairing.heat_bath:
            advice.advise(self.pairing.plain, self.setup.tuning, context)

    def first_checks(self, thorough: bool) -> Iterator[Finding]:
        if self.pairing.coordinate:
            yield checks.check_coordinate(self.setup, self.pairing.coordinate)

    def checks(self, on_a_small_lattice: Self) -> Iterator[Finding]:
        local, small = self.learned.bias.local, on_a_small_lattice
        yield from (checks.check_window if local else checks.check_moves)(self.setup, self.pairing)
        yield checks.check_swaps(small.setup, small.pairing, local)

    @classmethod
    def copies(cls, config: Config) -> float:
        return _COPIES

    @classmethod
    def doubts(cls, config: Config) -> Iterator[str]:
        if config.trains and config.bias.tolerance:
            yield "the training of the bias ends once it has converged"

    @classmethod
    def recognises(cls, history: xr.Dataset) -> bool:
        return "bias_levels" in history.attrs and "biased_lump" in history

    @classmethod
    def figures(cls, shown: Shown) -> list[partial]:
        from l2hmc.samplers.bias.figures import bias

        return [partial(bias, shown)]

    @classmethod
    def warnings(cls, history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]:
        yield from too_few_round_trips(history, entry)
        yield from failed_solves(history, entry)


class QuarkBiasSampler(BiasSampler):
    """Both replicas move by the tuned HMC of the quarks. One cycle outlasts a measurement."""

    keys = {name: f"bias.{name}" for name in ("proposals", "cycles")} | QuarkHmcSampler.keys
    columns = BiasSampler.columns | SOLVER_COLUMNS
    needed_columns = (*BiasSampler.needed_columns, "solver_failures")

    @staticmethod
    def settings_type(proposals: int, cycles: int, **settings: Any) -> Settings:
        return Settings(proposals, cycles, hmc=hmc_settings(settings))

    def training(self, config: Config, notes: Any) -> Training:
        setup, hmc = self.setup, QuarkHmcSampler(self.setup)

        def tuned_hmc(beta: float) -> QuarkSettings:
            context = bare_context("train", setup.action, beta, config.global_batch)
            return hmc_settings(hmc.tuned(context, hmc.given()))

        return training.BiasTraining(setup, self.learned, config, notes, tuned_hmc)

    def given(self) -> dict[str, Any]:
        keys = self.setup.config.bias
        own = {
            "proposals": keys.proposals or self.pairing.usual_proposals(self.learned.bias),
            "cycles": keys.cycles or 1,
        }
        return own | QuarkHmcSampler(self.setup).given()

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        return QuarkHmcSampler(self.setup).tuned(context, given)

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        return QuarkHmcSampler(self.setup).untuned(workable)
