"""Compares the plaquette of Wilson's action with values that are known for the run's group."""

import math
from collections.abc import Iterator

import numpy as np

from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import estimate, show
from l2hmc.analysis.findings import Finding
from l2hmc.lattice.exact import strong_coupling_plaquette
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.loops import mean_loop
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers import State
from l2hmc.samplers.heatbath.transitions import HeatBath

_EXTENT, _CHAINS, _THERMALISING, _UPDATES = 4, 12, 20, 20
_STRONG_COUPLING = 0.2  # beta / N^2


def check(lattice: Lattice, seed: int) -> Iterator[Finding]:
    """It runs the heat bath on 4^4, on the engine of this lattice. Each case starts far away."""
    group = lattice.group
    if group.abelian:  # the transitions' own tests have its exact values
        return
    small, strong = (
        lattice.resized((_EXTENT,) * group.dimensions, is_open=False),
        _STRONG_COUPLING * group.colours**2,
    )
    cases = [("cold", strong, strong_coupling_plaquette(group.colours, strong), 0.0)]
    if group.reference_plaquette:
        cases.append(("cold" if group.bulk_transition else "hot", *group.reference_plaquette))
    for start, beta, known, known_error in cases:
        means = _chain_means(Noise(small, False, (seed, start)), start, beta)
        mean, error = means.mean(), means.std(ddof=1) / math.sqrt(_CHAINS)
        # The scatter of few chains is itself uncertain, so this allows one error more.
        agrees = abs(mean - known) < (SIGMAS + 1) * math.hypot(error, known_error)
        name = f"{group.title}: plaquette at beta {beta:g}, from a {start} start"
        yield Finding(
            name, agrees, f"{show(estimate(mean, error))}, and the known one is {known:.5f}"
        )


def _chain_means(noise: Noise, start: str, beta: float) -> np.ndarray:
    lattice, plaquettes = noise.lattice, []
    heat_bath = HeatBath(Sweeps(plaquette_action(lattice)), overrelax=1)
    state = State(noise.links(start, beta, _CHAINS), {})
    for update in range(_THERMALISING + _UPDATES):
        state, _ = heat_bath.step(state, beta, noise.at(update))
        plaquettes.append(lattice.ops.to_numpy(mean_loop(lattice, state.x, lattice.plaquettes)))
    return np.mean(plaquettes[_THERMALISING:], 0)
