"""What the loop needs of a stage: the training, or the measurement of one sampler."""

from typing import Any, Protocol

import numpy as np

from l2hmc.build.theory import quark_couplings
from l2hmc.configs.schema.config import Config
from l2hmc.samplers import State
from l2hmc.samplers.chains import Chains
from l2hmc.storage.columns import Columns, Row
from l2hmc.storage.folder import RunFolder


class Stage(Protocol):
    name: str
    total: int  # steps; a stage may change it as it goes
    nchains: int  # of all ranks
    first_timed: int  # the steps before this one are off the clock
    columns: Columns  # of its history
    attrs: dict[str, Any]
    restarts_at: int = 0  # a later step at which the chains are replaced by those of `start`

    def start(self) -> State:
        """This rank's chains at step 0."""

    def warm_up(self, chains: Chains) -> None:
        """Makes a step and discards it, so that everything is compiled."""

    def step(self, chains: Chains, index: int) -> tuple[Chains, Row | None]:
        """The next chains, and the row of all ranks' chains if this step is recorded."""

    def export(self, chains: Chains, index: int, row: Row | None, folder: RunFolder) -> None:
        """Writes the files of this step, off the clock."""
        return None


def history_attrs(config: Config) -> dict[str, Any]:
    attrs = {"group": config.dynamics.group, "latvolume": np.array(config.dynamics.latvolume)}
    attrs |= quark_couplings(config) | {"boundary": config.dynamics.boundary}
    return attrs if config.group.abelian else attrs | {"flow_every": config.flow.every}
