"""Turns the links of successive draws into rows of a history."""

from collections.abc import Sequence

import numpy as np

from l2hmc.lattice.noise import Noise
from l2hmc.observables.protocol import Observable, Occasional
from l2hmc.ops import Array
from l2hmc.storage.columns import Column

Values = dict[str, np.ndarray]

# Each of these columns is the absolute change of a charge since it was last measured.
_JUMPS = {"dQint": "intQ", "dQsin": "sinQ"}


class Measurer:
    """All the observables of a run, each of which returns NumPy arrays."""

    def __init__(
        self, observables: Sequence[Observable], occasional: Sequence[Occasional] = ()
    ) -> None:
        self._observables, self.occasional = observables, occasional
        self.columns = {name: c for part in observables for name, c in part.columns.items()}
        for jump, charge in _JUMPS.items():
            self.columns[jump] = Column(f"absolute change of {charge}", tabled=False)
        # Samplers record the occasional observables too, and training does not.
        self.sampled_columns = self.columns | {
            n: c for part in occasional for n, c in part.columns.items()
        }
        self.attrs = {name: a for part in occasional for name, a in part.attrs.items()}

    def measure_occasional(self, x: Array, draw: int, noise: Noise, nchains: int) -> Values:
        """Their part of this draw's row, with NaN for those that are not due."""
        row: Values = {}
        for part in self.occasional:
            if draw % part.every == 0:
                row |= part.measure(x, noise)
                continue
            for name, column in part.columns.items():
                row[name] = np.full(
                    [*(len(column.coords[dim]) for dim in column.dims), nchains], np.nan
                )
        return row

    def measure(self, x: Array, flow: bool = True) -> Values:
        """The value of each observable. Without `flow`, those that need it are left out."""
        values: Values = {}
        for observable in self._observables:
            values |= observable.measure(x) if flow else observable.measure_without_flow(x)
        return values

    def advance(self, latest: Values, x: Array, flow: bool) -> tuple[Values, Values]:
        """Measures the next draw, given the `latest` value of every observable.

        It returns the new latest values, and the draw's row, with NaN for what was not measured.
        """
        fresh = self.measure(x, flow)
        row = {
            name: fresh[name] if name in fresh else np.full_like(old, np.nan)
            for name, old in latest.items()
        }
        for jump, charge in _JUMPS.items():
            row[jump] = np.abs(row[charge] - latest[charge])
        return latest | fresh, row
