"""The winding hop with dynamical quarks, which is accepted on their exact determinant.

A hop changes every link, so with a fixed pseudofermion it would never be accepted.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from l2hmc.distributed.ranks import Ranks
from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.quarks.determinant import Determinant
from l2hmc.samplers.hmc.costs import determinant_seconds
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.pilot import Pilot
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import accepting
from l2hmc.samplers.winding import COLUMNS, winding_field

LENGTH = 0.5  # of the trajectory before the hops, unless the user's settings decide it

_COUNTS, _TRIAL_SAMPLES = (1, 2, 4, 8, 16, 32, 64), 200


def determinant_of(dynamics: QuarkDynamics) -> Determinant:
    return Determinant(dynamics.lattice.shape, dynamics.sea.couplings, dynamics.lattice.threads)


def hopped(
    lattice: Lattice, x: Array, action: Callable[[np.ndarray], np.ndarray], count: int, noise: Noise
) -> tuple[Array, np.ndarray]:
    """The links after `count` tries at a hop, and the mean acceptance of each chain.

    `action` gives S for angles in the public layout. The hops of one call all add the same winding
    field, whose Polyakov loops are random. So they often return to a field whose S is known.
    """
    angles = lattice.links_to_numpy(x)
    rngs, chains = noise.per_chain("hops", len(angles)), np.arange(len(angles))
    constants = np.array([rng.uniform(-np.pi, np.pi, 2) for rng in rngs]) / lattice.shape
    fields = winding_field(lattice.shape) + constants[..., None, None]
    windings, chances = np.zeros(len(chains), int), []

    def wound(numbers: np.ndarray, chosen: Any = slice(None)) -> np.ndarray:
        return angles[chosen] + numbers[chosen, None, None, None] * fields[chosen]

    known = np.full((len(chains), 2 * count + 1), np.nan)  # negative windings count from the end
    known[:, 0] = action(wound(windings))
    for coin, uniform in np.stack([rng.random((count, 2)) for rng in rngs], -1):
        proposed = windings + np.where(coin < 0.5, 1, -1)
        if (new := np.isnan(known[chains, proposed])).any():
            known[new, proposed[new]] = action(wound(proposed, new))
        chances.append(accepting(known[chains, proposed] - known[chains, windings]))
        windings = np.where(uniform < chances[-1], proposed, windings)
    return lattice.project(lattice.links_from_numpy(wound(windings))), np.mean(chances, 0)


def gauge_action(action: Action, angles: np.ndarray) -> np.ndarray:
    """S / beta for angles in the public layout."""
    return action.lattice.ops.to_numpy(action.value(action.lattice.links_from_numpy(angles)))


class DeterminantHops(Transition):
    name = "winding hop"
    statistics = COLUMNS
    reversible = True

    def __init__(self, dynamics: QuarkDynamics, count: int) -> None:
        self._dynamics, self._count, self.determinant = dynamics, count, determinant_of(dynamics)
        self.determinants = 0  # computed so far

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        dynamics = self._dynamics

        def action(angles: np.ndarray) -> np.ndarray:
            self.determinants += len(angles)
            quarks = -dynamics.sea.flavours * self.determinant(angles)
            return beta * gauge_action(dynamics.action, angles) + quarks

        x, chance = hopped(dynamics.lattice, state.x, action, self._count, noise)
        return state._replace(x=x), {"winding_acc": chance}


def determinant_hops(dynamics: QuarkDynamics, count: int) -> Transition:
    return placed(DeterminantHops(dynamics, count), dynamics.lattice)


def best_count(dynamics: QuarkDynamics, pilot: Pilot, ranks: Ranks, trajectory: float) -> int:
    """The hops in a draw that give the most effective samples of Q a second.

    `trajectory` is the usual seconds of the rest of a draw. Hops return to fields whose determinant
    is known, so their cost grows slowly with their number.
    """
    trials, found, charges = math.ceil(_TRIAL_SAMPLES / pilot.nchains), [], []
    pilot.step(determinant_hops(dynamics, _COUNTS[-1]))  # the charge forgets its start
    for count in _COUNTS:
        hops, path = DeterminantHops(dynamics, count), [pilot.measure()["intQ"]]
        for _ in range(trials):
            pilot.step(placed(hops, dynamics.lattice))
            path.append(pilot.measure()["intQ"])
        charges += path
        jumps, computed = ranks.sum([np.sum(np.diff(path, axis=0) ** 2.0), hops.determinants])
        seconds = determinant_seconds(hops.determinant.work * computed / trials / ranks.size)
        found.append((jumps / trials / pilot.nchains, trajectory + seconds))
    jumps, seconds = np.transpose(found)
    square = max(float(ranks.mean(np.mean(np.square(charges)))), 1e-9)
    correlations = np.maximum(1 - jumps / (2 * square), 0)
    return _COUNTS[int(np.argmax((1 - correlations) / (1 + correlations) / seconds))]
