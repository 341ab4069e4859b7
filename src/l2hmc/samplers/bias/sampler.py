"""The learned bias as a sampler. The bias stays as it is while the sampler runs."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import xarray as xr

from l2hmc.analysis.findings import Finding
from l2hmc.configs.schema.config import Config
from l2hmc.figures import Shown
from l2hmc.samplers.bias import advice, checks, paired, training
from l2hmc.samplers.bias.moves import adapted
from l2hmc.samplers.bias.paired import Pairing, Settings
from l2hmc.samplers.bias.weights import LearnedBias
from l2hmc.samplers.built_in import Learned, Setup, Training
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.samplers.pilot import Pilot
from l2hmc.samplers.protocol import Context, Transition
from l2hmc.samplers.replicas import too_few_round_trips

_log = logging.getLogger(__name__)

_MOST_CYCLES = 10**4
_STEP_SIZE_TRIALS = 30
_COPIES = 14  # a second replica, and the steps of smearing that a gradient keeps


class BiasSampler(Learned[Settings]):
    settings_type = Settings
    keys = {name: f"bias.{name}" for name in Settings._fields}  # noqa: RUF012
    clocked, draw_length = ("cycles",), "cycles"
    check_keys = {"bias.proposals": 2, "bias.cycles": 1}  # noqa: RUF012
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
        return LearnedBias(Pairing(setup.action, setup.dynamics, move, unsettled))

    def training(self, config: Config, notes: Any) -> Training:
        return training.BiasTraining(self.setup, self.learned, config, notes)

    def given(self) -> dict[str, Any]:
        given = super().given()
        given["proposals"] = given["proposals"] or self.pairing.usual_proposals
        if self.pairing.sweep:
            del given["step_size"]
        return given

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        pilot, ranks = Pilot(self.setup.tuning, context, self.pairing.heat_bath), self.setup.ranks
        step_size = given.get("step_size") or self.pairing.first_step_size(context.beta)

        def draw(cycles: int) -> Transition:
            settings = Settings(given["proposals"], cycles, step_size)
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
            advice.advise(self.pairing.heat_bath, self.setup.tuning, context)

    def checks(self, on_a_small_lattice: Self) -> Iterator[Finding]:
        yield from checks.check_moves(self.setup, self.pairing)
        yield checks.check_swaps(on_a_small_lattice.setup, on_a_small_lattice.pairing)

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
        return too_few_round_trips(history, entry)
