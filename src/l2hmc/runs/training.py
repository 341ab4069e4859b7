"""The stage that trains the learned sampler."""

from l2hmc.build.simulation import Simulation
from l2hmc.runs.stage import Stage, history_attrs
from l2hmc.runs.train_calls import TrainCall
from l2hmc.samplers import State
from l2hmc.samplers.chains import Chains
from l2hmc.storage.columns import Row


class TrainingStage(Stage):
    """It runs the steps of one call of `train`, or else those of the config from the first on."""

    name = "train"
    first_timed = 0

    def __init__(self, simulation: Simulation, call: TrainCall | None = None) -> None:
        self._simulation, self._call = simulation, call or TrainCall(simulation.config, {})
        config, notes, first, x = self._call
        self._training = simulation.learned_class(simulation).training(config, notes)
        self.nchains, self.attrs = config.global_batch, history_attrs(config)
        self.total = (
            simulation.updates if self._training.has_converged else first + config.steps.training
        )
        self.columns = {**simulation.measurer.columns, **self._training.columns}
        self.restarts_at = 0 if x is None else first
        self._share = simulation.ranks.share(self.nchains)
        self._noise, self._own = simulation.noise.at(self.name).shared(self._share)

    def start(self) -> State:
        given = self._call.x
        x = None if given is None else self._simulation.lattice.links_from_numpy(given[self._share])
        return self._training.start(x, self._own, self._noise)

    def warm_up(self, chains: Chains) -> None:
        self._training.warm_up(chains.state, self._noise)

    def step(self, chains: Chains, index: int) -> tuple[Chains, Row | None]:
        chains, row = self._training.step(chains, index - self._call.first, self._noise.at(index))
        if self._training.has_converged:
            self.total = index + 1
        return chains, row and self._simulation.ranks.gather({**row, "step": index}, self.nchains)
