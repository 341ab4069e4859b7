"""The learned flow as a sampler: its transformation, its weights and its step size."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from l2hmc.analysis.findings import Finding
from l2hmc.build.optimizing import curriculum, optimizing
from l2hmc.build.simulation import Simulation
from l2hmc.configs.schema.config import Config
from l2hmc.lattice.fields import Lattice
from l2hmc.layers.coupling import Couplings
from l2hmc.network.weights import shaken
from l2hmc.plugins.modules import UserTransformation
from l2hmc.samplers import Context, Sequence, Transition
from l2hmc.samplers.built_in import Learned, Training
from l2hmc.samplers.flow.checks import FlowChecks
from l2hmc.samplers.flow.transition import FixedFlow, FlowHmc
from l2hmc.samplers.flow.variables import CouplingFlow, Variables
from l2hmc.samplers.hmc.quark_dynamics import SOLVER_COLUMNS, Splitting
from l2hmc.samplers.hmc.quark_sampler import QuarkHmcSampler, quark_dynamics
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings
from l2hmc.samplers.hmc.tuning import adapted
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.pilot import Pilot
from l2hmc.training.force_loss import ForceLoss
from l2hmc.training.loop import TrainingLoop
from l2hmc.training.weights import TrainedWeights

_log = logging.getLogger(__name__)

_INTEGRATOR, _STEP_SIZE_TRIALS = "omf2", 16
# The first step size, in stable steps of leapfrog, is this over the 4th root of the momenta.
_FIRST_STEP = 5.0
_COPIES_A_SWEEP, _COPIES_A_GENERATOR = 20, 3  # that a force keeps; training needs four times that


def _variables(setup: Simulation, lattice: Lattice) -> Variables:
    config, keys = setup.config, setup.config.transformation
    if not keys.custom:
        couplings = Couplings.sweeping(config.dynamics.group, keys.sweeps, keys.width)
        return Variables(lattice, CouplingFlow(couplings))
    kind = (config.framework, setup.framework.native_module)
    return Variables(
        lattice, UserTransformation("transformation.custom", keys.custom, *kind, lattice)
    )


class FlowWeights(TrainedWeights):
    loss: ForceLoss
    flow: FixedFlow  # it keeps what the framework has compiled


class FlowSampler(Learned[dict]):
    """A draw is one trajectory in the flow's variables, followed by the run's further moves."""

    settings_type: ClassVar[Callable[..., Any]] = dict
    keys = {name: f"transformation.{name}" for name in ("step_size", "length")}  # noqa: RUF012
    check_keys = {"transformation.length": 0.5}  # noqa: RUF012
    columns = TRAJECTORY_COLUMNS | ForceLoss.columns
    setup: Simulation

    def __init__(self, setup: Simulation) -> None:
        super().__init__(setup)
        assert isinstance(setup.learned, FlowWeights)
        self._trained = setup.learned

    @classmethod
    def first_weights(cls, setup: Simulation, seed: int | None) -> FlowWeights:
        variables, parts = (
            _variables(setup, setup.lattice),
            setup.config.gradient_accumulation_steps,
        )
        loss = ForceLoss(variables, setup.action, setup.dynamics, parts, setup.ranks.size)
        weights = FlowWeights(loss, *optimizing(setup, seed))
        weights.flow = FixedFlow(variables)
        return weights

    def training(self, config: Config, notes: dict[str, Any]) -> Training:
        return TrainingLoop(self._trained, self.setup, curriculum(config), notes)

    def _plain(self, hmc: HmcSettings, settings: Mapping[str, Any]) -> Hmc:
        return self.setup.dynamics.unplaced(hmc)

    def _trajectory(self, settings: Mapping[str, Any]) -> Transition:
        steps = max(round(settings["length"] / settings["step_size"]), 1)
        hmc, flow = HmcSettings(_INTEGRATOR, settings["step_size"], steps), self._trained.flow
        flow.weights = {name: 1 * a for name, a in self._trained.weights().items()}
        return placed(FlowHmc(self._plain(hmc, settings), flow), flow.host)

    def _first_step_size(self, beta: float) -> float:
        share = _FIRST_STEP / math.prod(self.setup.lattice.momentum_shape) ** 0.25
        return min(share, 1.0) * self.setup.action.stable_step(beta)

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        if given["step_size"]:
            return given
        pilot, step_size = Pilot(self.setup.tuning, context), self._first_step_size(context.beta)
        for tried in range(_STEP_SIZE_TRIALS):
            chances = pilot.step(self._trajectory(given | {"step_size": step_size}))["acc"]
            step_size = adapted(step_size, float(self.setup.ranks.mean(chances.mean())), tried)
        return given | {"step_size": float(f"{step_size:.3g}")}

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        return {"step_size": min(workable.eps, self._first_step_size(self.setup.config.beta)) / 1.5}

    def transition(self, settings: dict, context: Context) -> Transition:
        _log.info(
            "%s: step size %.4g, length %.4g", context.name, *map(settings.get, FlowSampler.keys)
        )
        return Sequence(self._trajectory(settings), self.setup.moves(context.beta))

    def _flow_checks(self) -> FlowChecks:
        """Untrained weights are perturbed, because a flow that changes nothing hides its faults."""
        setup, lattice, trained = self.setup, self.setup.lattice.in_double(), self._trained
        arrays = (
            trained.snapshot()
            if trained.updates or setup.config.load
            else shaken(trained.snapshot())
        )
        weights = {
            name.partition("/")[2]: lattice.ops.asarray(a, "float64")
            for name, a in arrays.items()
            if not name.startswith("optimizer/")
        }
        noise = replace(setup.noise, lattice=lattice).at("flow checks")
        return FlowChecks(_variables(setup, lattice), weights, noise)

    def first_checks(self, thorough: bool) -> Iterator[Finding]:
        custom = self.setup.config.transformation.custom
        for finding in self._flow_checks().of_exactness() if custom or thorough else ():
            yield self._named(finding)

    def checks(self, on_a_small_lattice: Self) -> Iterator[Finding]:
        yield self._named(self._flow_checks().equivariance())

    def _named(self, finding: Finding) -> Finding:
        custom = self.setup.config.transformation.custom
        subject = f"transformation.custom={custom['_target_']}" if custom else "flow"
        return finding._replace(name=f"{subject}: {finding.name}")

    @classmethod
    def copies(cls, config: Config) -> float:
        a_sweep = _COPIES_A_SWEEP + _COPIES_A_GENERATOR * config.group.algebra_width
        return config.transformation.sweeps * a_sweep * (4 if config.trains else 1)

    @classmethod
    def remedy(cls, stage: Mapping[str, Any]) -> str | None:
        if not (settings := stage.get("settings", {})).keys() >= FlowSampler.keys.keys():
            return None
        return f"Lower transformation.step_size from {settings['step_size']:.3g}."


class QuarkFlowSampler(FlowSampler):
    """It has the levels and the solvers that are tuned for plain HMC."""

    keys = FlowSampler.keys | {name: QuarkHmcSampler.keys[name] for name in Splitting._fields}
    columns = FlowSampler.columns | SOLVER_COLUMNS
    needed_columns = ("solver_failures",)

    def _plain(self, hmc: HmcSettings, settings: Mapping[str, Any]) -> Hmc:
        splitting = Splitting._make(settings[name] for name in Splitting._fields)
        return quark_dynamics(self.setup).unplaced(hmc, splitting)

    def _own(self, of_hmc: Mapping[str, Any]) -> dict[str, Any]:
        return {name: of_hmc[name] for name in Splitting._fields}

    def given(self) -> dict[str, Any]:
        return super().given() | self._own(QuarkHmcSampler(self.setup).given())

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        if None in self._own(given).values():
            outer = {"integrator": _INTEGRATOR, "eps": None, "nleapfrog": None}
            given = given | self._own(QuarkHmcSampler(self.setup).tuned(context, given | outer))
        return super().tuned(context, given)

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        return QuarkHmcSampler(self.setup).untuned(workable) | super().untuned(workable)
