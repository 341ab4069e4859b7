"""The relaxation time of the heat bath, as far as a short pilot can tell it."""

from typing import NamedTuple

import numpy as np

from l2hmc.analysis.flow import LEAST_SQUARED_CHARGE, expected_squared_charge
from l2hmc.lattice.fields import Lattice
from l2hmc.observables.measurer import Values
from l2hmc.samplers.pilot import Tuning

_TIMES = np.geomspace(0.1, 1e5, 121)  # in updates
_FEW_JUMPS = 3


class Relaxation(NamedTuple):
    """After n updates the slow observable has the autocorrelation exp(-n / time)."""

    chances: np.ndarray  # of each of `_TIMES`
    jumps: float  # the number that they rest on

    def chance_below(self, updates: float) -> float:
        return float(self.chances[updates > _TIMES].sum())

    def best_updates(self, measuring: float, every: int, most: int) -> int:
        """The draw with the most effective samples a second, on average over the possible times.

        A draw's measurements take as long as `measuring` updates, and `every` draws have one flow.
        """
        counts = np.unique(np.geomspace(1, most, 200).round())[:, None]
        rates = np.tanh(every * counts / (2 * _TIMES)) / (counts + measuring)
        return int(counts[np.argmax(rates / rates.max(0) @ self.chances), 0])


def expected_charge(values: Values, tuning: Tuning, lattice: Lattice) -> float | None:
    """A rough <Q^2>, or 0 if that is unknown. It is None if the lattice holds no topology."""
    if "E" not in values:
        return 0.0
    energy = float(tuning.ranks.mean(np.mean(values["E"])))
    square = expected_squared_charge(
        lattice.group, energy, tuning.flow_time, lattice.geometry.volume
    )
    return square if square >= LEAST_SQUARED_CHARGE else None


def relaxation(
    path: list[Values], spacing: int, tuning: Tuning, square: float | None
) -> Relaxation:
    """From measurements that lie `spacing` updates apart. `square` is the `expected_charge`.

    The mean squared jump is 2 variance (1 - autocorrelation). The squared jumps are counted like
    Poisson events, and beforehand all powers of ten of the time are equally likely.
    """
    series = np.array([values["E" if square is None else "intQ"] for values in path], np.float64)
    mean, jumps = tuning.ranks.mean(series.mean()) * (square is None), np.diff(series, axis=0)
    variance = float(tuning.ranks.mean(np.mean((series - mean) ** 2)))
    count, squares, fourths = tuning.ranks.sum([jumps.size, np.sum(jumps**2), np.sum(jumps**4)])
    event = fourths / squares if squares else 1.0
    # A few charges say little of their variance, so the expected one counts as some jumps.
    weight = 1 / (1 + squares / event / _FEW_JUMPS) if square else 0.0
    variance = weight * (square or 0.0) + (1 - weight) * variance
    expected = -2 * count * variance * np.expm1(-spacing / _TIMES) / event + 1e-300
    log_chances = squares / event * np.log(expected) - expected
    chances = np.exp(log_chances - log_chances.max())
    return Relaxation(chances / chances.sum(), squares / event)


def slow_relaxation(
    path: list[Values], spacing: int, tuning: Tuning, lattice: Lattice
) -> Relaxation:
    """That of the observable which the run will be judged on.

    A charge that hardly moved is as likely to be frozen as to have no room, and then E counts.
    """
    square = expected_charge(path[-1], tuning, lattice)
    found = relaxation(path, spacing, tuning, square)
    if not square or found.jumps > _FEW_JUMPS:
        return found
    of_energy = relaxation(path, spacing, tuning, None)
    return found._replace(chances=(found.chances + of_energy.chances) / 2)
