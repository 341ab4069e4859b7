"""Users' own observables, behind the protocol of the built-in ones."""

from functools import partial

from l2hmc.observables import Observable
from l2hmc.ops import Array, Arrays
from l2hmc.plugins.blocks import Block, blamed_on, constructor
from l2hmc.plugins.columns import chains_last, check_columns, checked_row, columns_of
from l2hmc.samplers import Noise
from l2hmc.samplers.metropolis import TRAJECTORY_COLUMNS
from l2hmc.storage.columns import Columns


class UserObservable(Observable):
    """Either an `Observable`, or a function from NumPy links to a dict of arrays [chain, ...].

    It is tried at once on random links, which finds its columns and most of its mistakes.
    """

    def __init__(self, block: Block, noise: Noise, others: Columns) -> None:
        self._lattice, self._blamed = noise.lattice, partial(blamed_on, "observables", block)
        trial = noise.at("trial").links("hot", 0.0, 2)
        with self._blamed():
            self._target = constructor(block, lattice=self._lattice)()
            self._declares = hasattr(self._target, "measure")
            self.columns = self._target.columns if self._declares else columns_of(self._row(trial))
            check_columns(self.columns, {**others, **TRAJECTORY_COLUMNS})
        self.measure(trial)

    def _row(self, x: Array) -> Arrays:
        if self._declares:
            return self._target.measure(x)
        return chains_last(self._target(self._lattice.links_to_numpy(x)))

    def measure(self, x: Array) -> Arrays:
        with self._blamed():
            return checked_row(self.columns, self._row(x), self._lattice.nchains(x))
