"""The stages of a run: what one step of each does, and what it must remember."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from l2hmc.analysis.estimate import chain_mean
from l2hmc.dynamics.randomness import Noise
from l2hmc.experiment.chains import SETTLING_TRAJECTORIES, Chains, Metrics, Propose
from l2hmc.experiment.ensemble import save_configurations
from l2hmc.experiment.trainer import Trainer
from l2hmc.ops import Array
from l2hmc.storage.folder import RunFolder

_THERMALISATION_POINTS = 100


@dataclass
class Progress:
    """What a checkpoint keeps of a stage, beside its chains."""

    step: int = 0
    total: int = 0
    rows: int = 0
    chains: int = 0
    seconds: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)


class Stage(Protocol):
    name: str
    total: int  # steps
    nchains: int  # of all ranks
    first_timed: int  # the steps before this one are off the clock
    attrs: dict[str, Any]  # of its history

    def start(self) -> Array:
        """The links at step 0."""

    def warm_up(self, chains: Chains) -> None:
        """Compiles by a step that changes nothing."""

    def step(self, chains: Chains, index: int) -> tuple[Chains, Metrics | None]:
        """The next chains, and a row for the history if this step has one."""

    def export(self, chains: Chains, index: int, folder: RunFolder) -> None:
        """Writes the files of this step, off the clock."""
        return None


def settled_start(trainer: Trainer, beta: float, nchains: int, noise: Noise) -> Array:
    """Links near equilibrium, for chains that are not measured."""
    x = noise.links(trainer.config.start, beta, nchains)
    return trainer.stepper.settled(x, beta, noise) if trainer.config.needs_settling else x


def history_attrs(trainer: Trainer) -> dict[str, Any]:
    config, times = trainer.config, trainer.lattice.flow_times
    attrs = {"group": config.dynamics.group, "latvolume": np.array(config.dynamics.latvolume)}
    return attrs if times is None else attrs | {"flow_time": times, "flow_every": config.flow.every}


class Sampling(Stage):
    """Thermalisation, then measurement, with nothing adapting."""

    def __init__(
        self,
        trainer: Trainer,
        name: str,
        propose: Propose,
        noise: Noise,
        beta: float,
        nchains: int,
        draws: int,
        x: np.ndarray | None = None,
        notes: dict[str, Any] | None = None,
    ) -> None:
        self._approach = ({} if notes is None else notes).setdefault("thermalisation", [])
        self._trainer, self._propose = trainer, propose
        self._beta, self.nchains, self._x = beta, nchains, x
        self._noise, self._own_chains = trainer.share(noise, nchains)
        self._moves = trainer.moves(name, beta)
        # Links that the caller gives are continued as they are.
        self.first_timed = trainer.config.steps.therm if x is None else 0
        self.name, self.total = name, self.first_timed + draws
        self.attrs = history_attrs(trainer) | {"beta": beta}
        unsettled = trainer.config.needs_settling
        self.settling = min(SETTLING_TRAJECTORIES, self.first_timed // 2) if unsettled else 0

    def start(self) -> Array:
        if self._x is not None:
            return self._trainer.links(self._x[self._trainer.ranks.share(self.nchains)])
        return self._noise.links(self._trainer.config.start, self._beta, self._own_chains)

    def warm_up(self, chains: Chains) -> None:
        self._trainer.stepper.step(
            self._propose, chains, self._beta, self._noise, moves=self._moves
        )

    def step(self, chains: Chains, index: int) -> tuple[Chains, Metrics | None]:
        stepper, noise = self._trainer.stepper, self._noise.at(index)
        draw, every = index - self.first_timed, self._trainer.config.flow.every
        if index < self.settling:
            x = stepper.settle(chains.x, self._beta, noise)
            chains, metrics = stepper.advance(chains, x, {}, flow=False)
        else:
            # The last flow of the thermalisation gives the first draw its dQint.
            flow = draw % every == 0 and draw >= -every
            chains, metrics = stepper.step(
                self._propose, chains, self._beta, noise, flow, self._moves
            )
        metrics = self._trainer.ranks.gather(metrics, self.nchains)
        if draw >= 0:
            return chains, metrics
        if index % math.ceil(self.first_timed / _THERMALISATION_POINTS) == 0:
            self._approach.append([draw, *map(float, chain_mean(metrics["plaqs"]))])
        return chains, None

    def export(self, chains: Chains, index: int, folder: RunFolder) -> None:
        config, draw = self._trainer.config, index - self.first_timed
        if config.save_gauge.every and draw >= 0 and draw % config.save_gauge.every == 0:
            x = self._trainer.lattice.links_to_numpy(chains.x)
            save_configurations(folder.gauge(self.name), config, x, draw, self._noise.first_chain)
            self._trainer.ranks.wait()  # no checkpoint may count a file that is not yet written
