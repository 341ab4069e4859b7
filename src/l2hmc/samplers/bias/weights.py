"""The learned bias, and what a checkpoint keeps of it."""

from typing import Any

import numpy as np

from l2hmc.configs.schema.samplers import MOST_STOUT_STEPS
from l2hmc.errors import ConfigError
from l2hmc.lattice.lumps import Smearing, stout_steps
from l2hmc.samplers.bias.free_energy import ProposalCounts
from l2hmc.samplers.bias.pairing import Pairing
from l2hmc.samplers.bias.potential import LEVELS, Bias, Potential
from l2hmc.samplers.built_in import Weights
from l2hmc.storage.checkpoint import Checkpoint

_POTENTIALS = {False: "params/potential", True: "params/local_potential"}


class LearnedBias(Weights):
    """It starts with no potential. All ranks hold the same one."""

    skipped = 0

    def __init__(self, pairing: Pairing, move: str | None, local: bool) -> None:
        self.pairing, self._move = pairing, move
        local = local and bool(pairing.sweeps)
        self.bias = Bias(Smearing(stout_steps(1), 0.0), Potential(np.zeros(len(LEVELS))), local)
        self.updates = 0
        self.start_over(self.bias.smearing)

    def start_over(self, smearing: Smearing) -> None:
        """Forgets the counts. The present potential becomes the first guess."""
        self.bias = self.bias._replace(smearing=smearing)
        self.counts, self.first_potential = ProposalCounts(), self.bias.potential.values

    def arrays(self) -> dict[str, np.ndarray]:
        (smearing, potential, local), own = self.bias, self.pairing.coordinate
        arrays = {f"buffers/coordinate.{name}": a for name, a in own.arrays.items()} if own else {}
        return {
            **arrays,
            **({"buffers/coordinate_scale": own.scale} if own else {}),
            _POTENTIALS[local]: potential.values,
            "buffers/stout_steps": np.array(smearing.steps),
            "buffers/floor": np.array(smearing.floor),
            "optimizer/first_potential": self.first_potential,
            **{f"optimizer/evidence/{name}": a for name, a in vars(self.counts).items()},
        }

    def counters(self) -> dict[str, Any]:
        return {"updates": self.updates}

    def finish(self) -> None:
        """There is no optimizer to close."""

    def restore(self, checkpoint: Checkpoint, with_optimizer: bool) -> None:
        stored = checkpoint.numbers
        steps = stored("buffers/stout_steps", *((n + 1,) for n in range(MOST_STOUT_STEPS)))
        smearing = Smearing(tuple(steps.tolist()), float(stored("buffers/floor", ())))
        local = _POTENTIALS[True] in checkpoint.arrays
        if local and (self._move == "overrelax" or not self.pairing.sweeps):
            raise ConfigError("the stored bias needs bias.move=local, and so a heat bath")
        if not local and self._move == "local":
            raise ConfigError("the stored bias needs another bias.move than local")
        self.bias = Bias(smearing, Potential(stored(_POTENTIALS[local], LEVELS.shape)), local)
        self.start_over(smearing)
        if own := self.pairing.coordinate:
            own.calibrate(*stored("buffers/coordinate_scale", own.scale.shape))
            own.restore(
                {n: stored(f"buffers/coordinate.{n}", a.shape) for n, a in own.arrays.items()}
            )
        if with_optimizer:
            self.updates = checkpoint.progress["updates"]
            self.first_potential = stored("optimizer/first_potential", LEVELS.shape)
            for name, sums in vars(self.counts).items():
                sums[...] = stored(f"optimizer/evidence/{name}", sums.shape)
