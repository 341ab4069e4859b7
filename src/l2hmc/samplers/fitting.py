"""A training that fits its weights anew after each step, and ends once they have converged."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from l2hmc.configs.schema.config import Config
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.samplers.built_in import Setup, Training
from l2hmc.samplers.chains import Chains
from l2hmc.samplers.protocol import State, Statistics
from l2hmc.storage.columns import Row

_log = logging.getLogger(__name__)


class Fitting(Training):
    """`notes` has the present `beta`, and the `change` of the fit when it was last judged.

    With a `tolerance` of 0 it runs all its steps.
    """

    subject: str  # what is fitted, for the log

    def __init__(
        self, setup: Setup, config: Config, notes: Mapping[str, Any], tolerance: float
    ) -> None:
        self._setup, self._config, self._notes, self._tolerance = setup, config, notes, tolerance

    @property
    def has_converged(self) -> bool:  # type: ignore[override]
        change = self._notes.get("change")
        is_small = change is not None and change < self._tolerance
        return is_small and self._notes["beta"] == self._config.beta

    def _beta(self, era: int) -> float:
        return self._config.annealing_schedule.beta_of_rung(self._config.steps.nera, era)

    def start(self, x: Array | None, nchains: int, noise: Noise) -> State:
        x = self._setup.starts.links(self._beta(0), nchains, noise) if x is None else x
        return State(x, {})

    @abstractmethod
    def _cycle(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        """Moves the chains, and fits the weights to what that has shown."""

    def step(self, chains: Chains, index: int, noise: Noise) -> tuple[Chains, Row | None]:
        config, (era, epoch) = self._config, self._config.steps.era_and_epoch(index)
        state, statistics = self._cycle(chains.state, self._beta(era), noise)
        if self.has_converged:
            steps = self._setup.learned.updates
            _log.info("train: the %s has converged after %d steps", self.subject, steps)
        elif index + 1 == config.steps.training and self._tolerance:
            _log.warning(
                "train: the %s has not converged. It is exact all the same, and more "
                "steps.nera would make it faster",
                self.subject,
            )
        flow = index % (config.steps.log * config.flow.every) == 0
        chains, row = chains.moved_to(state, self._setup.measurer, flow)
        counts = {"beta": self._beta(era), "era": era, "epoch": epoch}
        return chains, None if index % config.steps.log else row | statistics | counts
