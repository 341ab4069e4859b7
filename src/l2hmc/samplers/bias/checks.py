"""Tests of the learned bias. They use a steep potential of their own, as a new one is flat."""

from collections.abc import Iterator

import numpy as np

from l2hmc.analysis.findings import Finding, all_near_zero, standard_errors, within
from l2hmc.lattice.lumps import Lumps, Smearing, stout_steps
from l2hmc.ops import Array
from l2hmc.samplers.bias.moves import BiasedHmc, BiasTerm
from l2hmc.samplers.bias.paired import PLAIN, Pairing, Settings
from l2hmc.samplers.bias.potential import LEVEL_STEP, LEVELS, Bias, Potential
from l2hmc.samplers.built_in import Setup
from l2hmc.samplers.protocol import State
from l2hmc.samplers.replicas import Replicas, replicated

_STEP = 1e-4  # of the finite differences
_SAFE_STEP = 0.3  # of HMC, in units of the largest stable one
_CHAINS, _STEPS, _SKIPPED_STEPS = 96, 20, 4


def _measured(pairing: Pairing, smearing: Smearing, x: Array) -> tuple[Lumps, np.ndarray]:
    lumps = pairing.lumps(smearing, len(x))
    lumps.put(x)
    return lumps, lumps.levels()


def _ensemble(setup: Setup, pairing: Pairing, chains: int) -> tuple[State, Bias]:
    """Pairs near equilibrium, and a potential that falls by about 1 over their levels' spread."""
    config, lattice, noise = setup.config, setup.lattice, setup.noise.at("bias")
    cold = State(noise.links("cold", config.beta, chains), {})
    replicas = Replicas(lattice, replicated(lattice, cold, 2))
    pairing.settle(replicas, config.beta, noise)
    x, steps = replicas.links([PLAIN]), stout_steps(config.bias.smearing or 3)
    lumps, _ = _measured(pairing, Smearing(steps, 0.0), x)
    smearing = Smearing(steps, float(lumps.mean_actions().mean()))
    _, levels = _measured(pairing, smearing, x)
    width = max(3 * levels.std(), 3 * LEVEL_STEP)
    return replicas.state(), Bias(
        smearing, Potential(-3 * np.tanh((LEVELS - levels.mean()) / width))
    )


def check_moves(setup: Setup, pairing: Pairing) -> Iterator[Finding]:
    """Tests the lump height, the force and the biased move, on the run's own lattice."""
    lattice, beta, noise = setup.lattice, setup.config.beta, setup.noise.at("check")
    (x, _), (smearing, potential) = _ensemble(setup, pairing, 2)
    to_numpy, v = lattice.ops.to_numpy, noise.momenta(2)

    def level(links: Array) -> np.ndarray:
        return _measured(pairing, smearing, links)[1]

    turned = lattice.gauge_transformed(noise.generator("gauge"), lattice.links_to_numpy(x))
    yield within("bias: gauge invariance", [level(lattice.links_from_numpy(turned)) - level(x)])

    lumps = pairing.lumps(smearing, 2)
    hmc = BiasedHmc(setup.action, _SAFE_STEP * setup.action.stable_step(beta))
    force = BiasTerm(lattice, lumps, potential).force(x)
    size = np.sqrt(to_numpy(lattice.dot(force, force)))
    along = to_numpy(lattice.dot(force, v))
    ahead, behind = (potential(level(lattice.drift(x, v, s))) for s in (_STEP, -_STEP))
    miss = (along - (ahead - behind) / (2 * _STEP)) / (size + 1e-6)
    yield within("bias: force against finite differences", [miss], 1e-4)

    if sweep := pairing.sweep:
        lumps.put(x)
        for backwards in (False, True):
            order = noise.generator("order")
            lumps.levels(sweep.sweeps.shuffled_overrelaxation(lumps.links, order, backwards))
        undone = pairing.lattice.compiled.to_numpy(lumps.links)
        yield within("bias: reversibility of the sweep", [undone - to_numpy(x)], 1e-6)
    else:
        end = hmc.integrate(lumps, potential, x, v, beta)
        back = hmc.integrate(lumps, potential, end.x, -end.v, beta)
        yield within("bias: reversibility of HMC", map(to_numpy, (back.x - x, back.v + v)), 1e-6)


def check_swaps(setup: Setup, pairing: Pairing) -> Finding:
    """The plain replica must have the same lumps with the potential as without it."""
    beta = setup.config.beta
    start, steep = _ensemble(setup, pairing, _CHAINS)
    settings = Settings(3, 1, _SAFE_STEP * setup.action.stable_step(beta))
    means: list[np.ndarray] = []
    for bias in (steep, steep._replace(potential=Potential(0 * LEVELS))):
        transition, noise = pairing.transition(bias, settings), setup.noise.at(len(means))
        state, levels = start, []
        for index in range(_STEPS):
            state, statistics = transition.step(state, beta, noise.at(index))
            levels.append(np.log(statistics["lump"]))
        means.append(np.mean(levels[_SKIPPED_STEPS:], 0))
    distance = standard_errors(means[0] - means[1])
    return all_near_zero("bias: swaps keep the plain replica exact", {"its lump height": distance})
