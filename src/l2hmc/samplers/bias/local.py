"""The move of a local bias, which spends most of its sweeps around one lump.

With V(c) the potential at the level of the hypercube c, the biased links have the weight exp(-S)
times the mean of exp(-V(c)). So the links and one marked c have the weight exp(-S - V(c)). Given
the links, c can be drawn. Given c, a sweep is accepted on V(c), which is cheap to compute.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from l2hmc.lattice.lumps import Lumps
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.window import ORDERS, Window
from l2hmc.samplers.bias.moves import Attempt, Move
from l2hmc.samplers.bias.potential import Potential
from l2hmc.samplers.replicas import accepting

# The regions of the window, and how often each is swept. The shells around the core change the
# level little, so most of their sweeps are accepted. A larger lump needs a larger one to change.
RADII, SHARES = (2.5, 3.5, 4.5), (0.65, 0.23, 0.12)

_CORE = 1  # the ball that sweeps of the whole lattice leave out, so that most are accepted


class LocalSweeps(Move):
    """It marks a hypercube, sweeps `local` times around it, and then `count` times elsewhere."""

    def __init__(
        self, sweeps: Sweeps, windows: Callable[[int], Window], count: int, local: int
    ) -> None:
        self._sweeps, self._windows, self.sweeps, self._local = sweeps, windows, count, local

    def levels(self, lumps: Lumps) -> np.ndarray:
        return lumps.hypercube_levels()

    def attempt(
        self, lumps: Lumps, potential: Potential, before: np.ndarray, beta: float, noise: Noise
    ) -> Attempt:
        lattice, window = self._sweeps.lattice, self._windows(chains := len(before))
        engine, rngs, ones = lattice.compiled, noise.per_chain("marked", chains), np.ones(chains)
        weights = zip(rngs, softmax(-potential(before), 1), strict=True)
        marked = np.array([rng.choice(len(own), p=own) for rng, own in weights])
        corners = np.transpose(np.unravel_index(marked, lattice.shape))
        uniforms = np.stack([rng.random(self._local + 1) for rng in rngs], 1)
        fields = engine.to_numpy(lumps.links).copy()
        window.read(fields, corners)
        first = level = window.level()

        rng, inner, energy = noise.generator("regions"), [], potential(level)
        regions = rng.choice(len(RADII), self._local, p=SHARES).tolist()
        ways = rng.integers([ORDERS, 2], size=(self._local, 2)).tolist()
        for region, (order, backwards), uniform in zip(regions, ways, uniforms, strict=False):
            proposed = window.sweep(region, order, bool(backwards))
            raised = potential(proposed)
            inner.append(Attempt(level, proposed, accepting(raised - energy), ones))
            accepted = uniform < inner[-1].chance
            window.undo(~accepted)
            level, energy = np.where(accepted, proposed, level), np.where(accepted, raised, energy)
        window.write(fields)

        lumps.links[...] = engine.array(fields.shape, fields)
        moving = engine.array((flags := window.outside(_CORE)).shape, flags)
        # Sweeps in one order carry the long waves further than sweeps in new orders do.
        rng = noise.generator("order")
        sweep = self._sweeps.shuffled_overrelaxation(lumps.links, rng, rng.random() < 0.5, moving)
        engine.run([*sweep * self.sweeps, self._sweeps.projection(lumps.links)])
        window.read(engine.to_numpy(lumps.links), corners)
        for chain in np.flatnonzero(uniforms[-1] >= accepting(potential(window.level()) - energy)):
            lumps.links[chain] = engine.array(fields[chain].shape, fields[chain])
        levels = lumps.hypercube_levels()
        return Attempt(first, levels[np.arange(chains), marked], ones, 0 * ones, {}, inner, levels)
