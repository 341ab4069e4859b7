"""The free energy of the lump height, from counts of proposals, and the potential from that."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from l2hmc.samplers.bias.moves import Attempt
from l2hmc.samplers.bias.potential import LEVELS, nearest_level

# Smearing leaves a unit of charge with less than 1, so the sectors lie one of these apart.
SPACINGS = np.linspace(0.6, 1.0, 21)

_SIZE = len(LEVELS)
_SLOPE_SPREAD = 0.5  # the expected error of the first guess, in its rise from a level to the next
_FEWEST_ARRIVALS = 3.0
# The barrier's top is taken to lie this many bins of ln H above the point where the smeared charge
# reaches 1/4.
_LEVELS_TO_THE_TOP = 3
_LEVELS_IN_A_SECTOR = 5  # this far above the bottom, no lump blurs the charge
_DEEPEST = 40.0
# A lattice has many hypercubes whose free energy is this far above the least, and about one at
# the second rise. The commonest level becomes exp(_RARER) times rarer than those from there on.
_COMMON_RISE, _RARE_RISE, _RARER = 6.0, 8.0, 3.0


class Fit(NamedTuple):
    potential: np.ndarray
    bottom: int  # the commonest level without the bias; for a local one, the highest common one
    top: int | None  # the level at which the charge changes, if that has been reached
    spacing: float  # of the sectors, in the smeared charge


@dataclass
class ProposalCounts:
    """Sums over proposals, by level. They hold for any potential, so all of training adds up."""

    tries: np.ndarray = field(default_factory=lambda: np.zeros(_SIZE))  # from each level
    flux: np.ndarray = field(default_factory=lambda: np.zeros((_SIZE, _SIZE)))  # [from, to]
    arrivals: np.ndarray = field(default_factory=lambda: np.zeros(_SIZE))  # accepted, to each
    # cos(2 pi charge / spacing) of the arrivals: 1 in a sector, and -1 halfway between two.
    in_sector: np.ndarray = field(default_factory=lambda: np.zeros((_SIZE, len(SPACINGS))))

    def record(self, attempt: Attempt, accepted: np.ndarray, charges: np.ndarray) -> None:
        for own in attempt.inner or [attempt]:
            before = nearest_level(own.before)
            np.add.at(self.tries, before, 1)
            np.add.at(self.flux, (before, nearest_level(own.after)), own.flux)
        after = nearest_level(attempt.after)
        np.add.at(self.arrivals, after[accepted], 1)
        phases = 2 * np.pi * charges[accepted, None] / SPACINGS
        np.add.at(self.in_sector, after[accepted], np.cos(phases))

    def free_energy(self, guess: np.ndarray) -> np.ndarray:
        """F = -ln p of each level without the bias, up to a constant.

        By detailed balance, a proposal between the levels a and b goes from a to b with the odds
        (tries[a] / tries[b]) exp(F[a] - F[b]). F is the most likely curve, given the proposals.
        Where there are none, it runs parallel to the `guess`.
        """
        seen = self.tries > 0
        flux, log_tries = self.flux * np.outer(seen, seen), np.log(np.where(seen, self.tries, 1))
        rises = np.diff(np.eye(_SIZE), axis=0)
        stiffness = rises.T @ rises / _SLOPE_SPREAD**2 + 1 / _SIZE  # the last term fixes the mean

        def log_odds(free: np.ndarray) -> np.ndarray:
            return np.subtract.outer(free + log_tries, free + log_tries)

        def cost(free: np.ndarray) -> tuple[float, np.ndarray]:
            odds, pull = log_odds(free), stiffness @ (free - guess)
            misses = flux * expit(-odds)
            value = (free - guess) @ pull / 2 - np.sum(flux * log_expit(odds))
            return value, pull + misses.sum(0) - misses.sum(1)

        def curvature(free: np.ndarray) -> np.ndarray:
            pairs = (flux + flux.T) * expit(log_odds(free)) * expit(-log_odds(free))
            return stiffness + np.diag(pairs.sum(1)) - pairs

        return minimize(cost, guess, jac=True, hess=curvature, method="trust-exact").x

    def fit(self, first_potential: np.ndarray, local: bool = False) -> Fit:
        """The potential that makes all levels from the bottom to the top equally common.

        A `local` one makes the lowest levels rarer, because any field has hypercubes at those.
        """
        free, numbers = self.free_energy(-first_potential), np.arange(_SIZE)
        bottom = int(np.where(self.tries > 0, free, np.inf).argmin())
        best, between = self._between_sectors(numbers < bottom + _LEVELS_IN_A_SECTOR)
        above = numbers[between & (numbers >= bottom)]
        # Smearing allows no lump beyond some height.
        highest = int(numbers[self.tries > 0].max())
        top = max(min(int(above[0]) + _LEVELS_TO_THE_TOP, highest), bottom) if above.size else None
        rises = np.maximum(free[np.clip(numbers, bottom, top)] - free[bottom], 0)
        if local:
            bottom += int(np.argmax(np.r_[rises[bottom:] > _COMMON_RISE, True])) - 1
            rises += _RARER * np.minimum(rises / _RARE_RISE, 1)
        potential = -np.minimum(rises, _DEEPEST)
        return Fit(potential, bottom, top, float(SPACINGS[best]))

    def fit_both_sides(self, first_potential: np.ndarray) -> Fit:
        """For a coordinate that may have barriers on either side, and other sectors beyond them.

        The potential fills the free energy up to the top of the nearest barrier.
        """
        free, seen = self.free_energy(-first_potential), np.flatnonzero(self.tries)
        bottom = int(seen[free[seen].argmin()])
        away = np.arange(_SIZE) - bottom
        best, between = self._between_sectors(abs(away) < _LEVELS_IN_A_SECTOR)
        rises, top, depth = free - free[bottom], None, _DEEPEST
        if between.any():
            nearest = min(away[between], key=abs)
            top = int(
                np.clip(bottom + nearest + np.sign(nearest) * _LEVELS_TO_THE_TOP, *seen[[0, -1]])
            )
            depth = min(rises[min(bottom, top) : max(bottom, top) + 1].max(), depth)
        return Fit(-np.clip(rises, 0, depth), bottom, top, float(SPACINGS[best]))

    def _between_sectors(self, in_one: np.ndarray) -> tuple[int, np.ndarray]:
        """The spacing that best fits the levels `in_one` sector, and the levels between two."""
        in_sector = self.in_sector / np.maximum(self.arrivals, _FEWEST_ARRIVALS)[:, None]
        best = int(in_sector[in_one].sum(0).argmax())
        return best, (in_sector[:, best] < 0) & (self.arrivals >= _FEWEST_ARRIVALS)
